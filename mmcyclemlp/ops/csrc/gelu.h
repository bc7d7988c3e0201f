// The exact (erf) GELU of a matrix plus a bias row, and its derivative.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

INLINE inline Vec<double> distribution(const Vec<double>& z) { return Vec<double>(0.5) + Vec<double>(0.5) * (z * Vec<double>(M_SQRT1_2)).erf(); }

INLINE inline Vec<double> activation(const Vec<double>& z) { return z * distribution(z); }

INLINE inline Vec<double> slope(const Vec<double>& z) {
  return distribution(z) + z * Vec<double>(0.5 * M_2_SQRTPI * M_SQRT1_2) * (Vec<double>(-0.5) * z * z).exp();
}

// 1/2 + z P(z^2) / Q(z^2), held level beyond `limit`. In float, such minimax fits are twice as fast as erf and exp.
template <size_t P, size_t Q>
INLINE inline Vec<float> odd_ratio(const Vec<float>& z, float limit, const float (&top)[P], const float (&bottom)[Q]) {
  using V = Vec<float>;
  const V within = at::vec::clamp(z, V(-limit), V(limit)), square = within * within;
  V p(top[0]), q(bottom[0]);
  for (size_t i = 1; i < P; ++i) p = at::vec::fmadd(p, square, V(top[i]));
  for (size_t i = 1; i < Q; ++i) q = at::vec::fmadd(q, square, V(bottom[i]));
  return at::vec::fmadd(within, p / q, V(0.5f));
}

// The fit of the distribution function is within 1e-7.
INLINE inline Vec<float> activation(const Vec<float>& z) {
  return at::vec::clamp_min(z, Vec<float>(-5.4f)) *
         odd_ratio(z, 5.4f, {6.76241598e-06f, 3.73084447e-04f, 5.90620562e-03f, 5.48983105e-02f, 0.398941725f},
                   {5.63369156e-07f, 1.33874608e-04f, 3.04654171e-03f, 4.05322947e-02f, 0.304267257f, 1.f});
}

// Within 4e-7.
INLINE inline Vec<float> slope(const Vec<float>& z) {
  return odd_ratio(z, 5.8f, {1.92929150e-07f, 3.59559344e-05f, 1.92203570e-05f, 1.42303063e-02f, -3.09958663e-02f, 0.797885358f},
                   {8.95241556e-06f, 1.92036343e-04f, 3.52303428e-03f, 4.09802049e-02f, 0.294494033f, 1.f});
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
        const auto z = load(input + row * C + i, n) + load(shift + i, n), result = load(g + row * C + i, n) * slope(z);
        store(output + row * C + i, activation(z), n);
        store(g + row * C + i, result, n);
        accumulate(sum + chunk * C + i, result, n);
      });
    });
  });
}

}  // namespace mmcyclemlp
