// The exact (erf) GELU of a matrix plus a bias row, and its derivative.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// The standard normal distribution function and density.
INLINE inline std::pair<Vec<double>, Vec<double>> normal(const Vec<double>& z) {
  using V = Vec<double>;
  return {V(0.5) + V(0.5) * (z * V(M_SQRT1_2)).erf(), V(0.5 * M_2_SQRTPI * M_SQRT1_2) * (V(-0.5) * z * z).exp()};
}

// In float, Abramowitz and Stegun's formula 26.2.17 (error below 7.5e-8) gets both from one exponential.
INLINE inline std::pair<Vec<float>, Vec<float>> normal(const Vec<float>& z) {
  using V = Vec<float>;
  const V size = at::vec::clamp_max(z.abs(), V(12.f));  // Further out, the results would be slow denormals.
  const V density = V(0.39894228f) * (V(-0.5f) * size * size).exp_u20();
  const V t = V(1.f) / at::vec::fmadd(size, V(0.2316419f), V(1.f));
  V series(1.330274429f);
  for (float term : {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f}) series = at::vec::fmadd(series, t, V(term));
  const V tail = density * (series * t);
  return {V::blendv(V(1.f) - tail, tail, z < V(0.f)), density};
}

INLINE inline Vec<double> activation(const Vec<double>& z) { return z * normal(z).first; }

// Without the density, a ratio of polynomials is twice as fast. It is a minimax fit of the distribution
// function on [-5.4, 5.4], with an error below 1e-7.
INLINE inline Vec<float> activation(const Vec<float>& z) {
  using V = Vec<float>;
  const V above = at::vec::clamp_min(z, V(-5.4f)), within = at::vec::clamp_max(above, V(5.4f)), square = within * within;
  V top(6.76241598e-06f), bottom(5.63369156e-07f);
  for (float term : {3.73084447e-04f, 5.90620562e-03f, 5.48983105e-02f, 0.398941725f}) top = at::vec::fmadd(top, square, V(term));
  for (float term : {1.33874608e-04f, 3.04654171e-03f, 4.05322947e-02f, 0.304267257f, 1.f}) bottom = at::vec::fmadd(bottom, square, V(term));
  return above * at::vec::fmadd(within, top / bottom, V(0.5f));
}

template <typename V>
INLINE inline std::pair<V, V> activation_and_slope(const V& z) {
  const auto [below, density] = normal(z);
  return {z * below, at::vec::fmadd(z, density, below)};
}

// `out` may be `hidden` itself.
inline void gelu(const Tensor& hidden, const Tensor& bias, const Tensor& out) {
  const int64_t rows = hidden.size(0), C = hidden.size(1);
  DISPATCH_FLOATS(hidden, "gelu", [&] {
    const auto *input = dense<const scalar_t>(hidden, rows * C), *shift = dense<const scalar_t>(bias, C);
    auto* output = dense<scalar_t>(out, rows * C);
    for_rows(rows, 1 + rows / 4, [=](int64_t row, int64_t) __attribute__((flatten)) {
      for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE {
        const auto z = load(input + row * C + i, n) + load(shift + i, n);
        store(output + row * C + i, activation(z), n);
      });
    });
  });
}

// Multiplies `grad` by the derivative in place, adds its column sums to `sums`, (chunks, C), and
// writes the activation to `out`, so that the forward pass need not keep it.
inline void gelu_backward(const Tensor& grad, const Tensor& hidden, const Tensor& bias, const Tensor& out,
                          const Tensor& sums) {
  const int64_t rows = hidden.size(0), C = hidden.size(1), chunks = sums.size(0);
  DISPATCH_FLOATS(hidden, "gelu_backward", [&] {
    const auto *input = dense<const scalar_t>(hidden, rows * C), *shift = dense<const scalar_t>(bias, C);
    auto *g = dense<scalar_t>(grad, rows * C), *output = dense<scalar_t>(out, rows * C);
    auto* sum = dense<Wide<scalar_t>>(sums, chunks * C);
    for_rows(rows, chunks, [=](int64_t row, int64_t chunk) __attribute__((flatten)) {
      for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE {
        const auto [value, slope] = activation_and_slope(load(input + row * C + i, n) + load(shift + i, n));
        const auto result = load(g + row * C + i, n) * slope;
        store(output + row * C + i, value, n);
        store(g + row * C + i, result, n);
        accumulate(sum + chunk * C + i, result, n);
      });
    });
  });
}

}  // namespace mmcyclemlp
