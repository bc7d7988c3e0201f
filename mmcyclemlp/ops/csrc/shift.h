// Kernels that read a channels-last (N, H, W, C) map at per-channel offsets, with zeros outside it.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// Reads a map at a table of taps, whose rows are (target, source, dy, dx). For each output pixel (y, x):
//   out[target] = the sum of map[stride * y + dy, stride * x + dx, source] over that target's taps.
// Tap k has target k for each of the `columns` targets; any further taps follow those.
template <typename T>
class Taps {
 public:
  Taps(const Tensor& map, const Tensor& table, int64_t columns, int64_t stride, int64_t out_height, int64_t out_width)
      : input(dense<const T>(map, map.numel())), H(map.size(1)), W(map.size(2)), C(map.size(3)), columns(columns),
        count(table.size(1)), stride(stride), out_height(out_height), out_width(out_width),
        target(dense<const int32_t>(table, 4 * count)), distances(count) {
    TORCH_CHECK(count >= columns && stride > 0 && (out_height - 1) * stride < H && (out_width - 1) * stride < W);
    const int32_t *source = target + count, *dy = source + count, *dx = dy + count;
    for (int64_t k = 0; k < count; ++k) {
      TORCH_CHECK(0 <= source[k] && source[k] < C && 0 <= target[k] && target[k] < columns);
      const int64_t far_y = std::abs(int64_t{dy[k]}), far_x = std::abs(int64_t{dx[k]});
      reach_y = std::max(reach_y, far_y);
      reach_x = std::max(reach_x, far_x);
      if (far_y >= H || far_x >= W) continue;
      TORCH_CHECK((far_y * W + far_x + 1) * C <= INT32_MAX, "mmcyclemlp: an offset spans more than 2^31 values");
      distances[k] = (dy[k] * W + dx[k]) * C + source[k];
    }
  }

  // Writes `pixels` rows, for the output pixels from `first` on.
  void read(int64_t first, int64_t pixels, T* to) const {
    const int32_t *distance = distances.data(), *dy = target + 2 * count, *dx = dy + count;
    const uint32_t height = H, width = W;
    for (int64_t pixel = first; pixel < first + pixels; ++pixel, to += columns) {
      const int64_t line = pixel / out_width, y = line % out_height * stride, x = pixel % out_width * stride;
      const T* __restrict from = input + ((line / out_height * H + y) * W + x) * C;
      if (y >= reach_y && y + reach_y < H && x >= reach_x && x + reach_x < W) {
        fill(to, [=](int64_t k) INLINE { return from[distance[k]]; });
      } else {
        fill(to, [=](int64_t k) INLINE {
          // Masks, not branches, keep the loop vectorised on small maps, which are mostly border.
          using Bits = std::conditional_t<sizeof(T) == 8, int64_t, std::conditional_t<sizeof(T) == 4, int32_t, int16_t>>;
          const int32_t inside = -((uint32_t(y) + dy[k] < height) & (uint32_t(x) + dx[k] < width));
          return c10::bit_cast<T>(Bits(c10::bit_cast<Bits>(from[distance[k] & inside]) & inside));
        });
      }
    }
  }

 private:
  template <typename Read>
  INLINE void fill(T* __restrict to, const Read& value) const {
    const int64_t first_taps = columns, all_taps = count;
    const int32_t* targets = target;
#pragma omp simd simdlen(8)
    for (int64_t k = 0; k < first_taps; ++k) to[k] = value(k);
    for (int64_t k = first_taps; k < all_taps; ++k) to[targets[k]] += value(k);
  }

  const T* input;
  int64_t H, W, C, columns, count, stride, out_height, out_width, reach_y = 0, reach_x = 0;
  const int32_t* target;
  std::vector<int32_t> distances;
};

// Fills `out` with the rows that `table` reads, from output pixel `start` on, for an output map of this `size`.
inline void gather(const Tensor& x, const Tensor& table, int64_t stride, at::IntArrayRef size, int64_t start, const Tensor& out) {
  const int64_t rows = out.size(0), columns = out.size(1);
  if (out.numel() == 0) return;
  TORCH_CHECK(size.size() == 2 && start >= 0 && start + rows <= x.size(0) * size[0] * size[1]);
  DISPATCH_FLOATS(x, "gather", [&] {
    const Taps<scalar_t> taps(x, table, columns, stride, size[0], size[1]);
    auto* output = dense<scalar_t>(out, out.numel());
    at::parallel_for(0, rows, 1 + 4096 / columns,
                     [&](int64_t begin, int64_t end) { taps.read(start + begin, end - begin, output + begin * columns); });
  });
}

// out[n, y, b, c] is what row y adds to the sum of channel c once it is shifted by offsets[b, c]:
// the row's total, less the pixels that fall off the map.
inline void shifted_row_sums(const Tensor& x, const Tensor& offsets, const Tensor& out) {
  const int64_t N = x.size(0), H = x.size(1), W = x.size(2), C = x.size(3), B = offsets.size(0);
  const int64_t* offset = dense<const int64_t>(offsets, B * C * 2);
  DISPATCH_FLOATS(x, "shifted_row_sums", [&] {
    const auto* input = dense<const scalar_t>(x, x.numel());
    auto* output = dense<Wide<scalar_t>>(out, N * H * B * C);
    at::parallel_for(0, N * H, 1, [=](int64_t begin, int64_t end) {
      std::vector<Wide<scalar_t>> total(C);
      for (int64_t row = begin; row < end; ++row) {
        const scalar_t* from = input + row * W * C;
        std::fill(total.begin(), total.end(), 0);
        for (int64_t col = 0; col < W; ++col)
          for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE { accumulate(&total[i], load(from + col * C + i, n), n); });
        const int64_t y = row % H;
        for (int64_t b = 0, k = 0; b < B; ++b)
          for (int64_t c = 0; c < C; ++c, ++k) {
            const int64_t dy = offset[2 * k], dx = offset[2 * k + 1];
            Wide<scalar_t> sum = 0;
            if (dy <= y && dy > y - H && dx < W && dx > -W) {
              sum = total[c];
              for (int64_t lost = 0; lost < std::abs(dx); ++lost) sum -= from[(dx > 0 ? lost : W - 1 - lost) * C + c];
            }
            output[row * B * C + k] = sum;
          }
      }
    });
  });
}

}  // namespace mmcyclemlp
