// The forward pass of LayerNorm and a whole CycleMixer: `norm_mixer` of ops/reference.py, on panels (see panels.h).
// It is one operator because, called from Python, its thirty small steps would take a third of a small image's pass.
//
// Each of B branches is a linear layer on a shifted copy of the normed map. The branches are weighted by gates, which a
// small MLP computes from their means, then summed and projected. In a mixer without that MLP, every gate is 1.
//
//   x, the result  (N, H, W, C), in float32
//   offsets        (B, C, 2): the (dy, dx) at which each branch reads each channel
//   gates, means   (N, B, C)
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include "gated_weights.h"
#include "gelu.h"
#include "norm.h"
#include "panel_linear.h"
#include "recycler.h"

namespace mmcyclemlp {

struct Layer {
  Tensor weight;
  MaybeTensor bias;
};

// The list has a weight and then a bias for each layer, in the order of these members.
struct MixerLayers {
  MixerLayers(const c10::List<MaybeTensor>& list, int64_t branch_count) {
    size_t position = 0;
    const auto next_layer = [&] {
      Layer layer{list.get(position).value(), list.get(position + 1)};
      position += 2;
      return layer;
    };
    norm = next_layer();
    projection = next_layer();
    for (int64_t b = 0; b < branch_count; ++b) {
      branches.push_back(next_layer());
    }
    if (position < list.size()) {
      gate_hidden = next_layer();
      gate_logits = next_layer();
    }
  }

  Layer norm;
  Layer projection;             // (C, C)
  std::vector<Layer> branches;  // (C, C) each
  // The MLP of the gates, if there is one.
  std::optional<Layer> gate_hidden;  // (hidden units, C)
  std::optional<Layer> gate_logits;  // (C * B, hidden units)
};

// What a folded mixer reads (see shift.h for taps). The list is in the order of these members.
struct FoldedTaps {
  explicit FoldedTaps(const c10::List<MaybeTensor>& list) : table(list.get(0).value()), indices(list.get(1).value()) {}

  Tensor table;    // (4, K): the distinct taps of all branches.
  Tensor indices;  // (B * C): which of those each branch reads for each channel.
};

// A linear layer whose sizes have been checked.
struct Linear {
  Linear(const Layer& layer, int64_t outputs, int64_t inputs)
      : outputs(outputs),
        inputs(inputs),
        weight(layer.weight),
        weight_data(dense<const float>(weight, outputs * inputs)),
        bias_data(dense_or_null(layer.bias, outputs)) {}

  // Adds the layer's result for `count` rows, `stride` apart, to `out`, (count, outputs). For too few to fill a panel.
  void add_result(const float* rows, int64_t stride, int64_t count, float* out) const {
    at::parallel_for(0, outputs, 1 + 16384 / (inputs * count), [&](int64_t begin, int64_t end) {
      for (int64_t o = begin; o < end; ++o) {
        for (int64_t r = 0; r < count; ++r) {
          const float dot_product = row_sum<float>(inputs, [&](int64_t i, int64_t n) INLINE {
            return load(weight_data + o * inputs + i, n) * load(rows + r * stride + i, n);
          });
          out[r * outputs + o] += bias(o) + dot_product;
        }
      }
    });
  }

  float bias(int64_t output) const { return bias_data ? bias_data[output] : 0; }

  Weights panel_weights(bool in_bfloat16) const { return {weight, 1, outputs, inputs, in_bfloat16}; }

  int64_t outputs, inputs;
  Tensor weight;
  const float* weight_data;
  const float* bias_data;  // May be null.
};

// Computes the gates when it is made. `run_branches` and `run_folded` are two ways to the same result.
class Mixer {
 public:
  // `x` is the norm's output.
  Mixer(const Tensor& x, const Tensor& offsets, const MixerLayers& layers, bool in_bfloat16)
      : x(x),
        N(x.size(0)),
        area(x.size(1) * x.size(2)),
        C(x.size(3)),
        B(offsets.size(0)),
        gated(layers.gate_hidden.has_value()),
        in_bfloat16(in_bfloat16),
        projection(layers.projection, C, C),
        gates(N * B * C, 1),
        means(at::zeros({gated ? N : 0, B, C}, x.options())) {
    TORCH_CHECK(x.numel() > 0 && B > 0);
    for (const Layer& branch : layers.branches) {
      branches.emplace_back(branch, C, C);
    }
    if (gated) {
      const int64_t hidden_units = layers.gate_hidden->weight.size(0);
      const Linear hidden_layer(*layers.gate_hidden, hidden_units, C);
      const Linear logits_layer(*layers.gate_logits, C * B, hidden_units);
      compute_means(offsets);
      compute_gates(hidden_layer, logits_layer);
    }
  }

