// A mixer's branches as one matrix for each image: weighted by its gates, with the columns that read the same pixel merged.
//
// Matrices are transposed, so that merging adds whole rows. `weights` is (B, C, C) and `gates` (G, B, C).
// `places` has the row, out of K, that each of the B * C rows of `weights` goes to.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

inline const int32_t* checked_places(const Tensor& places, int64_t count, int64_t K) {
  const int32_t* place = dense<const int32_t>(places, count);
  TORCH_CHECK(std::all_of(place, place + count, [=](int32_t k) { return 0 <= k && k < K; }));
  return place;
}

// `out` is (G, K, C).
inline void gated_weights(const Tensor& weights, const Tensor& gates, const Tensor& places, const Tensor& out) {
  const int64_t G = gates.size(0), B = gates.size(1), C = gates.size(2), K = out.size(1);
  const float *weight = dense<const float>(weights, B * C * C), *gate = dense<const float>(gates, G * B * C);
  const int32_t* place = checked_places(places, B * C, K);
  float* output = dense<float>(out, G * K * C);
  at::parallel_for(0, K, 16, [=](int64_t begin, int64_t end) {
    std::vector<bool> written(K);
    for (int64_t row = 0; row < B * C; ++row) {
      const int64_t k = place[row];
      if (k < begin || k >= end) continue;
      for (int64_t g = 0; g < G; ++g) {
        const float *from = weight + row * C, *scale = gate + (g * B + row / C) * C;
        float* to = output + (g * K + k) * C;
        for_vectors<float>(C, [=, add = bool(written[k])](int64_t i, int64_t n) INLINE {
          const auto term = load(from + i, n) * load(scale + i, n);
          store(to + i, add ? term + load(to + i, n) : term, n);
        });
      }
      written[k] = true;
    }
  });
}

// From the gradient of those matrices, adds to that of the weights and to `sums`, (chunks, G, B, C), for the gates.
inline void gated_weights_backward(const Tensor& grad, const Tensor& weights, const Tensor& gates, const Tensor& places,
                                   const Tensor& weight_grad, const Tensor& sums) {
  const int64_t G = gates.size(0), B = gates.size(1), C = gates.size(2), K = grad.size(1), chunks = sums.size(0);
  const float *weight = dense<const float>(weights, B * C * C), *gate = dense<const float>(gates, G * B * C);
  const float* upstream = dense<const float>(grad, G * K * C);
  const int32_t* place = checked_places(places, B * C, K);
  float *total = dense<float>(weight_grad, B * C * C), *sum = dense<float>(sums, chunks * G * B * C);
  for_rows(B * C, chunks, [=](int64_t row, int64_t chunk) {
    for (int64_t g = 0; g < G; ++g) {
      const int64_t from = (g * K + place[row]) * C, at = (g * B + row / C) * C;
      for_vectors<float>(C, [=](int64_t i, int64_t n) INLINE {
        const auto value = load(upstream + from + i, n);
        accumulate(total + row * C + i, value * load(gate + at + i, n), n);
        accumulate(sum + chunk * G * B * C + at + i, value * load(weight + row * C + i, n), n);
      });
    }
  });
}

}  // namespace mmcyclemlp
