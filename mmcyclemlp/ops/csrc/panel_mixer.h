// A whole CycleMixer in inference. From Python, its thirty small steps would take a third of a small image's pass.
#pragma once

#include <ATen/ops/empty.h>

#include "gelu.h"
#include "panel_linear.h"

namespace mmcyclemlp {

struct Linear {
  Linear(const MaybeTensor& matrix, const MaybeTensor& shift, int64_t outputs, int64_t inputs)
      : outputs(outputs), inputs(inputs), weight(dense<const float>(matrix.value(), outputs * inputs)), bias(dense_or_null(shift, outputs)) {}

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

  int64_t outputs, inputs;
  const float *weight, *bias;
};

class Mixer {
 public:
  // `layers` holds a weight and a bias for each branch, for the projection and, if there are gates, for their two layers.
  Mixer(const Tensor& x, const Tensor& offsets, const c10::List<MaybeTensor>& layers)
      : x(x), N(x.size(0)), area(x.size(1) * x.size(2)), C(x.size(3)), B(offsets.size(0)),
        projection(layers.get(2 * B), layers.get(2 * B + 1), C, C), gated(int64_t(layers.size()) > 2 * B + 2), gates(N * B * C, 1) {
    TORCH_CHECK(x.numel() > 0 && B > 0);
    for (int64_t b = 0; b < B; ++b) branches.emplace_back(layers.get(2 * b), layers.get(2 * b + 1), C, C);
    if (!gated) return;
    const int64_t width = layers.get(2 * B + 2).value().size(0);
    set_gates(offsets, {layers.get(2 * B + 2), layers.get(2 * B + 3), width, C}, {layers.get(2 * B + 4), layers.get(2 * B + 5), C * B, width});
  }

  // The branches, their gated sum and its projection, none of which leaves the cache. `tables` has each branch's taps.
  void run_apart(const c10::List<MaybeTensor>& tables, const MaybeTensor& residual, const Tensor& out) const {
    std::vector<Source> sources;
    for (int64_t b = 0; b < B; ++b) sources.emplace_back(x, tables.get(b), C, 1, out);
    const float* skip = dense_or_null(residual, x.numel());
    float* output = dense<float>(out, x.numel());
    for_panels(1, N * area, C, [&](Panel panel) {
      std::fill_n(panel.kept, C * panel.width, 0.f);
      for (int64_t b = 0; b < B; ++b) {
        sources[b].fill(panel);
        panel.multiply(branches[b].weight, C, C);
        for (int64_t begin = 0, end; begin < panel.count; begin = end) {  // A panel may span several images.
          const int64_t image = (panel.first + begin) / area;
          end = std::min(panel.count, (image + 1) * area - panel.first);
          for (int64_t c = 0; c < C; ++c) {
            const float scale = gates[(image * B + b) * C + c], offset = branches[b].offset(c), *term = panel.values + c * panel.width;
            float* __restrict sum = panel.kept + c * panel.width;
            for (int64_t i = begin; i < end; ++i) sum[i] += scale * (term[i] + offset);
          }
        }
      }
      std::swap(panel.values, panel.kept);
      panel.multiply(projection.weight, C, C);
      panel.drain(projection.bias, skip, output, C);
    });
  }

  // One product over the merged columns that `table` reads. `merges` has a tap from each branch's channel to its column.
  void run_folded(const Tensor& table, const Tensor& merges, const MaybeTensor& residual, const Tensor& out) const {
    const int64_t G = gated ? N : 1, K = table.size(1);
    const Tensor weight = at::empty({G, C, K}, x.options()), bias = at::empty({G, C}, x.options());
    float *matrices = dense<float>(weight, G * C * K), *shifts = dense<float>(bias, G * C);
    const int32_t *column = dense<const int32_t>(merges, 4 * B * C), *source = column + B * C;
    for (int64_t k = 0; k < B * C; ++k) TORCH_CHECK(0 <= source[k] && source[k] < B * C);
    for_panels(G, K, C, [&](Panel panel) {  // Here a panel holds columns of the matrix, not pixels.
      const int64_t first = panel.first - panel.group * K;
      std::fill_n(panel.values, C * panel.width, 0.f);
      for (int64_t k = 0; k < B * C; ++k) {
        if (column[k] < first || column[k] >= first + panel.count) continue;
        const int64_t b = source[k] / C;
        const float *gate = &gates[(panel.group * B + b) * C], *from = branches[b].weight + source[k] % C;
        for (int64_t o = 0; o < C; ++o) panel.values[o * panel.width + column[k] - first] += gate[o] * from[o * C];
      }
      panel.multiply(projection.weight, C, C);
      for (int64_t o = 0; o < C; ++o) std::copy_n(panel.values + o * panel.width, panel.count, matrices + (panel.group * C + o) * K + first);
    });
    std::vector<float> summed(G * C);
    for (int64_t i = 0; i < G * B * C; ++i) summed[i / (B * C) * C + i % C] += gates[i] * branches[i / C % B].offset(i % C);
    std::fill_n(shifts, G * C, 0.f);
    projection.add(summed.data(), C, G, shifts);
    panel_linear(x, table, 1, weight, bias, residual, out);
  }

 private:
  void set_gates(const Tensor& offsets, const Linear& squeeze, const Linear& expand) {
    const int64_t H = x.size(1), width = squeeze.outputs;
    const Tensor row_sums = at::empty({N, H, B * C}, x.options());
    shifted_row_sums(x, offsets, row_sums);
    const float* sums = row_sums.const_data_ptr<float>();
    std::vector<float> means(N * B * C), pooled(N * C), hidden(N * width), logits(N * C * B);
    for (int64_t row = 0; row < N * H; ++row)
      for (int64_t i = 0, at = row / H * B * C; i < B * C; ++i) means[at + i] += sums[row * B * C + i] / area;
    for (int64_t b = 0; b < B; ++b) branches[b].add(&means[b * C], B * C, N, pooled.data());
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
  const Linear projection;
  const bool gated;
  std::vector<Linear> branches;
  std::vector<float> gates;  // (N, B, C)
};

// `tables` are those of `run_folded` if `fold`, or else those of `run_apart`.
inline void panel_mixer(const Tensor& x, const Tensor& offsets, const c10::List<MaybeTensor>& layers, bool fold,
                        const c10::List<MaybeTensor>& tables, const MaybeTensor& residual, const Tensor& out) {
  TORCH_CHECK(out.sizes() == x.sizes());
  const Mixer mixer(x, offsets, layers);
  if (fold) mixer.run_folded(tables.get(0).value(), tables.get(1).value(), residual, out);
  else mixer.run_apart(tables, residual, out);
}

}  // namespace mmcyclemlp