  // A product for each branch, their gated sum and its projection, none of which leaves the cache.
  // `tables` has each branch's table of taps, or none for a branch that is not shifted.
  // Returns the gated sum, (pixels, C), if `save_sum`, or else an empty tensor.
  Tensor run_branches(const c10::List<MaybeTensor>& tables, bool save_sum, const MaybeTensor& residual,
                      const Tensor& out) const {
    const Tensor sum = at::empty({save_sum ? N * area : 0, C}, x.options());
    std::vector<PanelSource> sources;
    std::vector<Weights> branch_weights;
    for (int64_t b = 0; b < B; ++b) {
      sources.emplace_back(x, tables.get(b), C, 1, out);
      branch_weights.push_back(branches[b].panel_weights(in_bfloat16));
    }
    const Weights projection_weights = projection.panel_weights(in_bfloat16);
    const float* residual_data = dense_or_null(residual, x.numel());
    float* output = dense<float>(out, x.numel());
    float* sum_data = dense<float>(sum, sum.numel());
    for_panels(1, N * area, C, [&](Panel panel) {
      std::fill_n(panel.stash, C * panel.width, 0.f);
      for (int64_t b = 0; b < B; ++b) {
        sources[b].fill(panel);
        panel.multiply(branch_weights[b]);
        add_gated_branch(panel, b);
      }
      std::swap(panel.values, panel.stash);
      if (save_sum) {
        panel.to_rows(sum_data + panel.first * C, C);
      }
      panel.multiply(projection_weights);
      panel.write_output(projection.bias_data, residual_data, output, C);
    });
    return sum;
  }

  // Folds the branches, the gates and the projection into one matrix, so that a single product over the K taps is left.
  // Returns the matrices, (G, C, K): one for each image or, without gates, one for all.
  Tensor run_folded(const FoldedTaps& taps, const MaybeTensor& residual, const Tensor& out) const {
    const int64_t G = gated ? N : 1;
    const int64_t K = taps.table.size(1);
    const Tensor weight = at::empty({G, C, K}, x.options());
    const Tensor bias = at::empty({G, C}, x.options());
    float* weight_data = dense<float>(weight, G * C * K);
    float* bias_data = dense<float>(bias, G * C);

    // weight = projection @ (the gated sum of the branches' weights)
    const Tensor transposed = at::empty({B, C, C}, x.options());
    const Tensor merged = at::empty({G, K, C}, x.options());
    for (int64_t b = 0; b < B; ++b) {
      transposed_copy(branches[b].weight, transposed[b]);
    }
    const Tensor gate_tensor = at::from_blob(const_cast<float*>(gates.data()), {G, B, C}, x.options());
    gated_weights(transposed, gate_tensor, taps.indices, merged);
    const Weights projection_weights = projection.panel_weights(in_bfloat16);
    for_panels(G, K, C, [&](Panel panel) {  // Here a panel has a column for each tap, not for each pixel.
      const int64_t first_tap = panel.first - panel.group * K;
      panel.from_rows(merged.const_data_ptr<float>() + panel.first * C, C);
      panel.multiply(projection_weights);
      copy_rows(panel.values, panel.width, weight_data + panel.group * C * K + first_tap, K, C, panel.count);
    });

    // bias = the projection of the gated sum of the branches' biases
    std::vector<float> gated_bias(G * C);
    for (int64_t i = 0; i < G * B * C; ++i) {
      const int64_t image = i / (B * C);
      const int64_t b = i / C % B;
      const int64_t c = i % C;
      gated_bias[image * C + c] += gates[i] * branches[b].bias(c);
    }
    std::fill_n(bias_data, G * C, 0.f);
    projection.add_result(gated_bias.data(), C, G, bias_data);

    panel_linear(x, taps.table, 1, weight, bias, residual, in_bfloat16, out);
    return weight;
  }

  // The mean of each branch's input. Empty without gates.
  const Tensor& shifted_means() const { return means; }

