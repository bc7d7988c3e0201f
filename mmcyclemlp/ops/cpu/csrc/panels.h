// Float32 matrix products on panels.
//
// A "panel" is a run of at most PANEL pixels, transposed: a (channels, width) matrix with a column for each pixel.
// One thread takes a panel through all the layers of an operator, so what lies between two products stays in its cache.
//
// The transposition makes the (outputs, inputs) weights the left operand of oneDNN's kernel, which reads them where
// they lie. A BLAS call would repack them every time.
// That kernel computes c = a @ b, or adds it to c, for row-major matrices:
//
//   brgemm(rows of c, columns of c, inner size, row strides of a, b and c, add, a, b, c, whether b's rows are paired)
#pragma once

#include <ATen/ceil_div.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>

#include <atomic>

#include "recycler.h"
#include "vectors.h"

namespace mmcyclemlp {

using at::ceil_div;

// The pixels in a full panel.
constexpr int64_t PANEL = 4 * LANES;
// The rows of a panel that are multiplied at once. More would push the weights out of the L2 cache.
constexpr int64_t MAX_DEPTH = 768;
// In bfloat16, the inputs are padded to a multiple of this, which is what one of AMX's tiles holds.
constexpr int64_t BFLOAT16_DEPTH = 32;

// A function of its own, or the compiler moves its many addresses, and with them its vectors, to the stack.
NOINLINE FLATTEN inline void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  at::vec::transpose_mxn<float, LANES, LANES>(from, from_stride, to, to_stride);
}

// `from` is (rows, columns) and `to` (columns, rows).
NOINLINE inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                               int64_t columns) {
  // Finish each cache line of `to` before moving on, since long strides soon evict it.
  constexpr int64_t BAND = std::max(CACHE_LINE, LANES);
  for (int64_t top = 0; top < rows; top += BAND) {
    for (int64_t c = 0; c < columns; c += LANES) {
      for (int64_t r = top; r < std::min(rows, top + BAND); r += LANES) {
        const float* source = from + r * from_stride + c;
        float* target = to + c * to_stride + r;
        if (r + LANES <= rows && c + LANES <= columns) {
          transpose_square(source, from_stride, target, to_stride);
        } else {
          at::vec::transpose_mxn<float>(source, from_stride, target, to_stride, std::min(LANES, rows - r),
                                        std::min(LANES, columns - c));
        }
      }
    }
  }
}

inline void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                      int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    for_vectors<float>(columns, [=](int64_t i, int64_t n) INLINE {
      const auto value = load(from + r * from_stride + i, n);
      store(to + r * to_stride + i, value, n);
    });
  }
}

// Copies (..., rows, columns) `matrices` to `out`, (..., columns, rows). ATen's own copy is several times slower.
inline void transposed_copy(const Tensor& matrices, const Tensor& out) {
  const int64_t rows = matrices.size(-2);
  const int64_t columns = matrices.size(-1);
  const int64_t matrix_count = matrices.numel() / std::max<int64_t>(1, rows * columns);
  const int64_t strips = ceil_div(columns, PANEL);  // Threads share out strips of PANEL columns.
  const float* from = dense<const float>(matrices, matrices.numel());
  float* to = dense<float>(out, matrices.numel());
  at::parallel_for(0, matrix_count * strips, 1, [=](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t matrix_start = strip / strips * rows * columns;
      const int64_t c = strip % strips * PANEL;
      for (int64_t r = 0; r < rows; r += PANEL) {
        transpose(from + matrix_start + r * columns + c, columns, to + matrix_start + c * rows + r, rows,
                  std::min(PANEL, rows - r), std::min(PANEL, columns - c));
      }
    }
  });
}

using Bits = at::vec::Vectorized<int32_t>;

// A bfloat16 is the upper half of a float. To round to the nearest, add half its last place and clear the lower half.
// Adding as a float, not to the bits, keeps every NaN a NaN.
INLINE inline Bits round_to_upper_half(const Vec<float>& x) {
  const auto power_of_two = x & Vec<float>(-INFINITY);  // The sign and the exponent of x.
  const auto nudged = at::vec::fmadd(power_of_two, Vec<float>(1.f / 256), x);
  return at::vec::cast<int32_t>(nudged) & Bits(~0xFFFF);
}

// Stores part of a product's operand. For bfloat16, it takes half the instructions of `store`, which breaks ties
// evenly.
template <typename T>
INLINE inline void store_operand(T* to, const Vec<float>& value, int64_t count) {
  if constexpr (std::is_same_v<T, at::BFloat16>) {
    using Words [[gnu::vector_size(4 * LANES)]] = uint32_t;
    using Halves [[gnu::vector_size(2 * LANES)]] = uint16_t;
    Words words;
    round_to_upper_half(value).store(&words);
    const Halves halves = __builtin_convertvector(words >> 16, Halves);
    std::memcpy(to, &halves, count * sizeof(T));
  } else {
    store(to, value, count);
  }
}

