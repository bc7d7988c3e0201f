// Kernels that read a channels-last (N, H, W, C) map at per-channel offsets, with zeros outside it.
//
// A "tap" is one shifted input: a channel of the map, read at an offset (dy, dx) from the current pixel.
// A table of taps is (4, taps), in int32. Its rows are `target`, `source`, `dy` and `dx`, and at output pixel (y, x):
//
//   out[target] = the sum of map[stride * y + dy, stride * x + dx, source] over the taps with that target.
//
// The table starts with one tap for each target, in order. Any further taps follow those.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// Reads a map at a table of taps, which gives a row of `target_count` values for each output pixel.
template <typename T>
class TapReader {
 public:
  TapReader(const Tensor& map, const Tensor& table, int64_t target_count, int64_t stride, int64_t out_height,
            int64_t out_width)
      : input(dense<const T>(map, map.numel())),
        H(map.size(1)),
        W(map.size(2)),
        C(map.size(3)),
        target_count(target_count),
        tap_count(table.size(1)),
        stride(stride),
        out_height(out_height),
        out_width(out_width),
        table_data(dense<const int32_t>(table, 4 * tap_count)),
        distances(tap_count) {
    TORCH_CHECK(tap_count >= target_count && stride > 0 && (out_height - 1) * stride < H &&
                (out_width - 1) * stride < W);
    const int32_t* target = table_row(TARGET);
    const int32_t* source = table_row(SOURCE);
    const int32_t* dy = table_row(DY);
    const int32_t* dx = table_row(DX);
    for (int64_t k = 0; k < tap_count; ++k) {
      TORCH_CHECK(0 <= source[k] && source[k] < C && 0 <= target[k] && target[k] < target_count);
      const int64_t abs_dy = std::abs(int64_t{dy[k]});
      const int64_t abs_dx = std::abs(int64_t{dx[k]});
      reach_y = std::max(reach_y, abs_dy);
      reach_x = std::max(reach_x, abs_dx);
      if (abs_dy >= H || abs_dx >= W) {
        continue;  // This tap is off the map for every pixel.
      }
      TORCH_CHECK((abs_dy * W + abs_dx + 1) * C <= INT32_MAX, "mmcyclemlp: an offset spans more than 2^31 values");
      distances[k] = (dy[k] * W + dx[k]) * C + source[k];
    }
  }

  // Writes `pixels` rows, for the output pixels from `first` on. Pixels are numbered through the whole batch.
  void read(int64_t first, int64_t pixels, T* to) const {
    const int32_t* distance = distances.data();
    const int32_t* dy = table_row(DY);
    const int32_t* dx = table_row(DX);
    const uint32_t height = H;
    const uint32_t width = W;
    for (int64_t pixel = first; pixel < first + pixels; ++pixel) {
      const int64_t out_row = pixel / out_width;
      const int64_t y = out_row % out_height * stride;
      const int64_t x = pixel % out_width * stride;
      const int64_t image = out_row / out_height;
      const T* __restrict from = input + ((image * H + y) * W + x) * C;
      if (y >= reach_y && y + reach_y < H && x >= reach_x && x + reach_x < W) {  // Every tap is on the map.
        fill_row(to, [=](int64_t k) INLINE { return from[distance[k]]; });
      } else {
        fill_row(to, [=](int64_t k) INLINE {
          // Masks, not branches, keep the loop vectorised on small maps, which are mostly border. A tap off the map
          // reads from[0] and clears its bits. Negative coordinates wrap around, so one comparison checks both ends.
          const int32_t on_map_mask = -((uint32_t(y) + dy[k] < height) & (uint32_t(x) + dx[k] < width));
          const Bits bits = c10::bit_cast<Bits>(from[distance[k] & on_map_mask]);
          return c10::bit_cast<T>(Bits(bits & on_map_mask));
        });
      }
      to += target_count;
    }
  }

 private:
  // The integer that is as wide as T.
  using Bits = std::conditional_t<sizeof(T) == 8, int64_t, std::conditional_t<sizeof(T) == 4, int32_t, int16_t>>;
  enum TableRow { TARGET, SOURCE, DY, DX };

  INLINE const int32_t* table_row(TableRow row) const { return table_data + row * tap_count; }