 private:
  // panel.stash += gate * (panel.values + bias), for branch b.
  INLINE void add_gated_branch(const Panel& panel, int64_t b) const {
    int64_t begin = 0;
    while (begin < panel.count) {  // A panel may span several images, each with its own gates.
      const int64_t image = (panel.first + begin) / area;
      const int64_t end = std::min(panel.count, (image + 1) * area - panel.first);
      for (int64_t c = 0; c < C; ++c) {
        const float gate = gates[(image * B + b) * C + c];
        const float bias = branches[b].bias(c);
        const float* product = panel.values + c * panel.width;
        float* __restrict sum = panel.stash + c * panel.width;
        for (int64_t i = begin; i < end; ++i) {
          sum[i] += gate * (product[i] + bias);
        }
      }
      begin = end;
    }
  }

  void compute_means(const Tensor& offsets) {
    const int64_t H = x.size(1);
    const Tensor row_sums = at::empty({N, H, B * C}, x.options());
    shifted_row_sums(x, offsets, row_sums);
    const float* sum_data = row_sums.const_data_ptr<float>();
    float* mean_data = means.mutable_data_ptr<float>();
    for (int64_t row = 0; row < N * H; ++row) {
      const int64_t image_start = row / H * B * C;
      for (int64_t i = 0; i < B * C; ++i) {
        mean_data[image_start + i] += sum_data[row * B * C + i] / area;
      }
    }
  }

  void compute_gates(const Linear& hidden_layer, const Linear& logits_layer) {
    const int64_t hidden_units = hidden_layer.outputs;
    const float* mean_data = means.const_data_ptr<float>();
    std::vector<float> pooled(N * C);
    std::vector<float> hidden(N * hidden_units);
    std::vector<float> logits(N * C * B);
    // A branch is linear, so the mean of its output follows from the mean of its input.
    for (int64_t b = 0; b < B; ++b) {
      branches[b].add_result(mean_data + b * C, B * C, N, pooled.data());
    }
    hidden_layer.add_result(pooled.data(), C, N, hidden.data());
    for_vectors<float>(N * hidden_units,
                       [&](int64_t i, int64_t n) INLINE { store(&hidden[i], gelu_value(load(&hidden[i], n)), n); });
    logits_layer.add_result(hidden.data(), hidden_units, N, logits.data());
    // A softmax over the branches, from (N, C, B) logits to (N, B, C) gates.
    for (int64_t i = 0; i < N * C; ++i) {
      const int64_t image = i / C;
      const int64_t c = i % C;
      float* z = &logits[i * B];
      const float largest = *std::max_element(z, z + B);
      float total = 0;
      for (int64_t b = 0; b < B; ++b) {
        z[b] = std::exp(z[b] - largest);
        total += z[b];
      }
      for (int64_t b = 0; b < B; ++b) {
        gates[(image * B + b) * C + c] = z[b] / total;
      }
    }
  }

  const Tensor& x;
  const int64_t N, area, C, B;  // `area` is H * W.
  const bool gated, in_bfloat16;
  const Linear projection;
  std::vector<Linear> branches;
  std::vector<float> gates;
  const Tensor means;
};

// `layer_list` is the list of `MixerLayers`. `tables` is that of `FoldedTaps` if `fold`, or else of `run_branches`.
// Returns the result and, for the backward pass, the shifted means and what `run_folded` or `run_branches` returns.
inline std::tuple<Tensor, Tensor, Tensor> panel_mixer(const Tensor& offsets, const c10::List<MaybeTensor>& layer_list,
                                                      double eps, bool add_input, bool save_for_backward, bool fold,
                                                      bool in_bfloat16, const c10::List<MaybeTensor>& tables,
                                                      const Tensor& x) {
  const MixerLayers layers(layer_list, offsets.size(0));
  const Tensor normed = empty_map(x.sizes());
  const Tensor out = empty_map(x.sizes());
  mmcyclemlp::norm(x, layers.norm.weight, layers.norm.bias.value(), eps, normed);
  const Mixer mixer(normed, offsets, layers, in_bfloat16);
  const MaybeTensor residual = add_input ? MaybeTensor(x) : std::nullopt;
  const Tensor saved = fold ? mixer.run_folded(FoldedTaps(tables), residual, out)
                            : mixer.run_branches(tables, save_for_backward, residual, out);
  return {out, mixer.shifted_means(), saved};
}

}  // namespace mmcyclemlp
