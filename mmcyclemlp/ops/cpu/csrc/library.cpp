// Registers the CPU kernels as the operators of `torch.ops.mmcyclemlp_cpp`. Each header describes its own data.
//
// Maps are channels-last, (N, H, W, C), and most operators write into tensors that the caller has allocated, which the
// schemas mark with `(a!)`. All is one translation unit, because ATen's headers take most of the build time.
#include <torch/library.h>

#include "gated_weights.h"
#include "gelu.h"
#include "heads/resized_scores.h"
#include "heads/roi_align.h"
#include "heads/winograd_conv.h"
#include "norm.h"
#include "panel_linear.h"
#include "panel_mixer.h"
#include "panel_mlp.h"
#include "shift.h"

TORCH_LIBRARY(mmcyclemlp_cpp, m) {
  using namespace mmcyclemlp;
  const auto define = [&](const char* schema, auto* kernel) { m.def(schema, torch::dispatch(c10::kCPU, kernel)); };

  // recycler.h
  m.def("recycle_tensors(bool on) -> bool", recycle_tensors);

  // shift.h
  define("gather(Tensor x, Tensor taps, int stride, int[] size, int start, Tensor(a!) out) -> ()", gather);

  // norm.h
  define("norm(Tensor x, Tensor weight, Tensor bias, float eps, Tensor(a!) out) -> ()", mmcyclemlp::norm);
  define(
      "norm_backward(Tensor grad, Tensor x, Tensor weight, float eps, Tensor? residual, Tensor(a!) out, "
      "Tensor(b!) sums) -> ()",
      norm_backward);

  // gelu.h
  define("gelu(Tensor hidden, Tensor bias, Tensor(a!) out) -> ()", gelu);
  define("gelu_backward(Tensor(a!) grad, Tensor hidden, Tensor bias, Tensor(b!) out, Tensor(c!) sums) -> ()",
         gelu_backward);

  // panels.h
  define("transposed_copy(Tensor matrices, Tensor(a!) out) -> ()", transposed_copy);
  define("panel_product(Tensor left, Tensor right, bool add, Tensor(a!) out) -> ()", panel_product);
  define("transposed_product(Tensor left, Tensor right, bool add, bool in_bfloat16, Tensor(a!) out) -> ()",
         transposed_product);

  // panel_linear.h
  define(
      "panel_linear(Tensor x, Tensor? taps, int stride, Tensor weight, Tensor? bias, Tensor? residual, "
      "bool in_bfloat16, Tensor(a!) out) -> ()",
      panel_linear);

  // gated_weights.h
  define("gated_weights(Tensor weights, Tensor gates, Tensor tap_indices, Tensor(a!) out) -> ()", gated_weights);
  define(
      "gated_weights_backward(Tensor grad, Tensor weights, Tensor gates, Tensor tap_indices, "
      "Tensor(a!) weight_grad, Tensor(b!) sums) -> ()",
      gated_weights_backward);

  // panel_mixer.h
  define(
      "panel_mixer(Tensor offsets, Tensor?[] layers, float eps, bool add_input, bool save_for_backward, bool fold, "
      "bool in_bfloat16, Tensor?[] tables, Tensor x) -> (Tensor, Tensor, Tensor)",
      panel_mixer);

  // panel_mlp.h
  define(
      "panel_mlp(Tensor[] layers, float eps, bool add_input, bool in_bfloat16, Tensor(a!)? hidden, Tensor x) "
      "-> Tensor",
      panel_mlp);
  define(
      "panel_mlp_backward(Tensor grad, Tensor x, Tensor[] layers, float eps, bool add_input, Tensor? hidden, "
      "Tensor(a!)[] outputs) -> ()",
      panel_mlp_backward);

  // winograd.h
  define("winograd_input(Tensor map, int start, Tensor(a!) planes) -> ()", to_planes<InputTransform>);
  define("winograd_output_adjoint(Tensor map, int start, Tensor(a!) planes) -> ()", to_planes<OutputAdjoint>);
  define("winograd_filters_adjoint(Tensor planes, Tensor(a!) filters) -> ()", filters_from_planes);

  // winograd_conv.h
  define(
      "winograd_conv(Tensor[] maps, Tensor weight, Tensor? scale, Tensor? bias, bool relu, bool in_bfloat16, "
      "Tensor[] wanted) -> Tensor[]",
      winograd_conv);

  // resized_scores.h
  define("resized_labels(Tensor scores, Tensor rows, Tensor columns, Tensor(a!) out) -> ()", resized_labels);
  define(
      "resized_cross_entropy(Tensor scores, Tensor rows, Tensor columns, Tensor labels, int ignore_index, "
      "Tensor(a!) grad, Tensor(b!) totals) -> ()",
      resized_cross_entropy);

  // roi_align.h
  define("roi_align(Tensor map, Tensor rois, float scale, int ratio, Tensor(a!) crops) -> ()", roi_align<true>);
  define("roi_align_backward(Tensor(a!) map, Tensor rois, float scale, int ratio, Tensor crops) -> ()",
         roi_align<false>);
}