// Rounds `count` values to bfloat16. Zeros follow, up to `padded_count`.
NOINLINE FLATTEN inline void round_row(const float* from, int64_t count, at::BFloat16* to, int64_t padded_count) {
  for_vectors<float>(count, [=](int64_t i, int64_t n) INLINE { store_operand(to + i, load(from + i, n), n); });
  std::fill(to + count, to + padded_count, at::BFloat16(0, at::BFloat16::from_bits()));
}

// The left operand of products: (count, outputs, inputs) float32 `matrices` where they lie, or a copy in bfloat16.
struct Weights {
  Weights(const Tensor& matrices, int64_t count, int64_t outputs, int64_t inputs, bool in_bfloat16)
      : outputs(outputs),
        inputs(inputs),
        stride(in_bfloat16 ? at::round_up(inputs, BFLOAT16_DEPTH) : inputs),
        float32_data(dense<const float>(matrices, count * outputs * inputs)) {
    if (!in_bfloat16) {
      return;
    }
    bfloat16_copy = at::empty({count * outputs, stride}, matrices.options().dtype(at::kBFloat16));
    at::BFloat16* to = bfloat16_copy.mutable_data_ptr<at::BFloat16>();
    at::parallel_for(0, count * outputs, 1 + 16384 / inputs, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        round_row(float32_data + row * inputs, inputs, to + row * stride, stride);
      }
    });
  }

  int64_t outputs, inputs;
  int64_t stride;  // The length of a row, with its padding of zeros.
  const float* float32_data;
  Tensor bfloat16_copy;  // Undefined if products are in float32.
};

// Rounds (rows, columns) `values` to bfloat16, and pairs them as oneDNN reads them: each 32 bits hold a value of an
// even row and the one below it. The rows of `pairs` are whole vectors long, and zeros follow up to a multiple of
// BFLOAT16_DEPTH rows. `pairs` may be `values` itself, if its rows are as long.
NOINLINE FLATTEN inline void pack_bfloat16_pairs(const float* values, int64_t rows, int64_t columns, float* pairs) {
  const int64_t width = at::round_up(columns, LANES);
  for (int64_t r = 0; r < rows; r += 2) {
    for_vectors<float>(columns, [=](int64_t i, int64_t n) INLINE {
      const Bits even = round_to_upper_half(load(values + r * columns + i, n));
      Bits pair = (even >> Bits(16)) & Bits(0xFFFF);
      if (r + 1 < rows) {
        pair = pair | round_to_upper_half(load(values + (r + 1) * columns + i, n));
      }
      pair.store(pairs + r / 2 * width + i);
    });
  }
  std::fill(pairs + (rows + 1) / 2 * width, pairs + at::round_up(rows, BFLOAT16_DEPTH) / 2 * width, 0.f);
}

// One panel, and the three buffers of equal size that its thread works in.
struct Panel {
  int64_t group;   // Which of the groups of `for_panels` it belongs to.
  int64_t first;   // Its first pixel, counted through all groups.
  int64_t count;   // Its number of pixels.
  int64_t width;   // `count`, padded to whole vectors.
  float* values;   // The panel itself, (channels, width).
  float* scratch;  // Overwritten by `multiply` and `write_output`.
  float* stash;    // Left alone by the methods, for what the caller needs after a product.

  // Fills the panel from (count, channels) `rows`.
  void from_rows(const float* rows, int64_t channels) {
    if (count < width) {
      std::fill_n(values, channels * width, 0.f);
    }
    transpose(rows, channels, values, width, count, channels);
  }

  // Copies the panel to (count, channels) `rows`.
  void to_rows(float* rows, int64_t channels) const { transpose(values, width, rows, channels, channels, count); }

  // values = weights[matrix] @ values
  void multiply(const Weights& weights, int64_t matrix = 0) {
    const int64_t stride = weights.stride;
    const int64_t outputs = weights.outputs;
    const auto product = [&]<typename T>(const T* matrices, bool paired) {
      const int64_t step = MAX_DEPTH * sizeof(float) / sizeof(T);
      for (int64_t k = 0; k < stride; k += step) {
        const int64_t depth = std::min(step, stride - k);
        const T* left = matrices + matrix * outputs * stride + k;
        const T* right = reinterpret_cast<const T*>(values) + k * width;
        at::native::cpublas::brgemm(outputs, width, depth, stride, width, width, k > 0, left, right, scratch, paired);
      }
    };
    if (!weights.bfloat16_copy.defined()) {
      product(weights.float32_data, /*paired=*/false);
    } else {
      pack_bfloat16_pairs(values, weights.inputs, width, values);
      product(weights.bfloat16_copy.const_data_ptr<at::BFloat16>(), /*paired=*/true);
    }
    std::swap(values, scratch);
  }

