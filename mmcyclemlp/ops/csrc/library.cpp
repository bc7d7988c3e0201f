// One translation unit, because ATen's headers take most of the build time.
#include <torch/library.h>

#include "gelu.h"
#include "norm.h"
#include "shift.h"

TORCH_LIBRARY(mmcyclemlp_cpp, m) {
  using namespace mmcyclemlp;
  const auto define = [&](const char* schema, auto* kernel) { m.def(schema, torch::dispatch(c10::kCPU, kernel)); };
  define("gather(Tensor x, Tensor taps, int start, Tensor(a!) out) -> ()", gather);
  define("shifted_row_sums(Tensor x, Tensor offsets, Tensor(a!) out) -> ()", shifted_row_sums);
  define("norm(Tensor x, Tensor weight, Tensor bias, float eps, Tensor(a!) out) -> ()", mmcyclemlp::norm);
  define("norm_backward(Tensor grad, Tensor x, Tensor weight, float eps, Tensor(a!) out, Tensor(b!) sums) -> ()", norm_backward);
  define("gelu(Tensor hidden, Tensor bias, Tensor(a!) out) -> ()", gelu);
  define("gelu_backward(Tensor(a!) grad, Tensor hidden, Tensor bias, Tensor(b!) out, Tensor(c!) sums) -> ()", gelu_backward);
}
