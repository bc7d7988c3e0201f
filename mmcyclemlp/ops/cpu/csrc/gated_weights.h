// Merges the B branches of a mixer, each weighted by its gates, into one matrix for each of G images.
//
// Each input channel of each branch reads one tap (see shift.h). Branches often read the same one, so there are only
// K <= B * C distinct taps, and the weights of equal taps are added. Matrices are transposed, so this adds whole rows.
//
//   weights      (B, C, C)  branch, input channel, output channel
//   gates        (G, B, C)  image, branch, output channel
//   tap_indices  (B * C)    the tap, out of K, that each row of `weights` reads
//   the result   (G, K, C)  image, tap, output channel
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

inline const int32_t* checked_tap_indices(const Tensor& tap_indices, int64_t count, int64_t K) {
  const int32_t* indices = dense<const int32_t>(tap_indices, count);
  TORCH_CHECK(std::all_of(indices, indices + count, [=](int32_t k) { return 0 <= k && k < K; }));
  return indices;
}

inline void gated_weights(const Tensor& weights, const Tensor& gates, const Tensor& tap_indices, const Tensor& out) {
  const int64_t G = gates.size(0);
  const int64_t B = gates.size(1);
  const int64_t C = gates.size(2);
  const int64_t K = out.size(1);
  const float* weight_data = dense<const float>(weights, B * C * C);
  const float* gate_data = dense<const float>(gates, G * B * C);
  const int32_t* tap_of_row = checked_tap_indices(tap_indices, B * C, K);
  float* output = dense<float>(out, G * K * C);
  // Each thread owns a range of taps, so no two add to the same row.
  at::parallel_for(0, K, 16, [=](int64_t begin, int64_t end) {
    std::vector<bool> written(K);
    for (int64_t row = 0; row < B * C; ++row) {
      const int64_t k = tap_of_row[row];
      if (k < begin || k >= end) {
        continue;
      }
      for (int64_t g = 0; g < G; ++g) {
        const float* from = weight_data + row * C;
        const float* gate = gate_data + (g * B + row / C) * C;
        float* to = output + (g * K + k) * C;
        const bool add = written[k];
        for_vectors<float>(C, [=](int64_t i, int64_t n) INLINE {
          const auto term = load(from + i, n) * load(gate + i, n);
          store(to + i, add ? term + load(to + i, n) : term, n);
        });
      }
      written[k] = true;
    }
  });
}

// From `grad`, the gradient of the result, adds that of the weights to `weight_grad` and that of the gates to `sums`,
// (chunks, G, B, C).
inline void gated_weights_backward(const Tensor& grad, const Tensor& weights, const Tensor& gates,
                                   const Tensor& tap_indices, const Tensor& weight_grad, const Tensor& sums) {
  const int64_t G = gates.size(0);
  const int64_t B = gates.size(1);
  const int64_t C = gates.size(2);
  const int64_t K = grad.size(1);
  const int64_t chunks = sums.size(0);
  const float* weight_data = dense<const float>(weights, B * C * C);
  const float* gate_data = dense<const float>(gates, G * B * C);
  const float* grad_data = dense<const float>(grad, G * K * C);
  const int32_t* tap_of_row = checked_tap_indices(tap_indices, B * C, K);
  float* weight_grad_data = dense<float>(weight_grad, B * C * C);
  float* sums_data = dense<float>(sums, chunks * G * B * C);
  for_rows(B * C, chunks, [=](int64_t row, int64_t chunk) {
    for (int64_t g = 0; g < G; ++g) {
      const int64_t grad_start = (g * K + tap_of_row[row]) * C;
      const int64_t gate_start = (g * B + row / C) * C;
      for_vectors<float>(C, [=](int64_t i, int64_t n) INLINE {
        const auto value = load(grad_data + grad_start + i, n);
        accumulate(weight_grad_data + row * C + i, value * load(gate_data + gate_start + i, n), n);
        accumulate(sums_data + chunk * G * B * C + gate_start + i, value * load(weight_data + row * C + i, n), n);
      });
    }
  });
}

}  // namespace mmcyclemlp