  // Writes panel + bias + residual to this panel's rows of `out`. `bias` and `residual` may be null.
  // `residual` and `out` are (pixels, channels), for all the pixels.
  void write_output(const float* bias, const float* residual, float* out, int64_t channels) {
    to_rows(scratch, channels);
    const float* row = scratch;
    const int64_t end = (first + count) * channels;
    for (int64_t start = first * channels; start < end; start += channels) {
      for_vectors<float>(channels, [&](int64_t i, int64_t n) INLINE {
        auto value = load(row + i, n);
        if (bias) {
          value = value + load(bias + i, n);
        }
        store(out + start + i, residual ? value + load(residual + start + i, n) : value, n);
      });
      row += channels;
    }
  }
};

// Aligned room for `size` floats, which belongs to this thread and is reused from call to call.
inline float* panel_memory(size_t size) {
  static thread_local std::vector<Vec<float>> memory;
  memory.resize(std::max(memory.size(), size / LANES));
  return reinterpret_cast<float*>(memory.data());
}

// Adds to the panels in a group of `vectors` vectors of pixels until all threads get equally many.
// Below two vectors a panel slows oneDNN down, so panels get that narrow only if a thread would otherwise be idle.
inline int64_t balance_panels(int64_t per_group, int64_t groups, int64_t vectors, int64_t threads) {
  while (groups * per_group % threads != 0) {
    const int64_t min_vectors = groups * per_group < threads ? 1 : 2;
    if (min_vectors * (per_group + 1) > vectors) {
      break;
    }
    ++per_group;
  }
  return per_group;
}

// Calls body(task) for each of `count` tasks. Threads take them as they come free, since cores are seldom equally fast.
template <typename Body>
inline void share_out(int64_t count, const Body& body) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, std::min<int64_t>(count, at::get_num_threads()), 1, [&](int64_t, int64_t) FLATTEN {
    for (int64_t task = next++; task < count; task = next++) {
      body(task);
    }
    at::native::cpublas::brgemm_release();
  });
}

// Cuts each of `groups` runs of `pixels` into panels with room for `channels`, and calls body(panel) in parallel.
// With `fixed_size`, each panel but a group's last has PANEL pixels. Otherwise the size depends on the thread count.
template <typename Body>
inline void for_panels(int64_t groups, int64_t pixels, int64_t channels, const Body& body, bool fixed_size = false) {
  const int64_t threads = at::get_num_threads();
  const int64_t buffer_size = std::max(channels, BFLOAT16_DEPTH) * PANEL;
  const int64_t vectors = (fixed_size ? at::round_up(pixels, PANEL) : at::round_up(pixels, LANES)) / LANES;
  const int64_t fewest_panels = ceil_div(pixels, PANEL);
  const int64_t per_group = fixed_size ? fewest_panels : balance_panels(fewest_panels, groups, vectors, threads);
  share_out(groups * per_group, [&](int64_t index) {
    float* memory = panel_memory(3 * buffer_size);
    const int64_t group = index / per_group;
    const int64_t index_in_group = index % per_group;
    const int64_t start = index_in_group * vectors / per_group * LANES;
    const int64_t stop = std::min(pixels, (index_in_group + 1) * vectors / per_group * LANES);
    const int64_t count = stop - start;
    body(Panel{.group = group,
               .first = group * pixels + start,
               .count = count,
               .width = at::round_up(count, LANES),
               .values = memory,
               .scratch = memory + buffer_size,
               .stash = memory + 2 * buffer_size});
  });
}

