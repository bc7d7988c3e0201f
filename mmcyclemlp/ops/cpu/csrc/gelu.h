// GELU(hidden + bias) and its derivative, for a (rows, C) matrix `hidden` and a (C) `bias`.
//
// This is the exact GELU, z * normal_cdf(z). Double uses erf; the other types use fits that are as good as float.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

INLINE inline Vec<double> normal_cdf(const Vec<double>& z) {
  return Vec<double>(0.5) + Vec<double>(0.5) * (z * Vec<double>(M_SQRT1_2)).erf();
}

INLINE inline Vec<double> gelu_value(const Vec<double>& z) { return z * normal_cdf(z); }

INLINE inline Vec<double> gelu_derivative(const Vec<double>& z) {
  constexpr double PEAK_DENSITY = 0.5 * M_2_SQRTPI * M_SQRT1_2;  // 1 / sqrt(2 pi)
  return normal_cdf(z) + z * Vec<double>(PEAK_DENSITY) * (Vec<double>(-0.5) * z * z).exp();
}

// 1/2 + z P(z^2) / Q(z^2), with z clamped to [-limit, limit]. Coefficients start with that of the highest power.
// In float, such minimax fits are twice as fast as erf and exp.
template <size_t P, size_t Q>
INLINE inline Vec<float> rational_fit(const Vec<float>& z, float limit, const float (&numerator)[P],
                                      const float (&denominator)[Q]) {
  using V = Vec<float>;
  const V clamped = at::vec::clamp(z, V(-limit), V(limit));
  const V square = clamped * clamped;
  V p(numerator[0]);
  V q(denominator[0]);
  for (size_t i = 1; i < P; ++i) {
    p = at::vec::fmadd(p, square, V(numerator[i]));
  }
  for (size_t i = 1; i < Q; ++i) {
    q = at::vec::fmadd(q, square, V(denominator[i]));
  }
  return at::vec::fmadd(clamped, p / q, V(0.5f));
}

// The fit is within 1e-7 of the normal distribution function.
INLINE inline Vec<float> gelu_value(const Vec<float>& z) {
  return at::vec::clamp_min(z, Vec<float>(-5.4f)) *
         rational_fit(z, 5.4f, {6.76241598e-06f, 3.73084447e-04f, 5.90620562e-03f, 5.48983105e-02f, 0.398941725f},
                      {5.63369156e-07f, 1.33874608e-04f, 3.04654171e-03f, 4.05322947e-02f, 0.304267257f, 1.f});
}

// The fit is within 4e-7 of the derivative.
INLINE inline Vec<float> gelu_derivative(const Vec<float>& z) {
  return rational_fit(
      z, 5.8f, {1.92929150e-07f, 3.59559344e-05f, 1.92203570e-05f, 1.42303063e-02f, -3.09958663e-02f, 0.797885358f},
      {8.95241556e-06f, 1.92036343e-04f, 3.52303428e-03f, 4.09802049e-02f, 0.294494033f, 1.f});
}

// `out` may be `hidden` itself.
inline void gelu(const Tensor& hidden, const Tensor& bias, const Tensor& out) {
  const int64_t rows = hidden.size(0);
  const int64_t C = hidden.size(1);
  DISPATCH_FLOATS(hidden, "gelu", [&] {
    const auto* input = dense<const scalar_t>(hidden, rows * C);
    const auto* bias_data = dense<const scalar_t>(bias, C);
    auto* output = dense<scalar_t>(out, rows * C);
    for_rows(rows, 1 + rows / 4, [=](int64_t row, int64_t) FLATTEN {
      for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE {
        const auto z = load(input + row * C + i, n) + load(bias_data + i, n);
        store(output + row * C + i, gelu_value(z), n);
      });
    });
  });
}

// Multiplies `grad` by the derivative in place, and adds its column sums (the bias's gradient) to `sums`, (chunks, C).
// Also writes the GELU's value to `out`, so that the forward pass need not save it.
inline void gelu_backward(const Tensor& grad, const Tensor& hidden, const Tensor& bias, const Tensor& out,
                          const Tensor& sums) {
  const int64_t rows = hidden.size(0);
  const int64_t C = hidden.size(1);
  const int64_t chunks = sums.size(0);
  DISPATCH_FLOATS(hidden, "gelu_backward", [&] {
    const auto* input = dense<const scalar_t>(hidden, rows * C);
    const auto* bias_data = dense<const scalar_t>(bias, C);
    auto* grad_data = dense<scalar_t>(grad, rows * C);
    auto* output = dense<scalar_t>(out, rows * C);
    auto* sums_data = dense<Wide<scalar_t>>(sums, chunks * C);
    for_rows(rows, chunks, [=](int64_t row, int64_t chunk) FLATTEN {
      for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE {
        const auto z = load(input + row * C + i, n) + load(bias_data + i, n);
        const auto z_grad = load(grad_data + row * C + i, n) * gelu_derivative(z);
        store(output + row * C + i, gelu_value(z), n);
        store(grad_data + row * C + i, z_grad, n);
        accumulate(sums_data + chunk * C + i, z_grad, n);
      });
    });
  });
}

}  // namespace mmcyclemlp
