// LayerNorm, Linear, GELU and Linear: `norm_mlp` of ops/reference.py, forward and backward, on panels (see panels.h).
//
// Each pixel goes from C channels through H hidden units to O outputs, in float32.
//
//   x           (..., C)
//   the result  (..., O)
//   hidden      (panels, H, PANEL): the first product, without its bias, which the forward pass may save for backward.
//               A narrower last panel is stored as (H, width), and zeros follow it.
#pragma once

#include "gelu.h"
#include "norm.h"
#include "panels.h"
#include "recycler.h"

namespace mmcyclemlp {

// The layers before the GELU. Both passes' lists start with these tensors, in the order of the members.
struct FirstLayers {
  explicit FirstLayers(at::TensorList list)
      : norm_weight(list.at(0)), norm_bias(list.at(1)), weight1(list.at(2)), bias1(list.at(3)) {}

  const Tensor& norm_weight;  // (C)
  const Tensor& norm_bias;    // (C)
  const Tensor& weight1;      // (H, C)
  const Tensor& bias1;        // (H)
};

// The forward pass's list goes on with the second Linear.
struct MlpLayers : FirstLayers {
  explicit MlpLayers(at::TensorList list) : FirstLayers(list), weight2(list.at(4)), bias2(list.at(5)) {}

  const Tensor& weight2;  // (O, H)
  const Tensor& bias2;    // (O)
};

// The backward pass's list goes on with the transposed weights of both Linears.
struct MlpBackwardLayers : FirstLayers {
  explicit MlpBackwardLayers(at::TensorList list)
      : FirstLayers(list), transposed_weight1(list.at(4)), transposed_weight2(list.at(5)) {}

  const Tensor& transposed_weight1;  // (C, H)
  const Tensor& transposed_weight2;  // (H, O)
};

// What the backward pass writes. The list is in the order of the members. The caller finishes the weights' gradients:
// that of weight1 is hidden_grad @ normed, and that of weight2 is (activations @ grad)^T.
struct MlpBackwardOutputs {
  explicit MlpBackwardOutputs(at::TensorList list)
      : input_grad(list.at(0)),
        normed(list.at(1)),
        activations(list.at(2)),
        hidden_grad(list.at(3)),
        sums(list.at(4)) {}

  const Tensor& input_grad;   // (pixels, C)
  const Tensor& normed;       // (pixels, C): the norm's output.
  const Tensor& activations;  // (H, at least panels * PANEL): the GELU's output, in the products' type.
  const Tensor& hidden_grad;  // Of the same shape: the gradient of the GELU's input.
  const Tensor& sums;  // (panels, 2 C + H): each panel's share of the gradients of norm_weight, norm_bias and bias1.
};

// The steps before the GELU, which both passes run.
struct FirstHalf {
  FirstHalf(const Tensor& x, const FirstLayers& layers, double eps, bool in_bfloat16)
      : pixels(row_count(x)),
        C(x.size(-1)),
        H(layers.weight1.size(0)),
        panels(ceil_div(pixels, PANEL)),
        eps(eps),
        input(dense<const float>(x, pixels * C)),
        norm_weight(dense<const float>(layers.norm_weight, C)),
        norm_bias(dense<const float>(layers.norm_bias, C)),
        bias1(dense<const float>(layers.bias1, H)),
        weight1(layers.weight1, 1, H, C, in_bfloat16) {}

  // Writes the norm of the panel's pixels to `normed`, (panel.count, C).
  void normalise(const Panel& panel, float* normed) const {
    for (int64_t r = 0; r < panel.count; ++r) {
      norm_row(input + (panel.first + r) * C, norm_weight, norm_bias, eps, normed + r * C, C);
    }
  }

  // Leaves the first product in the panel. The bias is added together with the GELU.
  void multiply(Panel& panel, const float* normed) const {
    panel.from_rows(normed, C);
    panel.multiply(weight1);
  }

