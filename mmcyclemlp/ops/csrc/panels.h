// Float32 products on panels of a few pixels, each taken from input to output by one thread.
//
// A panel is transposed, so the weights are the left operand of oneDNN's kernel and are read where they lie.
// A BLAS call would repack them every time, and an MLP's hidden layer would have to leave the cache.
#pragma once

#include <ATen/native/CPUBlas.h>

#include <atomic>

#include "gelu.h"
#include "norm.h"

namespace mmcyclemlp {

constexpr int64_t LANES = Vec<float>::size(), PANEL = 4 * LANES;

inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; r += LANES)
    for (int64_t c = 0; c < columns; c += LANES) {
      const float* source = from + r * from_stride + c;
      float* target = to + c * to_stride + r;
      if (r + LANES <= rows && c + LANES <= columns) at::vec::transpose_mxn<float, LANES, LANES>(source, from_stride, target, to_stride);
      else at::vec::transpose_mxn<float>(source, from_stride, target, to_stride, std::min(LANES, rows - r), std::min(LANES, columns - c));
    }
}

// `count` pixels from `first` on, as the columns of `values`, which is padded to `width` columns.
struct Panel {
  int64_t first, count, width;
  float *values, *spare;

  void fill(const float* rows, int64_t channels) {
    if (count < width) std::fill_n(values, channels * width, 0.f);
    transpose(rows, channels, values, width, count, channels);
  }

  void multiply(const float* weight, int64_t outputs, int64_t inputs) {
    at::native::cpublas::brgemm(outputs, width, inputs, inputs, width, width, false, weight, values, spare, false);
    std::swap(values, spare);
  }

  // out = panel + bias + residual, where the last two may be null.
  void drain(const float* bias, const float* residual, float* out, int64_t channels) {
    transpose(values, width, spare, channels, channels, count);
    for (int64_t r = 0, at = first * channels; r < count; ++r, at += channels)
      for_vectors<float>(channels, [&](int64_t i, int64_t n) INLINE {
        auto value = load(spare + r * channels + i, n);
        if (bias) value = value + load(bias + i, n);
        store(out + at + i, residual ? value + load(residual + at + i, n) : value, n);
      });
  }
};

template <typename Body>
inline void for_panels(int64_t pixels, int64_t channels, const Body& body) {
  std::atomic<int64_t> next = 0;  // Threads take panels as they come free, since cores are seldom equally fast.
  at::parallel_for(0, at::get_num_threads(), 1, [&](int64_t, int64_t) __attribute__((flatten)) {
    static thread_local std::vector<Vec<float>> memory;
    memory.resize(std::max<size_t>(memory.size(), 2 * channels * PANEL / LANES));
    float* buffers = reinterpret_cast<float*>(memory.data());
    for (int64_t first; (first = next.fetch_add(PANEL)) < pixels;) {
      const int64_t count = std::min(PANEL, pixels - first);
      body(Panel{first, count, (count + LANES - 1) / LANES * LANES, buffers, buffers + channels * PANEL});
    }
  });
}

inline const float* dense_or_null(const std::optional<Tensor>& tensor, int64_t size) {
  return tensor ? dense<const float>(*tensor, size) : nullptr;
}

inline void panel_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                         const std::optional<Tensor>& residual, const Tensor& out) {
  const int64_t pixels = x.size(0), C = x.size(1), O = weight.size(0);
  const float *input = dense<const float>(x, pixels * C), *matrix = dense<const float>(weight, O * C);
  const float *shift = dense_or_null(bias, O), *skip = dense_or_null(residual, pixels * O);
  float* output = dense<float>(out, pixels * O);
  for_panels(pixels, std::max(C, O), [=](Panel panel) {
    panel.fill(input + panel.first * C, C);
    panel.multiply(matrix, O, C);
    panel.drain(shift, skip, output, O);
  });
}

// `layers` holds the weight and the bias of the norm and of the two linear layers.
inline void panel_mlp(const Tensor& x, at::TensorList layers, double eps, const std::optional<Tensor>& residual, const Tensor& out) {
  TORCH_CHECK(layers.size() == 6);
  const int64_t pixels = x.size(0), C = x.size(1), H = layers[2].size(0), O = layers[4].size(0);
  const float *input = dense<const float>(x, pixels * C), *skip = dense_or_null(residual, pixels * O);
  const float *gain = dense<const float>(layers[0], C), *shift = dense<const float>(layers[1], C);
  const float *weight1 = dense<const float>(layers[2], H * C), *bias1 = dense<const float>(layers[3], H);
  const float *weight2 = dense<const float>(layers[4], O * H), *bias2 = dense<const float>(layers[5], O);
  float* output = dense<float>(out, pixels * O);
  for_panels(pixels, std::max({C, H, O}), [=](Panel panel) {
    for (int64_t r = 0; r < panel.count; ++r) norm_row(input + (panel.first + r) * C, gain, shift, eps, panel.spare + r * C, C);
    panel.fill(panel.spare, C);
    panel.multiply(weight1, H, C);
    for (int64_t h = 0; h < H; ++h)
      for (float* z = panel.values + h * panel.width; z < panel.values + (h + 1) * panel.width; z += LANES)
        store(z, activation(load(z, LANES) + Vec<float>(bias1[h])), LANES);
    panel.multiply(weight2, O, H);
    panel.drain(bias2, skip, output, O);
  });
}

}  // namespace mmcyclemlp