  template <typename ReadTap>
  INLINE void fill_row(T* __restrict to, const ReadTap& read_tap) const {
    // Local copies, which the compiler knows that the stores leave unchanged.
    const int64_t first_taps = target_count;
    const int64_t all_taps = tap_count;
    const int32_t* target = table_row(TARGET);
#pragma omp simd simdlen(8)
    for (int64_t k = 0; k < first_taps; ++k) {
      to[k] = read_tap(k);
    }
    for (int64_t k = first_taps; k < all_taps; ++k) {
      to[target[k]] += read_tap(k);
    }
  }

  const T* input;
  int64_t H, W, C;
  int64_t target_count, tap_count;
  int64_t stride, out_height, out_width;
  int64_t reach_y = 0;  // The largest |dy|.
  int64_t reach_x = 0;  // The largest |dx|.
  const int32_t* table_data;
  std::vector<int32_t> distances;  // How far each tap lies, in memory, from the current pixel's first channel.
};

// Fills `out`, (pixels, targets), with what `table` reads from output pixel `start` on.
// `size` is the height and the width of the output map.
inline void gather(const Tensor& x, const Tensor& table, int64_t stride, at::IntArrayRef size, int64_t start,
                   const Tensor& out) {
  const int64_t pixels = out.size(0);
  const int64_t targets = out.size(1);
  if (out.numel() == 0) {
    return;
  }
  TORCH_CHECK(size.size() == 2 && start >= 0 && start + pixels <= x.size(0) * size[0] * size[1]);
  DISPATCH_FLOATS(x, "gather", [&] {
    const TapReader<scalar_t> reader(x, table, targets, stride, size[0], size[1]);
    auto* output = dense<scalar_t>(out, out.numel());
    at::parallel_for(0, pixels, 1 + 4096 / targets, [&](int64_t begin, int64_t end) {
      reader.read(start + begin, end - begin, output + begin * targets);
    });
  });
}

// The sums of shifted maps, row by row, without shifting them. `offsets` is (B, C, 2): a (dy, dx) for each branch and
// channel. `out` is (N, H, B, C), and out[n, y, b, c] is what row y adds to the sum of channel c once that is shifted
// by offsets[b, c]: the row's total, less the pixels that fall off the map.
inline void shifted_row_sums(const Tensor& x, const Tensor& offsets, const Tensor& out) {
  const int64_t N = x.size(0);
  const int64_t H = x.size(1);
  const int64_t W = x.size(2);
  const int64_t C = x.size(3);
  const int64_t B = offsets.size(0);
  const int64_t* offset_data = dense<const int64_t>(offsets, B * C * 2);
  DISPATCH_FLOATS(x, "shifted_row_sums", [&] {
    const auto* input = dense<const scalar_t>(x, x.numel());
    auto* output = dense<Wide<scalar_t>>(out, N * H * B * C);
    at::parallel_for(0, N * H, 1, [=](int64_t begin, int64_t end) {
      std::vector<Wide<scalar_t>> total(C);
      for (int64_t row = begin; row < end; ++row) {
        const scalar_t* from = input + row * W * C;
        std::fill(total.begin(), total.end(), 0);
        for (int64_t column = 0; column < W; ++column) {
          for_vectors<scalar_t>(C, [&](int64_t i, int64_t n) INLINE {
            const auto value = load(from + column * C + i, n);
            accumulate(&total[i], value, n);
          });
        }
        const int64_t y = row % H;
        for (int64_t b = 0; b < B; ++b) {
          for (int64_t c = 0; c < C; ++c) {
            const int64_t tap = b * C + c;
            const int64_t dy = offset_data[2 * tap];
            const int64_t dx = offset_data[2 * tap + 1];
            Wide<scalar_t> sum = 0;
            if (dy <= y && dy > y - H && dx < W && dx > -W) {  // Part of the row stays on the map.
              sum = total[c];
              for (int64_t lost = 0; lost < std::abs(dx); ++lost) {
                const int64_t column = dx > 0 ? lost : W - 1 - lost;
                sum -= from[column * C + c];
              }
            }
            output[row * B * C + tap] = sum;
          }
        }
      }
    });
  });
}

}  // namespace mmcyclemlp
