// The steps of Winograd's F(4x4, 3x3) convolution, in float32. A 4x4 tile of the output takes 36 products for each pair
// of channels instead of 144.
//
// The 6x6 window of the input around each tile, and each filter, is transformed into 36 values. Those are multiplied
// one by one, and the products are transformed back into the tile. The gradient of the filters uses the adjoints.
//
//   map     (N, H, W, C). Tiles are numbered row by row, through the whole batch.
//   planes  (36, tiles, C): a matrix for each of the 36 values, for a run of tiles from `start` on
//
// Filters are transformed as a batch of 3x3 maps, each a single tile.
#pragma once

#include "../panels.h"

namespace mmcyclemlp {

using Floats = Vec<float>;

constexpr int TILE = 4;
constexpr int WINDOW = TILE + 2;
constexpr int PLANES = WINDOW * WINDOW;

// One-dimensional transforms, for the points 0, 1, -1, 2, -2 and infinity. Each takes `inputs` values to `outputs`
// values, and `s` is the stride of both arrays. `margin` is how far outside the tile a transform starts to read the
// map. Opposite points share their terms: even + odd is for the point 1 or 2, and even - odd for -1 or -2.
struct InputTransform {
  static constexpr int inputs = 6;
  static constexpr int outputs = 6;
  static constexpr int margin = 1;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats even1 = in[4 * s] - Floats(4) * in[2 * s];
    const Floats odd1 = in[3 * s] - Floats(4) * in[s];
    const Floats even2 = in[4 * s] - in[2 * s];
    const Floats odd2 = Floats(2) * (in[3 * s] - in[s]);
    out[0] = Floats(4) * (in[0] - in[2 * s]) + even2;
    out[s] = even1 + odd1;
    out[2 * s] = even1 - odd1;
    out[3 * s] = even2 + odd2;
    out[4 * s] = even2 - odd2;
    out[5 * s] = in[5 * s] - in[3 * s] - Floats(2) * odd2;
  }
};

struct OutputTransform {
  static constexpr int inputs = 6;
  static constexpr int outputs = 4;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats sum1 = in[s] + in[2 * s];
    const Floats difference1 = in[s] - in[2 * s];
    const Floats sum2 = in[3 * s] + in[4 * s];
    const Floats difference2 = in[3 * s] - in[4 * s];
    out[0] = in[0] + sum1 + sum2;
    out[s] = difference1 + Floats(2) * difference2;
    out[2 * s] = sum1 + Floats(4) * sum2;
    out[3 * s] = difference1 + Floats(8) * difference2 + in[5 * s];
  }
};

struct OutputAdjoint {
  static constexpr int inputs = 4;
  static constexpr int outputs = 6;
  static constexpr int margin = 0;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats even1 = in[0] + in[2 * s];
    const Floats odd1 = in[s] + in[3 * s];
    const Floats even2 = in[0] + Floats(4) * in[2 * s];
    const Floats odd2 = Floats(2) * in[s] + Floats(8) * in[3 * s];
    out[0] = in[0];
    out[s] = even1 + odd1;
    out[2 * s] = even1 - odd1;
    out[3 * s] = even2 + odd2;
    out[4 * s] = even2 - odd2;
    out[5 * s] = in[3 * s];
  }
};

struct FilterTransform {
  static constexpr int inputs = 3;
  static constexpr int outputs = 6;
  static constexpr int margin = 0;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats even1 = (in[0] + in[2 * s]) * Floats(-1.f / 6);
    const Floats minus_odd1 = in[s] * Floats(1.f / 6);
    const Floats even2 = in[0] * Floats(1.f / 24) + in[2 * s] * Floats(1.f / 6);
    const Floats odd2 = in[s] * Floats(1.f / 12);
    out[0] = in[0] * Floats(0.25f);
    out[s] = even1 - minus_odd1;
    out[2 * s] = even1 + minus_odd1;
    out[3 * s] = even2 + odd2;
    out[4 * s] = even2 - odd2;
    out[5 * s] = in[2 * s];
  }
};

struct FilterAdjoint {
  static constexpr int inputs = 6;
  static constexpr int outputs = 3;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats scaled_sum1 = (in[s] + in[2 * s]) * Floats(1.f / 6);
    const Floats sum2 = in[3 * s] + in[4 * s];
    out[0] = in[0] * Floats(0.25f) - scaled_sum1 + sum2 * Floats(1.f / 24);
    out[s] = (in[2 * s] - in[s]) * Floats(1.f / 6) + (in[3 * s] - in[4 * s]) * Floats(1.f / 12);
    out[2 * s] = sum2 * Floats(1.f / 6) - scaled_sum1 + in[5 * s];
  }
};

// Applies a transform down the columns and along the rows of a 6x6 array, in place.
template <typename Transform>
INLINE inline void transform_tile(Floats* tile) {
  Floats halfway[PLANES];
  for (int x = 0; x < Transform::inputs; ++x) {
    Transform::apply(tile + x, halfway + x, WINDOW);
  }
  for (int y = 0; y < Transform::outputs; ++y) {
    Transform::apply(halfway + WINDOW * y, tile + WINDOW * y, 1);
  }
}

