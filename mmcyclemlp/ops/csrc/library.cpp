// One translation unit, because ATen's headers take most of the build time.
#include <torch/library.h>

#include "gated_weights.h"
#include "gelu.h"
#include "norm.h"
#include "panel_linear.h"
#include "panel_mixer.h"
#include "panel_mlp.h"
#include "resized_scores.h"
#include "roi_align.h"
#include "shift.h"
#include "winograd.h"

TORCH_LIBRARY(mmcyclemlp_cpp, m) {
  using namespace mmcyclemlp;
  const auto define = [&](const char* schema, auto* kernel) { m.def(schema, torch::dispatch(c10::kCPU, kernel)); };
  define("gather(Tensor x, Tensor taps, int stride, int[] size, int start, Tensor(a!) out) -> ()", gather);
  define("shifted_row_sums(Tensor x, Tensor offsets, Tensor(a!) out) -> ()", shifted_row_sums);
  define("norm(Tensor x, Tensor weight, Tensor bias, float eps, Tensor(a!) out) -> ()", mmcyclemlp::norm);
  define("norm_backward(Tensor grad, Tensor x, Tensor weight, float eps, Tensor? residual, Tensor(a!) out, Tensor(b!) sums) -> ()",
         norm_backward);
  define("gelu(Tensor hidden, Tensor bias, Tensor(a!) out) -> ()", gelu);
  define("gelu_backward(Tensor(a!) grad, Tensor hidden, Tensor bias, Tensor(b!) out, Tensor(c!) sums) -> ()", gelu_backward);
  define("transposed_copy(Tensor matrices, Tensor(a!) out) -> ()", transposed_copy);
  define("panel_product(Tensor left, Tensor right, bool add, Tensor(a!) out) -> ()", panel_product);
  define("transposed_product(Tensor left, Tensor right, bool add, Tensor(a!) out) -> ()", transposed_product);
  define("panel_linear(Tensor x, Tensor? taps, int stride, Tensor weight, Tensor? bias, Tensor? residual, bool rounded, "
         "Tensor(a!) out) -> ()", panel_linear);
  define("gated_weights(Tensor weights, Tensor gates, Tensor places, Tensor(a!) out) -> ()", gated_weights);
  define("gated_weights_backward(Tensor grad, Tensor weights, Tensor gates, Tensor places, Tensor(a!) weight_grad, "
         "Tensor(b!) sums) -> ()", gated_weights_backward);
  define("panel_mixer(Tensor offsets, Tensor?[] layers, float eps, bool add_input, bool keep, bool fold, bool rounded, "
         "Tensor?[] tables, Tensor x) -> (Tensor, Tensor, Tensor)", panel_mixer);
  define("panel_mlp(Tensor[] layers, float eps, bool add_input, bool rounded, Tensor(a!)? hidden, Tensor x) -> Tensor", panel_mlp);
  define("panel_mlp_backward(Tensor grad, Tensor x, Tensor[] layers, float eps, bool add_input, Tensor? hidden, "
         "Tensor(a!)[] outputs) -> ()", panel_mlp_backward);
  define("winograd_input(Tensor map, int start, Tensor(a!) planes) -> ()", to_planes<InputTransform>);
  define("winograd_output_adjoint(Tensor map, int start, Tensor(a!) planes) -> ()", to_planes<OutputAdjoint>);
  define("winograd_filters(Tensor map, int start, Tensor(a!) planes) -> ()", to_planes<FilterTransform>);
  define("winograd_products(Tensor planes, Tensor filters, Tensor(a!) out) -> ()", plane_products);
  define("winograd_output(Tensor planes, Tensor? bias, int start, Tensor(a!) map) -> ()", from_planes<OutputTransform>);
  define("winograd_filters_adjoint(Tensor planes, Tensor? bias, int start, Tensor(a!) map) -> ()", from_planes<FilterAdjoint>);
  define("resized_labels(Tensor scores, Tensor rows, Tensor columns, Tensor(a!) out) -> ()", resized_labels);
  define("resized_cross_entropy(Tensor scores, Tensor rows, Tensor columns, Tensor labels, int ignored, Tensor(a!) grad, "
         "Tensor(b!) totals) -> ()", resized_cross_entropy);
  define("roi_align(Tensor map, Tensor rois, float scale, int ratio, Tensor(a!) crops) -> ()", roi_align<true>);
  define("roi_align_backward(Tensor(a!) map, Tensor rois, float scale, int ratio, Tensor crops) -> ()", roi_align<false>);
}
