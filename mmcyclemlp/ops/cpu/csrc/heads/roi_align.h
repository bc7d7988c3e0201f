// RoIAlign (torchvision's, with aligned=True), forward and backward. Its own CPU kernel has one thread and no vectors.
//
//   map    (N, H, W, C)
//   rois   (K, 5)              image, left, top, right, bottom; times `scale`, the corners are in the map's pixels
//   crops  (K, size, size, C)  each box, divided into size x size bins
#pragma once

#include "../vectors.h"

namespace mmcyclemlp {

// What one bin reads along one axis. Averaging a grid of bilinear samples is separable, so a pixel's weight in a bin is
// the weight of its row times that of its column.
struct BinWeights {
  int64_t first = 0;  // The row or column that weights[0] is for.
  std::vector<float> weights;

  // For a bin that covers [start, start + length) of an axis of `size` pixels.
  void set(float start, float length, int64_t samples, int64_t size) {
    weights.clear();
    for (int64_t i = 0; i < samples; ++i) {
      float position = start + (i + 0.5f) * length / samples;
      if (!(position >= -1 && position <= size)) {  // Written so that NaN is skipped too.
        continue;
      }
      position = std::clamp<float>(position, 0, size - 1);
      const int64_t low = position;
      const int64_t high = std::min(low + 1, size - 1);
      if (weights.empty()) {
        first = low;
      }
      weights.resize(high - first + 1);
      const float fraction = position - low;
      weights[low - first] += (1 - fraction) / samples;
      weights[high - first] += fraction / samples;
    }
  }
};

// The samples along one side of a bin. An inverted, huge or NaN box gets none.
INLINE inline int64_t sample_count(float bin_length, int64_t sampling_ratio) {
  if (!(bin_length >= 0 && bin_length < 1e6f)) {
    return 0;
  }
  return sampling_ratio > 0 ? sampling_ratio : int64_t(std::ceil(bin_length));
}

// Forward, adds to the crops from the map. Backward, adds to the map from the crops.
template <bool forward>
inline void roi_align(const Tensor& map, const Tensor& rois, double scale, int64_t sampling_ratio,
                      const Tensor& crops) {
  const int64_t H = map.size(1);
  const int64_t W = map.size(2);
  const int64_t C = map.size(3);
  const int64_t K = rois.size(0);
  const int64_t size = crops.size(1);
  float* map_data = dense<float>(map, map.numel());
  float* crop_data = dense<float>(crops, K * size * size * C);
  const float* boxes = dense<const float>(rois, K * 5);

  // Handles channels [begin, end) of box k. `bin_weights` has room for `size` bins across, then `size` bins down.
  const auto visit_box = [=](int64_t k, int64_t begin, int64_t end, std::vector<BinWeights>& bin_weights) {
    const float* box = boxes + 5 * k;
    TORCH_CHECK(box[0] >= 0 && box[0] < map.size(0), "roi_align: a box names image ", box[0], " of ", map.size(0));
    for (int axis = 0; axis < 2; ++axis) {  // x, then y.
      const float start = box[1 + axis] * float(scale) - 0.5f;
      const float stop = box[3 + axis] * float(scale) - 0.5f;
      const float length = (stop - start) / size;
      const int64_t samples = sample_count(length, sampling_ratio);
      for (int64_t i = 0; i < size; ++i) {
        bin_weights[axis * size + i].set(start + i * length, length, samples, axis ? H : W);
      }
    }
    for (int64_t bin = 0; bin < size * size; ++bin) {
      const BinWeights& across = bin_weights[bin % size];
      const BinWeights& down = bin_weights[size + bin / size];
      float* crop = crop_data + (k * size * size + bin) * C + begin;
      for (size_t y = 0; y < down.weights.size(); ++y) {
        for (size_t x = 0; x < across.weights.size(); ++x) {
          const int64_t map_row = int64_t(box[0]) * H + down.first + y;
          float* pixel = map_data + (map_row * W + across.first + x) * C + begin;
          const float* from = forward ? pixel : crop;
          float* to = forward ? crop : pixel;
          const Vec<float> weight(down.weights[y] * across.weights[x]);
          for_vectors<float>(end - begin,
                             [&](int64_t i, int64_t n) INLINE { accumulate(to + i, weight * load(from + i, n), n); });
        }
      }
    }
  };

  // Forward, threads share out the boxes. Those overlap on the map, so backward they share out the channels instead,
  // in whole cache lines.
  const int64_t tasks = forward ? K : (C + CACHE_LINE - 1) / CACHE_LINE;
  at::parallel_for(0, tasks, 1, [&](int64_t begin, int64_t end) {
    std::vector<BinWeights> bin_weights(2 * size);
    if constexpr (forward) {
      for (int64_t k = begin; k < end; ++k) {
        visit_box(k, 0, C, bin_weights);
      }
    } else {
      for (int64_t k = 0; k < K; ++k) {
        visit_box(k, CACHE_LINE * begin, std::min(C, CACHE_LINE * end), bin_weights);
      }
    }
  });
}

}  // namespace mmcyclemlp
