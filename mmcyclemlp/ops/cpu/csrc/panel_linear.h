// out = inputs @ weight^T + bias + residual, on panels (see panels.h). The K inputs of a pixel are its channels, or
// what a table of taps reads around it (see shift.h), which gives shifted layers and patch convolutions.
//
//   x              (..., K), or an (N, H, W, C) map if there is a table
//   weight, bias   (G, O, K) and (G, O): G layers, each for an equal share of the pixels, such as one image
//   residual, out  (..., O), or (N, out height, out width, O) if there is a table
#pragma once

#include "panels.h"
#include "shift.h"

namespace mmcyclemlp {

// Fills panels with the rows of `x` as they are, or with what a table of taps reads for the pixels of `out`.
class PanelSource {
 public:
  PanelSource(const Tensor& x, const MaybeTensor& table, int64_t inputs, int64_t stride, const Tensor& out)
      : inputs(inputs) {
    if (!table) {
      rows = dense<const float>(x, out.numel() / out.size(-1) * inputs);
    } else {
      reader.emplace(x, *table, inputs, stride, out.size(1), out.size(2));
    }
    TORCH_CHECK(!table || (out.dim() == 4 && out.size(0) == x.size(0)));
  }

  void fill(Panel& panel) const {
    if (reader) {
      reader->read(panel.first, panel.count, panel.scratch);
    }
    panel.from_rows(reader ? panel.scratch : rows + panel.first * inputs, inputs);
  }

 private:
  int64_t inputs;
  const float* rows = nullptr;
  std::optional<TapReader<float>> reader;
};

// `residual` may be `out` itself.
inline void panel_linear(const Tensor& x, const MaybeTensor& table, int64_t stride, const Tensor& weight,
                         const MaybeTensor& bias, const MaybeTensor& residual, bool in_bfloat16, const Tensor& out) {
  const int64_t G = weight.size(0);
  const int64_t O = weight.size(1);
  const int64_t K = weight.size(2);
  TORCH_CHECK(weight.numel() > 0 && out.size(-1) == O && out.numel() % (G * O) == 0);
  const PanelSource source(x, table, K, stride, out);
  const Weights matrices(weight, G, O, K, in_bfloat16);
  const float* bias_data = dense_or_null(bias, G * O);
  const float* residual_data = dense_or_null(residual, out.numel());
  float* output = dense<float>(out, out.numel());
  const int64_t pixels_per_group = out.numel() / (G * O);
  for_panels(G, pixels_per_group, std::max(K, O), [&](Panel panel) {
    source.fill(panel);
    panel.multiply(matrices, panel.group);
    const float* group_bias = bias_data ? bias_data + panel.group * O : nullptr;
    panel.write_output(group_bias, residual_data, output, O);
  });
}

}  // namespace mmcyclemlp
