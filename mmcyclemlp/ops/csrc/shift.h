// Kernels that read a channels-last (N, H, W, C) map at per-channel offsets, with zeros outside it.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

template <typename T, typename Read>
INLINE inline void fill_row(T* __restrict to, int64_t columns, const int32_t* target, int64_t count, const Read& read) {
#pragma omp simd
  for (int64_t k = 0; k < columns; ++k) to[k] = read(k);
  for (int64_t k = columns; k < count; ++k) to[target[k]] += read(k);
}

// `taps` has the rows (target, source, dy, dx). For the pixels from `start` on:
//   out[pixel, target] = the sum of x[pixel + (dy, dx), source] over that target's taps.
// Tap k has target k for every column of `out`; any further taps follow those.
inline void gather(const Tensor& x, const Tensor& taps, int64_t start, const Tensor& out) {
  const int64_t H = x.size(1), W = x.size(2), C = x.size(3);
  const int64_t rows = out.size(0), columns = out.size(1), count = taps.size(1);
  if (out.numel() == 0) return;
  TORCH_CHECK(count >= columns && start >= 0 && (start + rows) * C <= x.numel());
  const int32_t *target = dense<const int32_t>(taps, 4 * count), *source = target + count;
  const int32_t *dy = source + count, *dx = dy + count;

  std::vector<int32_t> distances(count);
  int64_t reach_y = 0, reach_x = 0;
  for (int64_t k = 0; k < count; ++k) {
    TORCH_CHECK(0 <= source[k] && source[k] < C && 0 <= target[k] && target[k] < columns);
    const int64_t far_y = std::abs(int64_t{dy[k]}), far_x = std::abs(int64_t{dx[k]});
    reach_y = std::max(reach_y, far_y);
    reach_x = std::max(reach_x, far_x);
    if (far_y >= H || far_x >= W) continue;
    TORCH_CHECK((far_y * W + far_x + 1) * C <= INT32_MAX, "mmcyclemlp: an offset spans more than 2^31 values");
    distances[k] = (dy[k] * W + dx[k]) * C + source[k];
  }

  DISPATCH_FLOATS(x, "gather", [&] {
    const auto* input = dense<const scalar_t>(x, x.numel());
    auto* output = dense<scalar_t>(out, out.numel());
    at::parallel_for(0, rows, 1 + 4096 / count, [=, distance = distances.data()](int64_t begin, int64_t end) {
      int64_t y = (start + begin) / W % H, col = (start + begin) % W;
      for (int64_t row = begin; row < end; ++row) {
        const scalar_t* __restrict from = input + (start + row) * C;
        scalar_t* __restrict to = output + row * columns;
        if (y >= reach_y && y + reach_y < H && col >= reach_x && col + reach_x < W) {
          fill_row(to, columns, target, count, [&](int64_t k) INLINE { return from[distance[k]]; });
        } else {
          fill_row(to, columns, target, count, [&](int64_t k) INLINE {
            // Masks, not branches, keep the loop vectorised on small maps, which are mostly border.
            using Bits = std::conditional_t<sizeof(scalar_t) == 8, int64_t,
                                            std::conditional_t<sizeof(scalar_t) == 4, int32_t, int16_t>>;
            const int32_t inside = -((uint32_t(y) + dy[k] < uint32_t(H)) & (uint32_t(col) + dx[k] < uint32_t(W)));
            return c10::bit_cast<scalar_t>(Bits(c10::bit_cast<Bits>(from[distance[k] & inside]) & inside));
          });
        }
        if (++col == W) col = 0, y = y + 1 == H ? 0 : y + 1;
      }
    });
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
