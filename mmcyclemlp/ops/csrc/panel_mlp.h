// LayerNorm, Linear, GELU and Linear on panels, forward and backward.
#pragma once

#include "gelu.h"
#include "norm.h"
#include "panels.h"

namespace mmcyclemlp {

// The layers before the GELU, from the weight and the bias of the norm and of the first Linear.
struct FirstHalf {
  FirstHalf(const Tensor& x, at::TensorList layers, double eps, bool rounded)
      : pixels(row_count(x)), C(x.size(-1)), H(layers.at(2).size(0)), panels(ceil_div(pixels, PANEL)), eps(eps),
        input(dense<const float>(x, pixels * C)), gain(dense<const float>(layers.at(0), C)),
        shift(dense<const float>(layers.at(1), C)), bias(dense<const float>(layers.at(3), H)),
        weight(layers.at(2), 1, H, C, rounded) {}

  void normalise(const Panel& panel, float* rows) const {
    for (int64_t r = 0; r < panel.count; ++r) norm_row(input + (panel.first + r) * C, gain, shift, eps, rows + r * C, C);
  }

  void expand(Panel& panel, const float* normed) const {
    panel.fill(normed, C);
    panel.multiply(weight);
  }

  const int64_t pixels, C, H, panels;
  const float eps, *input, *gain, *shift, *bias;
  const Weights weight;
};

__attribute__((noinline, flatten)) inline void panel_gelu(float* values, const float* bias, int64_t H, int64_t width) {
  for (int64_t h = 0, i = 0; h < H; values += LANES) {
    store(values, activation(load(values, LANES) + Vec<float>(bias[h])), LANES);
    if ((i += LANES) == width) i = 0, ++h;
  }
}

// `layers` ends with the second Linear's weight and bias. `hidden`, (panels, H, PANEL), gets the first product.
inline Tensor panel_mlp(at::TensorList layers, double eps, bool add_input, bool rounded, const MaybeTensor& hidden, const Tensor& x) {
  const FirstHalf first(x, layers, eps, rounded);
  const int64_t H = first.H, O = layers.at(4).size(0);
  const Weights weight2(layers.at(4), 1, O, H, rounded);
  const float* bias2 = dense<const float>(layers.at(5), O);
  const float* skip = add_input ? dense<const float>(x, first.pixels * O) : nullptr;
  float* saved = hidden ? dense<float>(*hidden, first.panels * H * PANEL) : nullptr;
  auto shape = x.sizes().vec();
  shape.back() = O;
  const Tensor out = at::empty(shape, x.options());
  float* output = dense<float>(out, first.pixels * O);
  for_panels(1, first.pixels, std::max({first.C, H, O}), [&](Panel panel) {
    first.normalise(panel, panel.spare);
    first.expand(panel, panel.spare);
    if (saved) std::fill(std::copy_n(panel.values, H * panel.width, saved + panel.first * H), saved + (panel.first + PANEL) * H, 0.f);
    panel_gelu(panel.values, first.bias, H, panel.width);
    panel.multiply(weight2);
    panel.drain(bias2, skip, output, O);
  }, /*full=*/saved != nullptr);
  return out;
}

// Multiplies `grad` by the GELU's slope in place. Copies that to `delta` and the activation to `active`, whose rows lie
// too far apart for the processor to fetch them ahead by itself.
__attribute__((noinline, flatten)) inline void panel_gelu_backward(float* grad, const float* product, const float* bias, int64_t H,
                                                                   int64_t width, float* active, float* delta, int64_t stride) {
  constexpr int64_t ROWS_AHEAD = 6;
  for (int64_t at = 0, h = 0, i = 0; h < H; at += LANES) {
    for (float* rows : {active, delta}) __builtin_prefetch(rows + (h + ROWS_AHEAD) * stride + i, 1);
    const auto z = load(product + at, LANES) + Vec<float>(bias[h]), result = load(grad + at, LANES) * slope(z);
    store(active + h * stride + i, activation(z), LANES), store(delta + h * stride + i, result, LANES), store(grad + at, result, LANES);
    if ((i += LANES) == width) i = 0, ++h;
  }
}

// `layers` ends with the transposed weights of the two Linears. Without `hidden`, the first product is repeated.
// `outputs` are the input's gradient; the factors of the weights' gradients (the norm's output and, with a row for each
// hidden unit, the GELU's output and the gradient before it); and each panel's share of those of gain, shift and first bias.
inline void panel_mlp_backward(const Tensor& grad, const Tensor& x, at::TensorList layers, double eps, bool add_input,
                               const MaybeTensor& hidden, at::TensorList outputs) {
  const FirstHalf first(x, layers, eps, false);
  const int64_t pixels = first.pixels, C = first.C, H = first.H, O = add_input ? C : grad.size(1);
  const Weights back1(layers.at(4), 1, C, H, false), back2(layers.at(5), 1, H, O, false);
  const float *upstream = dense<const float>(grad, pixels * O), *saved = dense_or_null(hidden, first.panels * H * PANEL);
  float *input_grad = dense<float>(outputs.at(0), pixels * C), *normed = dense<float>(outputs.at(1), pixels * C);
  const int64_t stride = outputs.at(2).size(1);
  TORCH_CHECK(stride >= first.panels * PANEL);
  float *active = dense<float>(outputs.at(2), H * stride), *delta = dense<float>(outputs.at(3), H * stride);
  float* all_sums = dense<float>(outputs.at(4), first.panels * (2 * C + H));
  for_panels(1, pixels, std::max({C, H, O}), [&](Panel panel) {
    float* sums = all_sums + panel.first / PANEL * (2 * C + H);
    std::fill_n(sums, 2 * C, 0.f);
    first.normalise(panel, normed + panel.first * C);
    if (!saved) {
      first.expand(panel, normed + panel.first * C);
      std::swap(panel.values, panel.kept);
    }
    const float* product = saved ? saved + panel.first * H : panel.kept;
    panel.fill(upstream + panel.first * O, O);
    panel.multiply(back2);
    panel_gelu_backward(panel.values, product, first.bias, H, panel.width, active + panel.first, delta + panel.first, stride);
    for (int64_t h = 0; h < H; ++h)
      sums[2 * C + h] = row_sum<float>(panel.width, [&](int64_t i, int64_t) INLINE { return load(panel.values + h * panel.width + i, LANES); });
    panel.multiply(back1);
    panel.to_rows(panel.spare, C);
    for (int64_t r = 0, at = panel.first * C; r < panel.count; ++r, at += C)
      norm_backward_row(panel.spare + r * C, first.input + at, first.gain, first.eps, add_input ? upstream + at : nullptr, input_grad + at, sums, C);
  }, /*full=*/true);
}

}  // namespace mmcyclemlp
