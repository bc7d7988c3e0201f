// Float32 products on panels of a few pixels, each taken from input to output by one thread.
//
// A panel is transposed, so the weights are the left operand of oneDNN's kernel and are read where they lie.
// A BLAS call would repack them every time, and what lies between two products would have to leave the cache.
#pragma once

#include <ATen/ceil_div.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>

#include <atomic>

#include "vectors.h"

namespace mmcyclemlp {

using at::ceil_div;
constexpr int64_t LANES = Vec<float>::size(), PANEL = 4 * LANES;
constexpr int64_t DEPTH = 768;  // A deeper part of a panel would push the weights out of the L2 cache.
constexpr int64_t ROUNDED_DEPTH = 32;  // The inputs that one of AMX's tiles holds.

// A function of its own, or the compiler moves its many addresses, and with them its vectors, to the stack.
__attribute__((noinline, flatten)) inline void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  at::vec::transpose_mxn<float, LANES, LANES>(from, from_stride, to, to_stride);
}

__attribute__((noinline)) inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  constexpr int64_t LINE = std::max<int64_t>(16, LANES);  // Finish each cache line: long strides soon evict it.
  for (int64_t top = 0; top < rows; top += LINE)
    for (int64_t c = 0; c < columns; c += LANES)
      for (int64_t r = top; r < std::min(rows, top + LINE); r += LANES) {
        const float* source = from + r * from_stride + c;
        float* target = to + c * to_stride + r;
        if (r + LANES <= rows && c + LANES <= columns) transpose_square(source, from_stride, target, to_stride);
        else at::vec::transpose_mxn<float>(source, from_stride, target, to_stride, std::min(LANES, rows - r), std::min(LANES, columns - c));
      }
}

inline void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r)
    for_vectors<float>(columns, [=](int64_t i, int64_t n) INLINE { store(to + r * to_stride + i, load(from + r * from_stride + i, n), n); });
}

// ATen's own transposing copy is several times slower.
inline void transposed_copy(const Tensor& matrices, const Tensor& out) {
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1), strips = ceil_div(columns, PANEL);
  const float* from = dense<const float>(matrices, matrices.numel());
  float* to = dense<float>(out, matrices.numel());
  at::parallel_for(0, matrices.numel() / std::max<int64_t>(1, rows * columns) * strips, 1, [=](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip)
      for (int64_t at = strip / strips * rows * columns, c = strip % strips * PANEL, r = 0; r < rows; r += PANEL)
        transpose(from + at + r * columns + c, columns, to + at + c * rows + r, rows, std::min(PANEL, rows - r),
                  std::min(PANEL, columns - c));
  });
}

// The left operand of products: float32 `matrices` where they lie or, if `rounded`, a copy in bfloat16.
struct Weights {
  Weights(const Tensor& matrices, int64_t count, int64_t outputs, int64_t inputs, bool rounded)
      : outputs(outputs), inputs(inputs), stride(rounded ? at::round_up(inputs, ROUNDED_DEPTH) : inputs),
        exact(dense<const float>(matrices, count * outputs * inputs)) {
    if (!rounded) return;
    copy = at::empty({count * outputs, stride}, matrices.options().dtype(at::kBFloat16));
    at::BFloat16* to = copy.mutable_data_ptr<at::BFloat16>();
    at::parallel_for(0, count * outputs, 1 + 16384 / inputs, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for_vectors<float>(inputs, [&](int64_t i, int64_t n) INLINE { store(to + row * stride + i, load(exact + row * inputs + i, n), n); });
        std::fill(to + row * stride + inputs, to + (row + 1) * stride, at::BFloat16(0, at::BFloat16::from_bits()));
      }
    });
  }

  int64_t outputs, inputs, stride;
  const float* exact;
  Tensor copy;
};

// Rounds the `rows` of a panel to bfloat16 in place, and interleaves each two as oneDNN reads them. Zeros follow, up to `depth`.
__attribute__((noinline, flatten)) inline void pair_rows(float* values, int64_t rows, int64_t depth, int64_t width) {
  using Bits = at::vec::Vectorized<int32_t>;
  const auto upper_half = [](const Vec<float>& x) INLINE {  // Adding half a unit as a float keeps every NaN.
    const auto rounded = at::vec::fmadd(x & Vec<float>(-INFINITY), Vec<float>(1.f / 256), x);
    return at::vec::cast<int32_t>(rounded) & Bits(-65536);
  };
  for (int64_t r = 0; r < rows; r += 2)
    for (int64_t i = 0; i < width; i += LANES) {
      const Bits first = (upper_half(load(values + r * width + i, LANES)) >> Bits(16)) & Bits(65535);
      (r + 1 < rows ? first | upper_half(load(values + (r + 1) * width + i, LANES)) : first).store(values + r / 2 * width + i);
    }
  std::fill(values + (rows + 1) / 2 * width, values + depth / 2 * width, 0.f);
}

// `count` pixels from `first` on, as the columns of `values`, which is padded to `width` columns.
// The methods use `spare` as they like, and leave `kept` alone.
struct Panel {
  int64_t group, first, count, width;
  float *values, *spare, *kept;

  void fill(const float* rows, int64_t channels) {
    if (count < width) std::fill_n(values, channels * width, 0.f);
    transpose(rows, channels, values, width, count, channels);
  }

