// The steps of Winograd's F(4x4, 3x3) convolution, on channels-last maps. A 4x4 tile of the
// output takes 36 products for each pair of channels instead of 144.
// Filters are transformed as a batch of 3x3 maps, each a single tile.
#pragma once

#include "panels.h"

namespace mmcyclemlp {

using F = Vec<float>;

// One-dimensional transforms for the points 0, 1, -1, 2, -2 and infinity. `s` is the stride of both arrays.
struct InputTransform {
  static constexpr int from = 6, to = 6, margin = 1;
  INLINE static void apply(const F* d, F* out, int s) {
    const F a = d[4 * s] - F(4) * d[2 * s], b = d[3 * s] - F(4) * d[s];
    const F c = d[4 * s] - d[2 * s], e = F(2) * (d[3 * s] - d[s]);
    out[0] = F(4) * (d[0] - d[2 * s]) + c;
    out[s] = a + b, out[2 * s] = a - b, out[3 * s] = c + e, out[4 * s] = c - e;
    out[5 * s] = d[5 * s] - d[3 * s] - F(2) * e;
  }
};

struct OutputTransform {
  static constexpr int from = 6, to = 4;
  INLINE static void apply(const F* m, F* out, int s) {
    const F a = m[s] + m[2 * s], b = m[s] - m[2 * s], c = m[3 * s] + m[4 * s], e = m[3 * s] - m[4 * s];
    out[0] = m[0] + a + c, out[s] = b + F(2) * e, out[2 * s] = a + F(4) * c, out[3 * s] = b + F(8) * e + m[5 * s];
  }
};

struct OutputAdjoint {
  static constexpr int from = 4, to = 6, margin = 0;
  INLINE static void apply(const F* g, F* out, int s) {
    const F a = g[0] + g[2 * s], b = g[s] + g[3 * s], c = g[0] + F(4) * g[2 * s], e = F(2) * g[s] + F(8) * g[3 * s];
    out[0] = g[0], out[s] = a + b, out[2 * s] = a - b, out[3 * s] = c + e, out[4 * s] = c - e, out[5 * s] = g[3 * s];
  }
};

struct FilterTransform {
  static constexpr int from = 3, to = 6, margin = 0;
  INLINE static void apply(const F* w, F* out, int s) {
    const F a = (w[0] + w[2 * s]) * F(-1.f / 6), b = w[s] * F(1.f / 6);
    const F c = w[0] * F(1.f / 24) + w[2 * s] * F(1.f / 6), e = w[s] * F(1.f / 12);
    out[0] = w[0] * F(0.25f), out[s] = a - b, out[2 * s] = a + b, out[3 * s] = c + e, out[4 * s] = c - e, out[5 * s] = w[2 * s];
  }
};

struct FilterAdjoint {
  static constexpr int from = 6, to = 3;
  INLINE static void apply(const F* g, F* out, int s) {
    const F a = (g[s] + g[2 * s]) * F(1.f / 6), c = g[3 * s] + g[4 * s];
    out[0] = g[0] * F(0.25f) - a + c * F(1.f / 24);
    out[s] = (g[2 * s] - g[s]) * F(1.f / 6) + (g[3 * s] - g[4 * s]) * F(1.f / 12);
    out[2 * s] = c * F(1.f / 6) - a + g[5 * s];
  }
};

// Applies a transform down the columns and along the rows of a 6x6 array, in place.
template <typename Transform>
INLINE inline void transform_tile(F* tile) {
  F half[36];
  for (int j = 0; j < Transform::from; ++j) Transform::apply(tile + j, half + j, 6);
  for (int i = 0; i < Transform::to; ++i) Transform::apply(half + 6 * i, tile + 6 * i, 1);
}

// Calls body(values, window, i, n) for each vector of channels of each tile from `start` on. `values` points
// into the first of the (36, tiles, C) planes, and `window` to the 6x6 pixels around the tile, null off the map.
template <typename Body>
inline void for_tiles(const Tensor& map, int64_t start, const Tensor& planes, const Body& body) {
  const int64_t H = map.size(1), W = map.size(2), C = map.size(3), down = (H + 3) / 4, across = (W + 3) / 4;
  TORCH_CHECK(planes.size(0) == 36 && planes.size(2) == C && planes.stride(1) == C && planes.stride(2) == 1);
  TORCH_CHECK(start >= 0 && start + planes.size(1) <= map.size(0) * down * across);
  float *pixels = const_cast<float*>(dense<const float>(map, map.numel())), *first = planes.data_ptr<float>();
  at::parallel_for(0, planes.size(1), 1, [&](int64_t begin, int64_t end) __attribute__((flatten)) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t tile = start + row, top = tile / across % down * 4, left = tile % across * 4;
      float *image = pixels + tile / (down * across) * H * W * C, *window[36];
      for (int k = 0; k < 36; ++k) {
        const int64_t y = top + k / 6 - 1, x = left + k % 6 - 1;
        window[k] = 0 <= y && y < H && 0 <= x && x < W ? image + (y * W + x) * C : nullptr;
      }
      for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE { body(first + row * C + i, window, i, n); });
    }
  });
}

