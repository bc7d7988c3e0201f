// A 3x3 convolution of several maps, such as a pyramid's levels, with what follows it. See winograd.h for the steps.
//
// The filters are transformed once for all maps. A thread takes a run of tiles through all three steps, PANEL outputs
// at a time, so that the products never leave its cache.
//
//   maps         (N, H, W, C) each, of any sizes
//   weight       (O, C, 3, 3)
//   scale, bias  (O)
//   wanted       none, or for each map (N, tiles down, tiles across) booleans. Other tiles come out as zeros.
#pragma once

#include "../recycler.h"
#include "winograd.h"

namespace mmcyclemlp {

// Fewer tiles would wait for the filters to arrive from memory, and more would not fit in the cache.
constexpr int64_t TILES_PER_RUN = 48;

// The transformed filters: for each block of PANEL outputs and each plane, a (depth, PANEL) matrix of the products'
// type T. In bfloat16, its rows are paired, and zeros pad the C channels to the depth.
template <typename T>
class FilterPlanes {
 public:
  static constexpr bool is_paired = std::is_same_v<T, at::BFloat16>;

  explicit FilterPlanes(const Tensor& weight)
      : O(weight.size(0)),
        C(weight.size(1)),
        depth(is_paired ? at::round_up(C, BFLOAT16_DEPTH) : C),
        blocks(ceil_div(O, PANEL)),
        plane_stride(floats_in(depth) + CACHE_LINE),  // The gap keeps the planes from falling into the same cache sets.
        memory(empty_map({blocks, PLANES, plane_stride})),
        data(dense<float>(memory, memory.numel())) {
    const float* filters = dense<const float>(weight, O * C * 9);
    const int64_t strips = ceil_div(C, STRIP);
    share_out(blocks * strips, [&](int64_t task) { transform_strip(filters, task / strips, task % strips * STRIP); });
  }

  const T* matrix(int64_t block, int plane) const {
    return reinterpret_cast<const T*>(data + (block * PLANES + plane) * plane_stride);
  }

  const int64_t O, C, depth, blocks;

 private:
  static constexpr int64_t STRIP = BFLOAT16_DEPTH;

  static constexpr int64_t floats_in(int64_t rows) { return rows * PANEL * sizeof(T) / sizeof(float); }

  // For one block, and STRIP input channels from `first` on.
  void transform_strip(const float* filters, int64_t block, int64_t first) {
    const int64_t outputs = std::min(PANEL, O - block * PANEL);
    const int64_t channels = std::min(STRIP, C - first);
    constexpr int64_t unrounded_stride = STRIP * PANEL + CACHE_LINE;
    float* transposed = panel_memory(STRIP * 9 * PANEL + PLANES * unrounded_stride);
    float* unrounded = transposed + STRIP * 9 * PANEL;
    float* strip = data + block * PLANES * plane_stride + floats_in(first);
    transpose(filters + (block * PANEL * C + first) * 9, C * 9, transposed, PANEL, outputs, channels * 9);
    for (int64_t c = 0; c < channels; ++c) {
      Tiling::Window window{};
      for (int k = 0; k < 9; ++k) {
        window[window_index(k / 3, k % 3)] = transposed + (c * 9 + k) * PANEL;
      }
      float* row = (is_paired ? unrounded : strip) + c * PANEL;
      window_to_planes<FilterTransform>(window, outputs, row, is_paired ? unrounded_stride : plane_stride);
    }
    for (int k = 0; is_paired && k < PLANES; ++k) {
      pack_bfloat16_pairs(unrounded + k * unrounded_stride, channels, PANEL, strip + k * plane_stride);
    }
  }

  const int64_t plane_stride;
  const Tensor memory;
  float* data;
};

// One tile of one map.
struct TileJob {
  const Tiling* input;
  const Tiling* output;
  int64_t tile;
};

template <typename T>
void convolve_run(c10::ArrayRef<TileJob> jobs, const FilterPlanes<T>& filters, const Epilogue& epilogue) {
  const int64_t count = jobs.size();
  const int64_t depth = filters.depth;
  constexpr int64_t line = CACHE_LINE * sizeof(float) / sizeof(T);
  const int64_t input_stride = at::round_up(count * depth, line) | line;  // Odd, to spread over the cache's sets.
  const int64_t product_stride = count * PANEL + CACHE_LINE;
  float* products = panel_memory(PLANES * (product_stride + input_stride));
  T* inputs = reinterpret_cast<T*>(products + PLANES * product_stride);
  if (depth > filters.C) {
    std::fill_n(inputs, PLANES * input_stride, T(0));
  }
  for (int64_t row = 0; row < count; ++row) {
    const Tiling::Window window = jobs[row].input->window(jobs[row].tile);
    window_to_planes<InputTransform>(window, filters.C, inputs + row * depth, input_stride);
  }
  for (int64_t block = 0; block < filters.blocks; ++block) {
    const int64_t outputs = std::min(PANEL, filters.O - block * PANEL);
    for (int k = 0; k < PLANES; ++k) {
      at::native::cpublas::brgemm(count, outputs, depth, depth, PANEL, PANEL, false, inputs + k * input_stride,
                                  filters.matrix(block, k), products + k * product_stride, filters.is_paired);
    }
    for (int64_t row = 0; row < count; ++row) {
      const Tiling::Window window = jobs[row].output->window(jobs[row].tile);
      planes_to_window<OutputTransform>(products + row * PANEL, product_stride, window, block * PANEL, outputs,
                                        epilogue);
    }
  }
}

template <typename T>
void convolve_tiles(c10::ArrayRef<TileJob> jobs, const Tensor& weight, const Epilogue& epilogue) {
  const FilterPlanes<T> filters(weight);
  const int64_t tiles = jobs.size();
  const int64_t runs = std::min(tiles, at::round_up<int64_t>(ceil_div(tiles, TILES_PER_RUN), at::get_num_threads()));
  share_out(runs, [&](int64_t run) {
    const int64_t begin = run * tiles / runs;
    convolve_run(jobs.slice(begin, (run + 1) * tiles / runs - begin), filters, epilogue);
  });
}

inline std::vector<Tensor> winograd_conv(at::TensorList maps, const Tensor& weight, const MaybeTensor& scale,
                                         const MaybeTensor& bias, bool relu, bool in_bfloat16, at::TensorList wanted) {
  const int64_t O = weight.size(0);
  const Epilogue epilogue{dense_or_null(scale, O), dense_or_null(bias, O), relu};
  std::vector<Tensor> results;
  std::deque<Tiling> tilings;  // It moves no element as it grows.
  std::vector<TileJob> jobs;
  for (size_t m = 0; m < maps.size(); ++m) {
    const Tiling& input = tilings.emplace_back(maps[m]);
    TORCH_CHECK(input.C == weight.size(1), "mmcyclemlp: expected ", weight.size(1), " channels, got ", input.C);
    const Tensor& result = results.emplace_back(empty_map({maps[m].size(0), input.H, input.W, O}));
    prefer_huge_pages(result);
    const Tiling& output = tilings.emplace_back(wanted.empty() ? result : result.zero_());
    const bool* is_wanted = wanted.empty() ? nullptr : dense<const bool>(wanted.at(m), input.count);
    for (int64_t tile = 0; tile < input.count; ++tile) {
      if (!is_wanted || is_wanted[tile]) {
        jobs.push_back({&input, &output, tile});
      }
    }
  }
  (in_bfloat16 ? convolve_tiles<at::BFloat16> : convolve_tiles<float>)(jobs, weight, epilogue);
  return results;
}

}  // namespace mmcyclemlp