  const int64_t pixels, C, H, panels;
  const float eps;
  const float* input;
  const float* norm_weight;
  const float* norm_bias;
  const float* bias1;
  const Weights weight1;
};

// values = GELU(values + bias) for an (H, width) panel. Rows are only a few vectors long, so one loop walks them all.
NOINLINE FLATTEN inline void panel_gelu(float* values, const float* bias, int64_t H, int64_t width) {
  int64_t row = 0;
  int64_t column = 0;
  for (; row < H; values += LANES) {
    store(values, gelu_value(load(values, LANES) + Vec<float>(bias[row])), LANES);
    column += LANES;
    if (column == width) {
      column = 0;
      ++row;
    }
  }
}

// `layer_list` is that of `MlpLayers`. Fills `hidden`, if there is one.
inline Tensor panel_mlp(at::TensorList layer_list, double eps, bool add_input, bool in_bfloat16,
                        const MaybeTensor& hidden, const Tensor& x) {
  const MlpLayers layers(layer_list);
  const FirstHalf first_half(x, layers, eps, in_bfloat16);
  const int64_t pixels = first_half.pixels;
  const int64_t H = first_half.H;
  const int64_t O = layers.weight2.size(0);
  const Weights weight2(layers.weight2, 1, O, H, in_bfloat16);
  const float* bias2 = dense<const float>(layers.bias2, O);
  const float* residual = add_input ? dense<const float>(x, pixels * O) : nullptr;
  float* saved = hidden ? dense<float>(*hidden, first_half.panels * H * PANEL) : nullptr;
  auto shape = x.sizes().vec();
  shape.back() = O;
  const Tensor out = empty_map(shape);
  float* output = dense<float>(out, pixels * O);

  const auto run_panel = [&](Panel panel) {
    first_half.normalise(panel, panel.scratch);
    first_half.multiply(panel, panel.scratch);
    if (saved) {
      float* padding = std::copy_n(panel.values, H * panel.width, saved + panel.first * H);
      std::fill(padding, saved + (panel.first + PANEL) * H, 0.f);
    }
    panel_gelu(panel.values, first_half.bias1, H, panel.width);
    panel.multiply(weight2);
    panel.write_output(bias2, residual, output, O);
  };
  // The backward pass must find the saved panels cut as it cuts its own.
  for_panels(1, pixels, std::max({first_half.C, H, O}), run_panel, /*fixed_size=*/saved != nullptr);
  return out;
}

// Multiplies the (H, width) panel `grad` by the GELU's derivative at product + bias, in place. Copies the result to
// `hidden_grad` and the GELU's value to `activations`, whose rows are `stride` apart.
template <typename T>
NOINLINE FLATTEN void panel_gelu_backward(float* grad, const float* product, const float* bias, int64_t H,
                                          int64_t width, T* activations, T* hidden_grad, int64_t stride) {
  constexpr int64_t ROWS_AHEAD = 6;
  int64_t row = 0;
  int64_t column = 0;
  for (int64_t i = 0; row < H; i += LANES) {
    // These rows lie too far apart for the processor to fetch them ahead by itself.
    for (T* matrix : {activations, hidden_grad}) {
      __builtin_prefetch(matrix + (row + ROWS_AHEAD) * stride + column, 1);
    }
    const auto z = load(product + i, LANES) + Vec<float>(bias[row]);
    const auto z_grad = load(grad + i, LANES) * gelu_derivative(z);
    store_operand(activations + row * stride + column, gelu_value(z), LANES);
    store_operand(hidden_grad + row * stride + column, z_grad, LANES);
    store(grad + i, z_grad, LANES);
    column += LANES;
    if (column == width) {
      column = 0;
      ++row;
    }
  }
}

// `grad` is (pixels, O). `layer_list` is that of `MlpBackwardLayers`, and `output_list` that of `MlpBackwardOutputs`.
// Without `hidden`, the first product is computed again.
inline void panel_mlp_backward(const Tensor& grad, const Tensor& x, at::TensorList layer_list, double eps,
                               bool add_input, const MaybeTensor& hidden, at::TensorList output_list) {
  const MlpBackwardLayers layers(layer_list);
  const MlpBackwardOutputs outputs(output_list);
  const bool in_bfloat16 = outputs.activations.scalar_type() == at::kBFloat16;
  const FirstHalf first_half(x, layers, eps, in_bfloat16);
  const int64_t pixels = first_half.pixels;
  const int64_t C = first_half.C;
  const int64_t H = first_half.H;
  const int64_t O = add_input ? C : grad.size(1);
  const Weights transposed_weight1(layers.transposed_weight1, 1, C, H, in_bfloat16);
  const Weights transposed_weight2(layers.transposed_weight2, 1, H, O, in_bfloat16);
  const float* grad_data = dense<const float>(grad, pixels * O);
  const float* saved = dense_or_null(hidden, first_half.panels * H * PANEL);
  float* input_grad = dense<float>(outputs.input_grad, pixels * C);
  float* normed = dense<float>(outputs.normed, pixels * C);
  const int64_t stride = outputs.activations.size(1);
  TORCH_CHECK(stride >= first_half.panels * PANEL);
  for (const Tensor& matrix : {outputs.activations, outputs.hidden_grad}) {
    TORCH_CHECK(matrix.is_contiguous() && matrix.numel() == H * stride);
  }
  float* sums = dense<float>(outputs.sums, first_half.panels * (2 * C + H));

  const auto run_panel = [&](Panel panel) {
    float* norm_sums = sums + panel.first / PANEL * (2 * C + H);
    float* bias1_sums = norm_sums + 2 * C;
    std::fill_n(norm_sums, 2 * C, 0.f);

    // The forward pass again, as far as it was not saved.
    first_half.normalise(panel, normed + panel.first * C);
    if (!saved) {
      first_half.multiply(panel, normed + panel.first * C);
      std::swap(panel.values, panel.stash);
    }
    const float* product = saved ? saved + panel.first * H : panel.stash;

    // Back through the second Linear and the GELU.
    panel.from_rows(grad_data + panel.first * O, O);
    panel.multiply(transposed_weight2);
    const auto through_gelu = [&]<typename T>(T* activations) {
      panel_gelu_backward(panel.values, product, first_half.bias1, H, panel.width, activations + panel.first,
                          outputs.hidden_grad.data_ptr<T>() + panel.first, stride);
    };
    if (in_bfloat16) {
      through_gelu(outputs.activations.data_ptr<at::BFloat16>());
    } else {
      through_gelu(outputs.activations.data_ptr<float>());
    }
    for (int64_t h = 0; h < H; ++h) {
      const auto term = [&](int64_t i, int64_t) INLINE { return load(panel.values + h * panel.width + i, LANES); };
      bias1_sums[h] = row_sum<float>(panel.width, term);
    }

    // Back through the first Linear and the norm.
    panel.multiply(transposed_weight1);
    panel.to_rows(panel.scratch, C);
    for (int64_t r = 0; r < panel.count; ++r) {
      const int64_t start = (panel.first + r) * C;
      const float* residual_grad = add_input ? grad_data + start : nullptr;
      norm_backward_row(panel.scratch + r * C, first_half.input + start, first_half.norm_weight, first_half.eps,
                        residual_grad, input_grad + start, norm_sums, C);
    }
  };
  for_panels(1, pixels, std::max({C, H, O}), run_panel, /*fixed_size=*/true);
}

}  // namespace mmcyclemlp