template <typename Transform>
inline void to_planes(const Tensor& map, int64_t start, const Tensor& planes) {
  for_tiles(map, start, planes, [stride = planes.stride(0)](float* to, float** window, int64_t i, int64_t n) INLINE {
    F tile[36];
    for (int y = 0; y < Transform::from; ++y)
      for (int x = 0; x < Transform::from; ++x) {
        const float* pixel = window[6 * y + x + 7 * (1 - Transform::margin)];
        tile[6 * y + x] = pixel ? load(pixel + i, n) : F(0);
      }
    transform_tile<Transform>(tile);
    for (int k = 0; k < 36; ++k) store(to + k * stride, tile[k], n);
  });
}

template <typename Transform>
inline void from_planes(const Tensor& planes, const MaybeTensor& bias, int64_t start, const Tensor& map) {
  const float* shift = dense_or_null(bias, map.size(3));
  if (start == 0) prefer_huge_pages(map);
  for_tiles(map, start, planes, [=, stride = planes.stride(0)](float* from, float** window, int64_t i, int64_t n) INLINE {
    F tile[36];
    for (int k = 0; k < 36; ++k) tile[k] = load(from + k * stride, n);
    transform_tile<Transform>(tile);
    const F offset = shift ? load(shift + i, n) : F(0);
    for (int y = 0; y < Transform::to; ++y)
      for (int x = 0; x < Transform::to; ++x)
        if (float* pixel = window[6 * y + x + 7]) store(pixel + i, tile[6 * y + x] + offset, n);
  });
}

// Multiplies each (tiles, C) plane by its filters, which come as a (C, PANEL) block for each PANEL outputs.
inline void plane_products(const Tensor& planes, const Tensor& filters, const Tensor& out) {
  const int64_t tiles = planes.size(1), C = planes.size(2), O = out.size(2), blocks = ceil_div(O, PANEL);
  for (const Tensor& tensor : {planes, filters, out}) TORCH_CHECK(tensor.size(0) == 36 && tensor[0].is_contiguous());
  TORCH_CHECK(out.size(1) == tiles && filters.numel() == 36 * blocks * C * PANEL);
  const float *left = planes.const_data_ptr<float>(), *right = filters.const_data_ptr<float>();
  float* output = out.mutable_data_ptr<float>();
  at::parallel_for(0, 36 * blocks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t k = task / blocks, first = task % blocks * PANEL;
      at::native::cpublas::brgemm(tiles, std::min(PANEL, O - first), C, C, PANEL, O, false, left + k * planes.stride(0),
                                  right + k * filters.stride(0) + first * C, output + k * out.stride(0) + first, false);
    }
  });
}

}  // namespace mmcyclemlp