// Where pixel (y, x) of a tile is in its window, which starts one pixel above it and one to its left.
INLINE constexpr int window_index(int y, int x) { return WINDOW * (y + 1) + x + 1; }

// Calls body(values, window, i, n) for each vector of channels of each tile from `start` on. `values` points to that
// vector in the first plane. `window` has a pointer to each of the 6x6 pixels around the tile, or null off the map.
template <typename Body>
inline void for_tiles(const Tensor& map, int64_t start, const Tensor& planes, const Body& body) {
  const int64_t H = map.size(1);
  const int64_t W = map.size(2);
  const int64_t C = map.size(3);
  const int64_t tiles_down = (H + TILE - 1) / TILE;
  const int64_t tiles_across = (W + TILE - 1) / TILE;
  TORCH_CHECK(planes.size(0) == PLANES && planes.size(2) == C && planes.stride(1) == C && planes.stride(2) == 1);
  TORCH_CHECK(start >= 0 && start + planes.size(1) <= map.size(0) * tiles_down * tiles_across);
  float* map_data = const_cast<float*>(dense<const float>(map, map.numel()));
  float* first_plane = planes.data_ptr<float>();
  at::parallel_for(0, planes.size(1), 1, [&](int64_t begin, int64_t end) FLATTEN {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t tile = start + row;
      const int64_t top = tile / tiles_across % tiles_down * TILE;
      const int64_t left = tile % tiles_across * TILE;
      float* image = map_data + tile / (tiles_down * tiles_across) * H * W * C;
      float* window[PLANES];
      for (int k = 0; k < PLANES; ++k) {
        const int64_t y = top + k / WINDOW - 1;
        const int64_t x = left + k % WINDOW - 1;
        const bool on_map = 0 <= y && y < H && 0 <= x && x < W;
        window[k] = on_map ? image + (y * W + x) * C : nullptr;
      }
      for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE { body(first_plane + row * C + i, window, i, n); });
    }
  });
}

// Transforms tiles of the map into `planes`.
template <typename Transform>
inline void to_planes(const Tensor& map, int64_t start, const Tensor& planes) {
  const int64_t plane_stride = planes.stride(0);
  for_tiles(map, start, planes, [=](float* to, float** window, int64_t i, int64_t n) INLINE {
    Floats tile[PLANES];
    for (int y = 0; y < Transform::inputs; ++y) {
      for (int x = 0; x < Transform::inputs; ++x) {
        const float* pixel = window[window_index(y - Transform::margin, x - Transform::margin)];
        tile[WINDOW * y + x] = pixel ? load(pixel + i, n) : Floats(0);
      }
    }
    transform_tile<Transform>(tile);
    for (int k = 0; k < PLANES; ++k) {
      store(to + k * plane_stride, tile[k], n);
    }
  });
}

// Transforms `planes` into tiles of the map, and adds the (C) `bias`, if there is one.
template <typename Transform>
inline void from_planes(const Tensor& planes, const MaybeTensor& bias, int64_t start, const Tensor& map) {
  const float* bias_data = dense_or_null(bias, map.size(3));
  if (start == 0) {
    prefer_huge_pages(map);
  }
  const int64_t plane_stride = planes.stride(0);
  for_tiles(map, start, planes, [=](float* from, float** window, int64_t i, int64_t n) INLINE {
    Floats tile[PLANES];
    for (int k = 0; k < PLANES; ++k) {
      tile[k] = load(from + k * plane_stride, n);
    }
    transform_tile<Transform>(tile);
    const Floats bias_vector = bias_data ? load(bias_data + i, n) : Floats(0);
    for (int y = 0; y < Transform::outputs; ++y) {
      for (int x = 0; x < Transform::outputs; ++x) {
        float* pixel = window[window_index(y, x)];
        if (pixel) {
          store(pixel + i, tile[WINDOW * y + x] + bias_vector, n);
        }
      }
    }
  });
}

// Multiplies each (tiles, C) plane by its filters, into `out`, (36, tiles, O).
// `filters` is (36, blocks * C, PANEL): for each plane, a (C, PANEL) block for each PANEL outputs.
inline void plane_products(const Tensor& planes, const Tensor& filters, const Tensor& out) {
  const int64_t tiles = planes.size(1);
  const int64_t C = planes.size(2);
  const int64_t O = out.size(2);
  const int64_t blocks = ceil_div(O, PANEL);
  for (const Tensor& tensor : {planes, filters, out}) {
    TORCH_CHECK(tensor.size(0) == PLANES && tensor[0].is_contiguous());
  }
  TORCH_CHECK(out.size(1) == tiles && filters.numel() == PLANES * blocks * C * PANEL);
  const float* plane_data = planes.const_data_ptr<float>();
  const float* filter_data = filters.const_data_ptr<float>();
  float* output = out.mutable_data_ptr<float>();
  at::parallel_for(0, PLANES * blocks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t k = task / blocks;
      const int64_t first_output = task % blocks * PANEL;
      const float* plane = plane_data + k * planes.stride(0);
      const float* block = filter_data + k * filters.stride(0) + first_output * C;
      float* to = output + k * out.stride(0) + first_output;
      at::native::cpublas::brgemm(tiles, std::min(PANEL, O - first_output), C, C, PANEL, O, false, plane, block, to,
                                  false);
    }
  });
}

}  // namespace mmcyclemlp
