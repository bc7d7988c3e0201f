// Aligned RoIAlign on a channels-last map. torchvision's CPU kernel has one thread and no vectors.
#pragma once

#include "vectors.h"

namespace mmcyclemlp {

// Averaging a grid of bilinear samples is separable, so a bin is a weight for each row and each column.
struct BinWeights {
  int64_t first = 0;
  std::vector<float> weights;

  void set(float start, float length, int64_t samples, int64_t size) {
    weights.clear();
    for (int64_t i = 0; i < samples; ++i) {
      float position = start + (i + 0.5f) * length / samples;
      if (!(position >= -1 && position <= size)) continue;
      position = std::clamp<float>(position, 0, size - 1);
      const int64_t low = position, high = std::min(low + 1, size - 1);
      if (weights.empty()) first = low;
      weights.resize(high - first + 1);
      weights[low - first] += (1 - (position - low)) / samples;
      weights[high - first] += (position - low) / samples;
    }
  }
};

// Forward, adds to the (K, size, size, C) `crops` from the map. Backward, adds to the map from the crops.
template <bool forward>
inline void roi_align(const Tensor& map, const Tensor& rois, double scale, int64_t sampling_ratio, const Tensor& crops) {
  const int64_t H = map.size(1), W = map.size(2), C = map.size(3), K = rois.size(0), size = crops.size(1);
  float *pixels = dense<float>(map, map.numel()), *bins = dense<float>(crops, K * size * size * C);
  const float* boxes = dense<const float>(rois, K * 5);
  const auto visit = [=](int64_t k, int64_t begin, int64_t end, std::vector<BinWeights>& axes) {
    const float* box = boxes + 5 * k;
    TORCH_CHECK(box[0] >= 0 && box[0] < map.size(0), "roi_align: a box names image ", box[0], " of ", map.size(0));
    for (int axis = 0; axis < 2; ++axis) {
      const float start = box[1 + axis] * float(scale) - 0.5f, length = (box[3 + axis] * float(scale) - 0.5f - start) / size;
      const bool usable = length >= 0 && length < 1e6f;
      const int64_t samples = !usable ? 0 : sampling_ratio > 0 ? sampling_ratio : int64_t(std::ceil(length));
      for (int64_t i = 0; i < size; ++i) axes[axis * size + i].set(start + i * length, length, samples, axis ? H : W);
    }
    for (int64_t bin = 0; bin < size * size; ++bin) {
      const BinWeights &across = axes[bin % size], &down = axes[size + bin / size];
      float* crop = bins + (k * size * size + bin) * C + begin;
      for (size_t y = 0; y < down.weights.size(); ++y)
        for (size_t x = 0; x < across.weights.size(); ++x) {
          float* pixel = pixels + ((int64_t(box[0]) * H + down.first + y) * W + across.first + x) * C + begin;
          const Vec<float> weight(down.weights[y] * across.weights[x]);
          for_vectors<float>(end - begin, [&](int64_t i, int64_t n) INLINE {
            accumulate((forward ? crop : pixel) + i, weight * load((forward ? pixel : crop) + i, n), n);
          });
        }
    }
  };
  // Boxes overlap on the map, so the backward pass shares out cache lines of channels instead.
  at::parallel_for(0, forward ? K : (C + 15) / 16, 1, [&](int64_t begin, int64_t end) {
    std::vector<BinWeights> axes(2 * size);
    for (int64_t k = forward ? begin : 0; k < (forward ? end : K); ++k)
      visit(k, forward ? 0 : 16 * begin, forward ? C : std::min(C, 16 * end), axes);
  });
}

}  // namespace mmcyclemlp