// Writes or adds left @ right to `out`, for an (M, K) `left` and a (K, N) `right`. If `left` is in bfloat16, `right` is
// rounded too, and the rows of `left` must go on with finite values up to a multiple of BFLOAT16_DEPTH.
// Here a panel is a run of `right`'s columns, so nothing is transposed, and a group is a band of `left`'s rows.
inline void panel_product(const Tensor& left, const Tensor& right, bool add, const Tensor& out) {
  const int64_t M = left.size(0);
  const int64_t K = left.size(1);
  const int64_t N = right.size(1);
  const int64_t left_stride = left.stride(0);
  TORCH_CHECK(K > 0 && (K == 1 || left.stride(1) == 1));
  const bool in_bfloat16 = left.scalar_type() == at::kBFloat16;
  TORCH_CHECK(!in_bfloat16 || left_stride >= at::round_up(K, BFLOAT16_DEPTH));
  const float* right_data = dense<const float>(right, K * N);
  float* output = dense<float>(out, M * N);
  // About 8 panels for each thread, in bands of a multiple of 12 rows, and at least 48.
  const int64_t band = std::max<int64_t>(48, M * N / (PANEL * 8 * at::get_num_threads()) / 12 * 12);
  for_panels(ceil_div(M, band), N, MAX_DEPTH, [&](Panel panel) {
    const int64_t top = panel.group * band;
    const int64_t first_column = panel.first - panel.group * N;
    for (int64_t k = 0; k < K; k += MAX_DEPTH) {
      const int64_t depth = std::min(MAX_DEPTH, K - k);
      copy_rows(right_data + k * N + first_column, N, panel.values, PANEL, depth, panel.count);
      const auto product = [&]<typename T>(const T* rows, int64_t inner_size) {
        at::native::cpublas::brgemm(std::min(band, M - top), panel.count, inner_size, left_stride, PANEL, N,
                                    add || k > 0, rows + top * left_stride + k, reinterpret_cast<T*>(panel.values),
                                    output + top * N + first_column, in_bfloat16);
      };
      if (in_bfloat16) {
        pack_bfloat16_pairs(panel.values, depth, PANEL, panel.values);
        product(left.const_data_ptr<at::BFloat16>(), at::round_up(depth, BFLOAT16_DEPTH));
      } else {
        product(left.const_data_ptr<float>(), depth);
      }
    }
  });
}

// Rounds (G, K, N) `matrices` to bfloat16: (G, padded K / 2, padded N) pairs, as `pack_bfloat16_pairs` makes them.
inline Tensor bfloat16_pairs(const Tensor& matrices) {
  const int64_t K = matrices.size(1);
  const int64_t N = matrices.size(2);
  const int64_t bands = ceil_div(K, BFLOAT16_DEPTH);
  const int64_t width = at::round_up(N, LANES);
  const Tensor pairs = empty_map({matrices.size(0), bands * BFLOAT16_DEPTH / 2, width});
  const float* from = matrices.const_data_ptr<float>();
  float* to = dense<float>(pairs, pairs.numel());
  at::parallel_for(0, matrices.size(0) * bands, 4, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t top = band % bands * BFLOAT16_DEPTH;
      pack_bfloat16_pairs(from + band / bands * matrices.stride(0) + top * N, std::min(BFLOAT16_DEPTH, K - top), N,
                          to + band * BFLOAT16_DEPTH / 2 * width);
    }
  });
  return pairs;
}

// Writes or adds left^T @ right to `out`, (G, M, N), for a (G, K, M) `left` and a (G, K, N) `right`.
// Here a panel's buffer holds a run of the rows of left^T, and a group is one of the G products.
inline void transposed_product(const Tensor& left, const Tensor& right, bool add, bool in_bfloat16, const Tensor& out) {
  const int64_t G = left.size(0);
  const int64_t K = left.size(1);
  const int64_t M = left.size(2);
  const int64_t N = right.size(2);
  TORCH_CHECK(K > 0 && right.size(0) == G && right.size(1) == K && left[0].is_contiguous() && right[0].is_contiguous());
  const Tensor operand = in_bfloat16 ? bfloat16_pairs(right) : right;
  const float* left_data = left.const_data_ptr<float>();
  const float* right_data = operand.const_data_ptr<float>();
  float* output = dense<float>(out, G * M * N);
  constexpr int64_t STEP = 256;
  constexpr int64_t STRIDE = STEP + LANES;  // The gap keeps the rows from falling into the same cache sets.
  for_panels(G, M, STRIDE, [&](Panel panel) {
    const int64_t first_column = panel.first - panel.group * M;
    const float* matrix = right_data + panel.group * operand.stride(0);
    for (int64_t k = 0; k < K; k += STEP) {
      const int64_t depth = std::min(STEP, K - k);
      const float* left_block = left_data + panel.group * left.stride(0) + k * M + first_column;
      transpose(left_block, M, panel.values, STRIDE, depth, panel.count);
      const auto product = [&]<typename T>(const T* rows, const float* block, int64_t inner_size) {
        at::native::cpublas::brgemm(panel.count, N, inner_size, STRIDE, operand.size(2), N, add || k > 0, rows,
                                    reinterpret_cast<const T*>(block), output + panel.first * N, in_bfloat16);
      };
      if (!in_bfloat16) {
        product(panel.values, matrix + k * N, depth);
        continue;
      }
      const int64_t padded_depth = at::round_up(depth, BFLOAT16_DEPTH);
      auto* rounded = reinterpret_cast<at::BFloat16*>(panel.scratch);
      for (int64_t r = 0; r < panel.count; ++r) {
        round_row(panel.values + r * STRIDE, depth, rounded + r * STRIDE, padded_depth);
      }
      product(rounded, matrix + k / 2 * operand.size(2), padded_depth);
    }
  });
}

}  // namespace mmcyclemlp
