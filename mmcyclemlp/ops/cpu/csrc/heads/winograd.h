// The steps of Winograd's F(4x4, 3x3) convolution, in float32. A 4x4 tile of the output takes 36 products for each pair
// of channels instead of 144.
//
// The 6x6 window of the input around each tile, and each filter, is transformed into 36 values. Those are multiplied
// one by one, and the products are transformed back into the tile. The gradient of the filters uses the adjoints.
//
//   map     (N, H, W, C). Tiles are numbered row by row, through the whole batch.
//   planes  (36, tiles, C): a matrix for each of the 36 values, for a run of tiles from `start` on
//
// Filters are transformed as 3x3 maps, each a single tile. winograd_conv.h puts the steps together.
#pragma once

#include "../panels.h"

namespace mmcyclemlp {

using Floats = Vec<float>;

constexpr int TILE = 4;
constexpr int WINDOW = TILE + 2;
constexpr int PLANES = WINDOW * WINDOW;

// The transforms evaluate polynomials at 0, NEAR, -NEAR, FAR, -FAR and infinity. These points magnify rounding errors
// less than half as much as the usual 1 and 2, which lets the products run in bfloat16.
constexpr float NEAR = 0.625f;
constexpr float FAR = 1.5f;
constexpr float NEAR2 = NEAR * NEAR;
constexpr float FAR2 = FAR * FAR;
// The divisors of Lagrange's interpolation, as factors.
constexpr float ZERO_FACTOR = 1 / (NEAR2 * FAR2);
constexpr float NEAR_FACTOR = 1 / (2 * NEAR2 * (NEAR2 - FAR2));
constexpr float FAR_FACTOR = 1 / (2 * FAR2 * (FAR2 - NEAR2));

INLINE inline Floats operator*(float factor, const Floats& vector) { return Floats(factor) * vector; }

// One-dimensional transforms. Each takes `inputs` values to `outputs` values, and `s` is the stride of both arrays.
// `margin` is how far outside the tile a transform starts to read the map. Opposite points share their terms:
// even + odd is for the positive one, and even - odd for the negative one.
struct InputTransform {
  static constexpr int inputs = 6;
  static constexpr int outputs = 6;
  static constexpr int margin = 1;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats near_even = in[4 * s] - FAR2 * in[2 * s];
    const Floats near_odd = NEAR * (in[3 * s] - FAR2 * in[s]);
    const Floats far_even = in[4 * s] - NEAR2 * in[2 * s];
    const Floats far_odd = FAR * (in[3 * s] - NEAR2 * in[s]);
    out[0] = NEAR2 * FAR2 * in[0] - (NEAR2 + FAR2) * in[2 * s] + in[4 * s];
    out[s] = near_even + near_odd;
    out[2 * s] = near_even - near_odd;
    out[3 * s] = far_even + far_odd;
    out[4 * s] = far_even - far_odd;
    out[5 * s] = NEAR2 * FAR2 * in[s] - (NEAR2 + FAR2) * in[3 * s] + in[5 * s];
  }
};

struct OutputTransform {
  static constexpr int inputs = 6;
  static constexpr int outputs = 4;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats near_sum = in[s] + in[2 * s];
    const Floats near_difference = in[s] - in[2 * s];
    const Floats far_sum = in[3 * s] + in[4 * s];
    const Floats far_difference = in[3 * s] - in[4 * s];
    out[0] = in[0] + near_sum + far_sum;
    out[s] = NEAR * near_difference + FAR * far_difference;
    out[2 * s] = NEAR2 * near_sum + FAR2 * far_sum;
    out[3 * s] = NEAR * NEAR2 * near_difference + FAR * FAR2 * far_difference + in[5 * s];
  }
};

struct OutputAdjoint {
  static constexpr int inputs = 4;
  static constexpr int outputs = 6;
  static constexpr int margin = 0;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats near_even = in[0] + NEAR2 * in[2 * s];
    const Floats near_odd = NEAR * (in[s] + NEAR2 * in[3 * s]);
    const Floats far_even = in[0] + FAR2 * in[2 * s];
    const Floats far_odd = FAR * (in[s] + FAR2 * in[3 * s]);
    out[0] = in[0];
    out[s] = near_even + near_odd;
    out[2 * s] = near_even - near_odd;
    out[3 * s] = far_even + far_odd;
    out[4 * s] = far_even - far_odd;
    out[5 * s] = in[3 * s];
  }
};

struct FilterTransform {
  static constexpr int inputs = 3;
  static constexpr int outputs = 6;
  static constexpr int margin = 0;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats near_even = NEAR_FACTOR * (in[0] + NEAR2 * in[2 * s]);
    const Floats near_odd = NEAR_FACTOR * NEAR * in[s];
    const Floats far_even = FAR_FACTOR * (in[0] + FAR2 * in[2 * s]);
    const Floats far_odd = FAR_FACTOR * FAR * in[s];
    out[0] = ZERO_FACTOR * in[0];
    out[s] = near_even + near_odd;
    out[2 * s] = near_even - near_odd;
    out[3 * s] = far_even + far_odd;
    out[4 * s] = far_even - far_odd;
    out[5 * s] = in[2 * s];
  }
};

struct FilterAdjoint {
  static constexpr int inputs = 6;
  static constexpr int outputs = 3;

