// Linear maps of shifted pixels, on panels: one product, or a mixer's branches and projection.
#pragma once

#include "panels.h"
#include "shift.h"

namespace mmcyclemlp {

// The input of a product: the rows of `x` as they are, or what a table of taps reads for the pixels of `out`.
class Source {
 public:
  Source(const Tensor& x, const MaybeTensor& table, int64_t columns, int64_t stride, const Tensor& out) : columns(columns) {
    if (!table) rows = dense<const float>(x, out.numel() / out.size(-1) * columns);
    else taps.emplace(x, *table, columns, stride, out.size(1), out.size(2));
    TORCH_CHECK(!table || (out.dim() == 4 && out.size(0) == x.size(0)));
  }

  void fill(Panel& panel) const {
    if (taps) taps->read(panel.first, panel.count, panel.spare);
    panel.fill(taps ? panel.spare : rows + panel.first * columns, columns);
  }

 private:
  int64_t columns;
  const float* rows = nullptr;
  std::optional<Taps<float>> taps;
};

// `weight` is (G, O, K) and `bias` (G, O), each for an equal share of the pixels. `residual` may be `out`.
inline void panel_linear(const Tensor& x, const MaybeTensor& table, int64_t stride, const Tensor& weight,
                         const MaybeTensor& bias, const MaybeTensor& residual, const Tensor& out) {
  const int64_t G = weight.size(0), O = weight.size(1), K = weight.size(2);
  TORCH_CHECK(weight.numel() > 0 && out.size(-1) == O && out.numel() % (G * O) == 0);
  const Source source(x, table, K, stride, out);
  const float *matrices = dense<const float>(weight, G * O * K), *shifts = dense_or_null(bias, G * O);
  const float* skip = dense_or_null(residual, out.numel());
  float* output = dense<float>(out, out.numel());
  for_panels(G, out.numel() / (G * O), std::max(K, O), [&](Panel panel) {
    source.fill(panel);
    panel.multiply(matrices + panel.group * O * K, O, K);
    panel.drain(shifts ? shifts + panel.group * O : nullptr, skip, output, O);
  });
}

// B branches of C channels, scaled by the (N, B, C) `gates`, summed and projected. `biases` is (B, C).
inline void panel_mixer(const Tensor& x, const c10::List<MaybeTensor>& tables, at::TensorList weights, const Tensor& biases,
                        const Tensor& gates, const Tensor& proj_weight, const MaybeTensor& proj_bias,
                        const MaybeTensor& residual, const Tensor& out) {
  const int64_t N = x.size(0), area = x.size(1) * x.size(2), C = x.size(3), B = weights.size();
  TORCH_CHECK(out.sizes() == x.sizes() && B > 0);
  std::vector<Source> sources;
  std::vector<const float*> matrices;
  for (int64_t b = 0; b < B; ++b) {
    sources.emplace_back(x, tables.get(b), C, 1, out);
    matrices.push_back(dense<const float>(weights[b], C * C));
  }
  const float *bias = dense<const float>(biases, B * C), *gate = dense<const float>(gates, N * B * C);
  const float *projection = dense<const float>(proj_weight, C * C), *shift = dense_or_null(proj_bias, C);
  const float* skip = dense_or_null(residual, x.numel());
  float* output = dense<float>(out, x.numel());
  for_panels(1, N * area, C, [&](Panel panel) {
    std::fill_n(panel.kept, C * panel.width, 0.f);
    for (int64_t b = 0; b < B; ++b) {
      sources[b].fill(panel);
      panel.multiply(matrices[b], C, C);
      for (int64_t begin = 0, end; begin < panel.count; begin = end) {  // A panel may span several images.
        const int64_t image = (panel.first + begin) / area;
        end = std::min(panel.count, (image + 1) * area - panel.first);
        for (int64_t c = 0; c < C; ++c) {
          const float scale = gate[(image * B + b) * C + c], offset = bias[b * C + c], *term = panel.values + c * panel.width;
          float* __restrict sum = panel.kept + c * panel.width;
          for (int64_t i = begin; i < end; ++i) sum[i] += scale * (term[i] + offset);
        }
      }
    }
    std::swap(panel.values, panel.kept);
    panel.multiply(projection, C, C);
    panel.drain(shift, skip, output, C);
  });
}

}  // namespace mmcyclemlp
