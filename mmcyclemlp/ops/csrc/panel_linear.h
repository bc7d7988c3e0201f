// A linear map of pixels, shifted pixels or patches, on panels.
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
                         const MaybeTensor& bias, const MaybeTensor& residual, bool rounded, const Tensor& out) {
  const int64_t G = weight.size(0), O = weight.size(1), K = weight.size(2);
  TORCH_CHECK(weight.numel() > 0 && out.size(-1) == O && out.numel() % (G * O) == 0);
  const Source source(x, table, K, stride, out);
  const Weights matrices(weight, G, O, K, rounded);
  const float *shifts = dense_or_null(bias, G * O), *skip = dense_or_null(residual, out.numel());
  float* output = dense<float>(out, out.numel());
  for_panels(G, out.numel() / (G * O), std::max(K, O), [&](Panel panel) {
    source.fill(panel);
    panel.multiply(matrices, panel.group);
    panel.drain(shifts ? shifts + panel.group * O : nullptr, skip, output, O);
  });
}

}  // namespace mmcyclemlp
