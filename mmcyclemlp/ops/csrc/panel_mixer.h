// The forward pass of LayerNorm and a whole CycleMixer.
// From Python, its thirty small steps would take a third of a small image's pass.
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include "gated_weights.h"
#include "gelu.h"
#include "norm.h"
#include "panel_linear.h"

namespace mmcyclemlp {

struct Linear {
  Linear(const MaybeTensor& matrix, const MaybeTensor& shift, int64_t outputs, int64_t inputs)
      : outputs(outputs), inputs(inputs), matrix(matrix.value()), weight(dense<const float>(*matrix, outputs * inputs)),
        bias(dense_or_null(shift, outputs)) {}

  // Adds the layer's result for a few `rows` to `out`.
  void add(const float* rows, int64_t stride, int64_t count, float* out) const {
    at::parallel_for(0, outputs, 1 + 16384 / (inputs * count), [&](int64_t begin, int64_t end) {
      for (int64_t o = begin; o < end; ++o)
        for (int64_t r = 0; r < count; ++r)
          out[r * outputs + o] += offset(o) + row_sum<float>(inputs, [&](int64_t i, int64_t n) INLINE {
            return load(weight + o * inputs + i, n) * load(rows + r * stride + i, n);
          });
    });
  }

  float offset(int64_t output) const { return bias ? bias[output] : 0; }

  Weights for_panels(bool rounded) const { return {matrix, 1, outputs, inputs, rounded}; }

  int64_t outputs, inputs;
  Tensor matrix;
  const float *weight, *bias;
};

class Mixer {
 public:
  // `x` is the norm's output. `layers` holds a weight and a bias for each of the layers of `reference.norm_mixer`.
  Mixer(const Tensor& x, const Tensor& offsets, const c10::List<MaybeTensor>& layers, bool rounded)
      : x(x), N(x.size(0)), area(x.size(1) * x.size(2)), C(x.size(3)), B(offsets.size(0)), gated(int64_t(layers.size()) > 4 + 2 * B),
        rounded(rounded), projection(layers.get(2), layers.get(3), C, C), gates(N * B * C, 1), means(at::zeros({gated ? N : 0, B, C}, x.options())) {
    TORCH_CHECK(x.numel() > 0 && B > 0);
    for (int64_t b = 0; b < B; ++b) branches.emplace_back(layers.get(4 + 2 * b), layers.get(5 + 2 * b), C, C);
    if (!gated) return;
    const int64_t width = layers.get(2 * B + 4).value().size(0);
    set_gates(offsets, {layers.get(2 * B + 4), layers.get(2 * B + 5), width, C}, {layers.get(2 * B + 6), layers.get(2 * B + 7), C * B, width});
  }

  // The branches, their gated sum and its projection, none of which leaves the cache. `tables` has each branch's taps.
  // With `keep`, returns that sum.
  Tensor run_apart(const c10::List<MaybeTensor>& tables, bool keep, const MaybeTensor& residual, const Tensor& out) const {
    const Tensor sum = at::empty({keep ? N * area : 0, C}, x.options());
    std::vector<Source> sources;
    std::vector<Weights> weights;
    for (int64_t b = 0; b < B; ++b) sources.emplace_back(x, tables.get(b), C, 1, out), weights.push_back(branches[b].for_panels(rounded));
    const Weights last = projection.for_panels(rounded);
    const float* skip = dense_or_null(residual, x.numel());
    float *output = dense<float>(out, x.numel()), *mixed = dense<float>(sum, sum.numel());
    for_panels(1, N * area, C, [&](Panel panel) {
      std::fill_n(panel.kept, C * panel.width, 0.f);
      for (int64_t b = 0; b < B; ++b) {
        sources[b].fill(panel);
        panel.multiply(weights[b]);
        for (int64_t begin = 0, end; begin < panel.count; begin = end) {  // A panel may span several images.
          const int64_t image = (panel.first + begin) / area;
          end = std::min(panel.count, (image + 1) * area - panel.first);
          for (int64_t c = 0; c < C; ++c) {
            const float scale = gates[(image * B + b) * C + c], offset = branches[b].offset(c), *term = panel.values + c * panel.width;
            float* __restrict row = panel.kept + c * panel.width;
            for (int64_t i = begin; i < end; ++i) row[i] += scale * (term[i] + offset);
          }
        }
      }
      std::swap(panel.values, panel.kept);
      if (keep) panel.to_rows(mixed + panel.first * C, C);
      panel.multiply(last);
      panel.drain(projection.bias, skip, output, C);
    });
    return sum;
  }

