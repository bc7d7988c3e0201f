// LayerNorm over the rows of a matrix. ATen's own is several times slower on short rows.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// The mean and the reciprocal standard deviation, in two passes so that a large mean costs no precision.
template <typename T>
INLINE inline std::pair<Vec<T>, Vec<T>> moments(const T* x, int64_t C, Wide<T> eps) {
  const Wide<T> share = Wide<T>(1) / C;
  const Vec<T> mean(share * row_sum<T>(C, [&](int64_t i, int64_t n) INLINE { return load(x + i, n); }));
  const Wide<T> variance = share * row_sum<T>(C, [&](int64_t i, int64_t n) INLINE {
    const auto centred = load(x + i, n) - mean;
    return centred * centred;
  });
  return {mean, Vec<T>(1 / std::sqrt(variance + eps))};
}

template <typename T>
INLINE inline void norm_row(const T* x, const Wide<T>* gain, const Wide<T>* shift, Wide<T> eps, T* out, int64_t C) {
  const auto stats = moments(x, C, eps);
  for_vectors<T>(C, [&](int64_t i, int64_t n) INLINE {
    store(out + i, at::vec::fmadd((load(x + i, n) - stats.first) * stats.second, load(gain + i, n), load(shift + i, n)), n);
  });
}

inline void norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, const Tensor& out) {
  const int64_t rows = row_count(x), C = x.size(-1);
  DISPATCH_FLOATS(x, "norm", [&] {
    const auto* input = dense<const scalar_t>(x, rows * C);
    const auto *gain = dense<const Wide<scalar_t>>(weight, C), *shift = dense<const Wide<scalar_t>>(bias, C);
    auto* output = dense<scalar_t>(out, rows * C);
    for_rows(rows, 1 + rows / 16, [=](int64_t row, int64_t) {
      norm_row(input + row * C, gain, shift, eps, output + row * C, C);
    });
  });
}

// Writes the input's gradient, plus `skip` unless that is null, to `out`, which may be `grad`.
// Adds those of the gain and the shift to `sums`, (2, C).
template <typename T>
INLINE inline void norm_backward_row(const T* grad, const T* x, const Wide<T>* gain, Wide<T> eps, const T* skip, T* out,
                                     Wide<T>* sums, int64_t C) {
  const auto stats = moments(x, C, eps);
  const auto unit = [&](int64_t i, int64_t n) INLINE { return (load(x + i, n) - stats.first) * stats.second; };
  const auto scaled = [&](int64_t i, int64_t n) INLINE { return load(grad + i, n) * load(gain + i, n); };
  const Vec<T> level(row_sum<T>(C, scaled) / C);
  const Vec<T> slope(row_sum<T>(C, [&](int64_t i, int64_t n) INLINE { return scaled(i, n) * unit(i, n); }) / C);
  for_vectors<T>(C, [&](int64_t i, int64_t n) INLINE {
    const auto u = unit(i, n), g = load(grad + i, n);
    const auto result = (scaled(i, n) - level - u * slope) * stats.second;
    store(out + i, skip ? result + load(skip + i, n) : result, n);
    accumulate(sums + i, g * u, n);
    accumulate(sums + C + i, g, n);
  });
}

// `sums` is (chunks, 2, C).
inline void norm_backward(const Tensor& grad, const Tensor& x, const Tensor& weight, double eps, const MaybeTensor& residual,
                          const Tensor& out, const Tensor& sums) {
  const int64_t rows = x.size(0), C = x.size(1), chunks = sums.size(0);
  DISPATCH_FLOATS(x, "norm_backward", [&] {
    const auto *input = dense<const scalar_t>(x, rows * C), *upstream = dense<const scalar_t>(grad, rows * C);
    const auto* gain = dense<const Wide<scalar_t>>(weight, C);
    const auto* skip = dense_or_null<scalar_t>(residual, rows * C);
    auto* output = dense<scalar_t>(out, rows * C);
    auto* sum = dense<Wide<scalar_t>>(sums, chunks * 2 * C);
    for_rows(rows, chunks, [=](int64_t row, int64_t chunk) {
      const int64_t at = row * C;
      norm_backward_row(upstream + at, input + at, gain, eps, skip ? skip + at : skip, output + at, sum + chunk * 2 * C, C);
    });
  });
}

}  // namespace mmcyclemlp