  void multiply(const Weights& weights, int64_t matrix = 0) {
    const int64_t stride = weights.stride, outputs = weights.outputs;
    const auto product = [&]<typename T>(const T* left, bool paired) {
      const int64_t step = DEPTH * sizeof(float) / sizeof(T);
      for (int64_t k = 0; k < stride; k += step)
        at::native::cpublas::brgemm(outputs, width, std::min(step, stride - k), stride, width, width, k > 0,
                                    left + matrix * outputs * stride + k, reinterpret_cast<const T*>(values) + k * width, spare, paired);
    };
    if (!weights.copy.defined()) product(weights.exact, false);
    else pair_rows(values, weights.inputs, stride, width), product(weights.copy.const_data_ptr<at::BFloat16>(), true);
    std::swap(values, spare);
  }

  void to_rows(float* rows, int64_t channels) const { transpose(values, width, rows, channels, channels, count); }

  // out = panel + bias + residual, where the last two may be null.
  void drain(const float* bias, const float* residual, float* out, int64_t channels) {
    to_rows(spare, channels);
    const float* row = spare;
    for (int64_t at = first * channels, end = at + count * channels; at < end; at += channels, row += channels)
      for_vectors<float>(channels, [&](int64_t i, int64_t n) INLINE {
        auto value = load(row + i, n);
        if (bias) value = value + load(bias + i, n);
        store(out + at + i, residual ? value + load(residual + at + i, n) : value, n);
      });
  }
};

inline float* panel_memory(size_t values) {
  static thread_local std::vector<Vec<float>> memory;
  memory.resize(std::max(memory.size(), values / LANES));
  return reinterpret_cast<float*>(memory.data());
}

// Calls body(panel) for `groups` runs of `pixels` each. Panels have room for `channels`. Unless they must be `full`, they
// are cut so that each thread gets as many, while that leaves them two vectors wide, below which oneDNN slows down.
template <typename Body>
inline void for_panels(int64_t groups, int64_t pixels, int64_t channels, const Body& body, bool full = false) {
  const int64_t threads = at::get_num_threads(), size = std::max(channels, ROUNDED_DEPTH) * PANEL;
  const int64_t vectors = (full ? at::round_up(pixels, PANEL) : at::round_up(pixels, LANES)) / LANES;
  int64_t per_group = ceil_div(pixels, PANEL);
  while (!full && groups * per_group % threads && (groups * per_group < threads ? 1 : 2) * (per_group + 1) <= vectors) ++per_group;
  std::atomic<int64_t> next = 0;  // Threads take panels as they come free, since cores are seldom equally fast.
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) __attribute__((flatten)) {
    float* memory = panel_memory(3 * size);
    for (int64_t index; (index = next++) < groups * per_group;) {
      const int64_t group = index / per_group, place = index % per_group, start = place * vectors / per_group * LANES;
      const int64_t count = std::min(pixels, (place + 1) * vectors / per_group * LANES) - start;
      body(Panel{group, group * pixels + start, count, at::round_up(count, LANES), memory, memory + size, memory + 2 * size});
    }
    at::native::cpublas::brgemm_release();
  });
}

// Writes or adds left @ right to `out`. Runs of `right`'s columns are panels already, so nothing is transposed.
inline void panel_product(const Tensor& left, const Tensor& right, bool add, const Tensor& out) {
  const int64_t M = left.size(0), K = left.size(1), N = right.size(1), stride = left.stride(0);
  TORCH_CHECK(K > 0 && (K == 1 || left.stride(1) == 1));
  const float *a = left.const_data_ptr<float>(), *b = dense<const float>(right, K * N);
  float* c = dense<float>(out, M * N);
  const int64_t share = std::max<int64_t>(48, M * N / (PANEL * 8 * at::get_num_threads()) / 12 * 12);
  for_panels(ceil_div(M, share), N, DEPTH, [=](Panel panel) {
    const int64_t top = panel.group * share, first = panel.first - panel.group * N;
    for (int64_t k = 0; k < K; k += DEPTH) {
      const int64_t depth = std::min(DEPTH, K - k);
      copy_rows(b + k * N + first, N, panel.values, PANEL, depth, panel.count);
      at::native::cpublas::brgemm(std::min(share, M - top), panel.count, depth, stride, PANEL, N, add || k > 0, a + top * stride + k,
                                  panel.values, c + top * N + first, false);
    }
  });
}

// Writes or adds left^T @ right to `out`, for a batch of each. Here a panel holds rows of `out`.
inline void transposed_product(const Tensor& left, const Tensor& right, bool add, const Tensor& out) {
  const int64_t G = left.size(0), K = left.size(1), M = left.size(2), N = right.size(2);
  TORCH_CHECK(K > 0 && right.size(0) == G && right.size(1) == K && left[0].is_contiguous() && right[0].is_contiguous());
  const float *a = left.const_data_ptr<float>(), *b = right.const_data_ptr<float>();
  float* c = dense<float>(out, G * M * N);
  constexpr int64_t STEP = 256, STRIDE = STEP + LANES;
  for_panels(G, M, STRIDE, [&](Panel panel) {
    for (int64_t k = 0; k < K; k += STEP) {
      const int64_t depth = std::min(STEP, K - k);
      transpose(a + panel.group * (left.stride(0) - M) + k * M + panel.first, M, panel.values, STRIDE, depth, panel.count);
      at::native::cpublas::brgemm(panel.count, N, depth, STRIDE, N, N, add || k > 0, panel.values,
                                  b + panel.group * right.stride(0) + k * N, c + panel.first * N, false);
    }
  });
}

}  // namespace mmcyclemlp