  // One product over the merged columns that `table` reads. `places` has the column of each branch's channels.
  // Returns the matrices.
  Tensor run_folded(const Tensor& table, const Tensor& places, const MaybeTensor& residual, const Tensor& out) const {
    const int64_t G = gated ? N : 1, K = table.size(1);
    const Tensor weight = at::empty({G, C, K}, x.options()), bias = at::empty({G, C}, x.options());
    float *matrices = dense<float>(weight, G * C * K), *shifts = dense<float>(bias, G * C);
    const Tensor transposed = at::empty({B, C, C}, x.options()), merged = at::empty({G, K, C}, x.options());
    for (int64_t b = 0; b < B; ++b) transposed_copy(branches[b].matrix, transposed[b]);
    gated_weights(transposed, at::from_blob(const_cast<float*>(gates.data()), {G, B, C}, x.options()), places, merged);
    const Weights last = projection.for_panels(rounded);
    for_panels(G, K, C, [&](Panel panel) {  // Here a panel holds columns of the matrix, not pixels.
      const int64_t first = panel.first - panel.group * K;
      panel.fill(merged.const_data_ptr<float>() + panel.first * C, C);
      panel.multiply(last);
      copy_rows(panel.values, panel.width, matrices + panel.group * C * K + first, K, C, panel.count);
    });
    std::vector<float> summed(G * C);
    for (int64_t i = 0; i < G * B * C; ++i) summed[i / (B * C) * C + i % C] += gates[i] * branches[i / C % B].offset(i % C);
    std::fill_n(shifts, G * C, 0.f);
    projection.add(summed.data(), C, G, shifts);
    panel_linear(x, table, 1, weight, bias, residual, rounded, out);
    return weight;
  }

  const Tensor& shifted_means() const { return means; }

 private:
  void set_gates(const Tensor& offsets, const Linear& squeeze, const Linear& expand) {
    const int64_t H = x.size(1), width = squeeze.outputs;
    const Tensor row_sums = at::empty({N, H, B * C}, x.options());
    shifted_row_sums(x, offsets, row_sums);
    const float* sums = row_sums.const_data_ptr<float>();
    float* mean = means.mutable_data_ptr<float>();
    std::vector<float> pooled(N * C), hidden(N * width), logits(N * C * B);
    for (int64_t row = 0; row < N * H; ++row)
      for (int64_t i = 0, at = row / H * B * C; i < B * C; ++i) mean[at + i] += sums[row * B * C + i] / area;
    for (int64_t b = 0; b < B; ++b) branches[b].add(mean + b * C, B * C, N, pooled.data());
    squeeze.add(pooled.data(), C, N, hidden.data());
    for_vectors<float>(N * width, [&](int64_t i, int64_t n) INLINE { store(&hidden[i], activation(load(&hidden[i], n)), n); });
    expand.add(hidden.data(), width, N, logits.data());
    for (int64_t i = 0; i < N * C; ++i) {  // A softmax over the branches.
      float *z = &logits[i * B], largest = *std::max_element(z, z + B), total = 0;
      for (int64_t b = 0; b < B; ++b) total += z[b] = std::exp(z[b] - largest);
      for (int64_t b = 0; b < B; ++b) gates[(i / C * B + b) * C + i % C] = z[b] / total;
    }
  }

  const Tensor& x;
  const int64_t N, area, C, B;
  const bool gated, rounded;
  const Linear projection;
  std::vector<Linear> branches;
  std::vector<float> gates;  // (N, B, C)
  const Tensor means;
};

// `tables` are those of `run_folded` if `fold`, or else those of `run_apart`.
// Returns the result and, for the backward pass, the shifted means and what those two return.
inline std::tuple<Tensor, Tensor, Tensor> panel_mixer(const Tensor& offsets, const c10::List<MaybeTensor>& layers, double eps, bool add_input,
                                                      bool keep, bool fold, bool rounded, const c10::List<MaybeTensor>& tables, const Tensor& x) {
  const Tensor normed = at::empty(x.sizes(), x.options()), out = at::empty(x.sizes(), x.options());
  mmcyclemlp::norm(x, layers.get(0).value(), layers.get(1).value(), eps, normed);
  const Mixer mixer(normed, offsets, layers, rounded);
  const MaybeTensor residual = add_input ? MaybeTensor(x) : std::nullopt;
  const Tensor kept = fold ? mixer.run_folded(tables.get(0).value(), tables.get(1).value(), residual, out) : mixer.run_apart(tables, keep, residual, out);
  return {out, mixer.shifted_means(), kept};
}

}  // namespace mmcyclemlp
