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

// The transformed filters: for each block of PANEL outputs and each plane, a (C, PANEL) matrix.
class FilterPlanes {
 public:
  explicit FilterPlanes(const Tensor& weight)
      : O(weight.size(0)),
        C(weight.size(1)),
        blocks(ceil_div(O, PANEL)),
        plane_stride(C * PANEL + CACHE_LINE),  // The gap keeps the planes from falling into the same cache sets.
        memory(empty_map({blocks, PLANES, plane_stride})),
        data(dense<float>(memory, memory.numel())) {
    const float* filters = dense<const float>(weight, O * C * 9);
    const int64_t strips = ceil_div(C, LANES);
    at::parallel_for(0, blocks * strips, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        transform_strip(filters, task / strips, task % strips * LANES);
      }
    });
  }

  const float* matrix(int64_t block, int plane) const { return data + (block * PLANES + plane) * plane_stride; }

  const int64_t O, C, blocks;

 private:
  // For one block, and LANES input channels from `first` on.
  void transform_strip(const float* filters, int64_t block, int64_t first) {
    const int64_t outputs = std::min(PANEL, O - block * PANEL);
    const int64_t channels = std::min(LANES, C - first);
    float transposed[LANES * 9 * PANEL];
    transpose(filters + (block * PANEL * C + first) * 9, C * 9, transposed, PANEL, outputs, channels * 9);
    for (int64_t c = 0; c < channels; ++c) {
      Tiling::Window window{};
      for (int k = 0; k < 9; ++k) {
        window[window_index(k / 3, k % 3)] = transposed + (c * 9 + k) * PANEL;
      }
      float* row = data + block * PLANES * plane_stride + (first + c) * PANEL;
      window_to_planes<FilterTransform>(window, outputs, row, plane_stride);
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

inline void convolve_run(c10::ArrayRef<TileJob> jobs, const FilterPlanes& filters, const Epilogue& epilogue) {
  const int64_t count = jobs.size();
  const int64_t C = filters.C;
  const int64_t input_stride = at::round_up(count * C, CACHE_LINE) | CACHE_LINE;  // Odd, to spread over cache sets.
  const int64_t product_stride = count * PANEL + CACHE_LINE;
  float* inputs = panel_memory(PLANES * (input_stride + product_stride));
  float* products = inputs + PLANES * input_stride;
  for (int64_t row = 0; row < count; ++row) {
    window_to_planes<InputTransform>(jobs[row].input->window(jobs[row].tile), C, inputs + row * C, input_stride);
  }
  for (int64_t block = 0; block < filters.blocks; ++block) {
    const int64_t outputs = std::min(PANEL, filters.O - block * PANEL);
    for (int k = 0; k < PLANES; ++k) {
      at::native::cpublas::brgemm(count, outputs, C, C, PANEL, PANEL, false, inputs + k * input_stride,
                                  filters.matrix(block, k), products + k * product_stride, false);
    }
    for (int64_t row = 0; row < count; ++row) {
      const Tiling::Window window = jobs[row].output->window(jobs[row].tile);
      planes_to_window<OutputTransform>(products + row * PANEL, product_stride, window, block * PANEL, outputs,
                                        epilogue);
    }
  }
}

inline std::vector<Tensor> winograd_conv(at::TensorList maps, const Tensor& weight, const MaybeTensor& scale,
                                         const MaybeTensor& bias, bool relu, at::TensorList wanted) {
  const FilterPlanes filters(weight);
  const Epilogue epilogue{dense_or_null(scale, filters.O), dense_or_null(bias, filters.O), relu};
  std::vector<Tensor> results;
  std::deque<Tiling> tilings;  // It moves no element as it grows.
  std::vector<TileJob> jobs;
  for (size_t m = 0; m < maps.size(); ++m) {
    const Tiling& input = tilings.emplace_back(maps[m]);
    TORCH_CHECK(input.C == filters.C, "mmcyclemlp: expected ", filters.C, " channels, got ", input.C);
    const Tensor& result = results.emplace_back(empty_map({maps[m].size(0), input.H, input.W, filters.O}));
    prefer_huge_pages(result);
    const Tiling& output = tilings.emplace_back(wanted.empty() ? result : result.zero_());
    const bool* is_wanted = wanted.empty() ? nullptr : dense<const bool>(wanted.at(m), input.count);
    for (int64_t tile = 0; tile < input.count; ++tile) {
      if (!is_wanted || is_wanted[tile]) {
        jobs.push_back({&input, &output, tile});
      }
    }
  }
  const int64_t tiles = jobs.size();
  const int64_t threads = at::get_num_threads();
  const int64_t runs = std::min(tiles, at::round_up(ceil_div(tiles, TILES_PER_RUN), threads));
  share_out(runs, [&](int64_t run) {
    const int64_t begin = run * tiles / runs;
    convolve_run(c10::ArrayRef(jobs).slice(begin, (run + 1) * tiles / runs - begin), filters, epilogue);
  });
  return results;
}

}  // namespace mmcyclemlp