  INLINE static void apply(const Floats* in, Floats* out, int s) {
    const Floats near_sum = NEAR_FACTOR * (in[s] + in[2 * s]);
    const Floats far_sum = FAR_FACTOR * (in[3 * s] + in[4 * s]);
    out[0] = ZERO_FACTOR * in[0] + near_sum + far_sum;
    out[s] = NEAR_FACTOR * NEAR * (in[s] - in[2 * s]) + FAR_FACTOR * FAR * (in[3 * s] - in[4 * s]);
    out[2 * s] = NEAR2 * near_sum + FAR2 * far_sum + in[5 * s];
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

// The tiles of a map.
struct Tiling {
  explicit Tiling(const Tensor& map)
      : H(map.size(1)),
        W(map.size(2)),
        C(map.size(3)),
        down(ceil_div<int64_t>(H, TILE)),
        across(ceil_div<int64_t>(W, TILE)),
        count(map.size(0) * down * across),
        data(const_cast<float*>(dense<const float>(map, map.numel()))) {}

  // A pointer to each of the 6x6 pixels around a tile, or null off the map.
  using Window = std::array<float*, PLANES>;

  Window window(int64_t tile) const {
    const int64_t top = tile / across % down * TILE;
    const int64_t left = tile % across * TILE;
    float* image = data + tile / (down * across) * H * W * C;
    Window pixels;
    for (int k = 0; k < PLANES; ++k) {
      const int64_t y = top + k / WINDOW - 1;
      const int64_t x = left + k % WINDOW - 1;
      const bool on_map = 0 <= y && y < H && 0 <= x && x < W;
      pixels[k] = on_map ? image + (y * W + x) * C : nullptr;
    }
    return pixels;
  }

  int64_t H, W, C, down, across, count;
  float* data;
};

// Transforms the C channels of a window into one row of each plane. `row` is that of the first plane.
template <typename Transform, typename T>
NOINLINE FLATTEN void window_to_planes(const Tiling::Window& window, int64_t C, T* row, int64_t plane_stride) {
  for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE {
    Floats tile[PLANES];
    for (int y = 0; y < Transform::inputs; ++y) {
      for (int x = 0; x < Transform::inputs; ++x) {
        const float* pixel = window[window_index(y - Transform::margin, x - Transform::margin)];
        tile[WINDOW * y + x] = pixel ? load(pixel + i, n) : Floats(0);
      }
    }
    transform_tile<Transform>(tile);
    for (int k = 0; k < PLANES; ++k) {
      store_operand(row + k * plane_stride + i, tile[k], n);
    }
  });
}

// What follows a convolution: a factor and a bias for each channel, either of which may be null, and perhaps a ReLU.
struct Epilogue {
  const float* scale = nullptr;
  const float* bias = nullptr;
  bool relu = false;
};

// Transforms one row of each plane into `count` channels of a tile, from `first` on.
template <typename Transform>
NOINLINE FLATTEN void planes_to_window(const float* row, int64_t plane_stride, const Tiling::Window& window,
                                       int64_t first, int64_t count, const Epilogue& epilogue) {
  const Floats floor(epilogue.relu ? 0.f : -INFINITY);
  for_vectors<float>(count, [&](int64_t i, int64_t n) INLINE {
    Floats tile[PLANES];
    for (int k = 0; k < PLANES; ++k) {
      tile[k] = load(row + k * plane_stride + i, n);
    }
    transform_tile<Transform>(tile);
    const Floats scale = epilogue.scale ? load(epilogue.scale + first + i, n) : Floats(1);
    const Floats bias = epilogue.bias ? load(epilogue.bias + first + i, n) : Floats(0);
    for (int y = 0; y < Transform::outputs; ++y) {
      for (int x = 0; x < Transform::outputs; ++x) {
        if (float* pixel = window[window_index(y, x)]) {
          const Floats value = at::vec::fmadd(tile[WINDOW * y + x], scale, bias);
          store(pixel + first + i, at::vec::clamp_min(value, floor), n);
        }
      }
    }
  });
}

// Calls body(window, row) in parallel for the tiles from `start` on, with each one's row of the first plane.
template <typename Body>
inline void for_tiles(const Tensor& map, int64_t start, const Tensor& planes, const Body& body) {
  const Tiling tiling(map);
  TORCH_CHECK(planes.size(0) == PLANES && planes.size(2) == tiling.C && planes[0].is_contiguous());
  TORCH_CHECK(start >= 0 && start + planes.size(1) <= tiling.count);
  float* first_plane = planes.data_ptr<float>();
  at::parallel_for(0, planes.size(1), 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      body(tiling.window(start + row), first_plane + row * tiling.C);
    }
  });
}

// Transforms tiles of the map into `planes`.
template <typename Transform>
inline void to_planes(const Tensor& map, int64_t start, const Tensor& planes) {
  for_tiles(map, start, planes, [&](const Tiling::Window& window, float* row) {
    window_to_planes<Transform>(window, map.size(3), row, planes.stride(0));
  });
}

// Transforms `planes` into the gradient of the (O, 3, 3, C) `filters`.
inline void filters_from_planes(const Tensor& planes, const Tensor& filters) {
  for_tiles(filters, 0, planes, [&](const Tiling::Window& window, float* row) {
    planes_to_window<FilterAdjoint>(row, planes.stride(0), window, 0, filters.size(3), {});
  });
}

}  // namespace mmcyclemlp
