// LayerNorm over each row of a (rows, C) matrix, forward and backward.
// ATen's own is several times slower on short rows.
//
// The weight and the bias are (C), and in float even if the matrix is in half precision.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// The statistics of one row, each repeated in every lane.
template <typename T>
struct Moments {
  Vec<T> mean;
  Vec<T> inverse_std;
};

// Takes two passes, so that a large mean costs no precision.
template <typename T>
INLINE inline Moments<T> row_moments(const T* x, int64_t C, Wide<T> eps) {
  const Wide<T> inverse_count = Wide<T>(1) / C;
  const Wide<T> sum = row_sum<T>(C, [&](int64_t i, int64_t n) INLINE { return load(x + i, n); });
  const Vec<T> mean(inverse_count * sum);
  const Wide<T> sum_of_squares = row_sum<T>(C, [&](int64_t i, int64_t n) INLINE {
    const auto centred = load(x + i, n) - mean;
    return centred * centred;
  });
  const Wide<T> variance = inverse_count * sum_of_squares;
  return {mean, Vec<T>(1 / std::sqrt(variance + eps))};
}

template <typename T>
INLINE inline void norm_row(const T* x, const Wide<T>* weight, const Wide<T>* bias, Wide<T> eps, T* out, int64_t C) {
  const auto moments = row_moments(x, C, eps);
  for_vectors<T>(C, [&](int64_t i, int64_t n) INLINE {
    const auto standardised = (load(x + i, n) - moments.mean) * moments.inverse_std;
    store(out + i, at::vec::fmadd(standardised, load(weight + i, n), load(bias + i, n)), n);
  });
}

inline void norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, const Tensor& out) {
  const int64_t rows = row_count(x);
  const int64_t C = x.size(-1);
  DISPATCH_FLOATS(x, "norm", [&] {
    const auto* input = dense<const scalar_t>(x, rows * C);
    const auto* weight_data = dense<const Wide<scalar_t>>(weight, C);
    const auto* bias_data = dense<const Wide<scalar_t>>(bias, C);
    auto* output = dense<scalar_t>(out, rows * C);
    for_rows(rows, 1 + rows / 16, [=](int64_t row, int64_t) {
      norm_row(input + row * C, weight_data, bias_data, eps, output + row * C, C);
    });
  });
}

// Writes the input's gradient, plus `residual` unless that is null, to `out`, which may be `grad`.
// Adds the gradients of the weight and the bias to `sums`, (2, C).
template <typename T>
INLINE inline void norm_backward_row(const T* grad, const T* x, const Wide<T>* weight, Wide<T> eps, const T* residual,
                                     T* out, Wide<T>* sums, int64_t C) {
  const auto moments = row_moments(x, C, eps);
  const auto standardised = [&](int64_t i, int64_t n) INLINE {
    const auto centred = load(x + i, n) - moments.mean;
    return centred * moments.inverse_std;
  };
  const auto weighted_grad = [&](int64_t i, int64_t n) INLINE { return load(grad + i, n) * load(weight + i, n); };
  const auto product = [&](int64_t i, int64_t n) INLINE { return weighted_grad(i, n) * standardised(i, n); };
  // Every input also reaches the output through the row's mean and variance, which gives these two terms.
  const Vec<T> mean_grad(row_sum<T>(C, weighted_grad) / C);
  const Vec<T> mean_product(row_sum<T>(C, product) / C);
  for_vectors<T>(C, [&](int64_t i, int64_t n) INLINE {
    const auto x_hat = standardised(i, n);
    const auto out_grad = load(grad + i, n);
    const auto x_grad = (weighted_grad(i, n) - mean_grad - x_hat * mean_product) * moments.inverse_std;
    store(out + i, residual ? x_grad + load(residual + i, n) : x_grad, n);
    accumulate(sums + i, out_grad * x_hat, n);
    accumulate(sums + C + i, out_grad, n);
  });
}

// `norm_backward_row` for every row. `sums` is (chunks, 2, C).
inline void norm_backward(const Tensor& grad, const Tensor& x, const Tensor& weight, double eps,
                          const MaybeTensor& residual, const Tensor& out, const Tensor& sums) {
  const int64_t rows = x.size(0);
  const int64_t C = x.size(1);
  const int64_t chunks = sums.size(0);
  DISPATCH_FLOATS(x, "norm_backward", [&] {
    const auto* input = dense<const scalar_t>(x, rows * C);
    const auto* grad_data = dense<const scalar_t>(grad, rows * C);
    const auto* weight_data = dense<const Wide<scalar_t>>(weight, C);
    const auto* residual_data = dense_or_null<scalar_t>(residual, rows * C);
    auto* output = dense<scalar_t>(out, rows * C);
    auto* sums_data = dense<Wide<scalar_t>>(sums, chunks * 2 * C);
    for_rows(rows, chunks, [=](int64_t row, int64_t chunk) {
      const int64_t start = row * C;
      const scalar_t* residual_row = residual_data ? residual_data + start : nullptr;
      norm_backward_row(grad_data + start, input + start, weight_data, eps, residual_row, output + start,
                        sums_data + chunk * 2 * C, C);
    });
  });
}

}  // namespace mmcyclemlp
