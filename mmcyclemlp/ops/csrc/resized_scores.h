// The labels and the cross entropy of a segmenter's resized scores, pixel by pixel. The resized map is never stored.
#pragma once

#include <ATen/ceil_div.h>

#include "vectors.h"

namespace mmcyclemlp {

// A resizing along one axis, from its (after, before) matrix. Each position reads a short run of the source.
struct Resizing {
  Resizing(const Tensor& matrix, int64_t before) : after(matrix.size(0)), before(before), weights(dense<const float>(matrix, after * before)) {
    for (const float* row = weights; row < weights + after * before; row += before) {
      int64_t begin = 0, end = before;
      while (begin < end && row[begin] == 0) ++begin;
      while (begin < end && row[end - 1] == 0) --end;
      runs.emplace_back(begin, end);
    }
  }

  // Calls body(source, weight) for what `position` reads.
  template <typename Body>
  INLINE void for_sources(int64_t position, const Body& body) const {
    for (int64_t i = runs[position].first; i < runs[position].second; ++i) body(i, Vec<float>(weights[position * before + i]));
  }

  const int64_t after, before;
  const float* weights;
  std::vector<std::pair<int64_t, int64_t>> runs;
};

// One thread's view of (N, h, w, C) scores. A pixel's are padded to whole vectors, with values that never win.
class ResizedScores {
 public:
  static constexpr int64_t LANES = Vec<float>::size();

  ResizedScores(const Tensor& scores, const Resizing& rows, const Resizing& columns)
      : C(scores.size(3)), padded(at::round_up(C, LANES)), pixel(padded), input(dense<const float>(scores, scores.numel())), rows(rows),
        columns(columns), line(columns.before * padded) {}

  void go_to_row(int64_t image, int64_t y) {
    for (int64_t x = 0; x < columns.before; ++x) {
      float* to = &line[x * padded];
      std::fill(std::fill_n(to, C, 0.f), to + padded, -1e37f);
      rows.for_sources(y, [&](int64_t source, const Vec<float>& weight) INLINE {
        const float* from = input + ((image * rows.before + source) * columns.before + x) * C;
        for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE { accumulate(to + i, weight * load(from + i, n), n); });
      });
    }
  }

  // Fills `pixel`, and returns the first of its best classes.
  int64_t go_to_column(int64_t x) {
    Vec<float> best(-INFINITY);
    for (int64_t i = 0; i < padded; i += LANES) {
      Vec<float> score(0);
      columns.for_sources(x, [&](int64_t source, const Vec<float>& weight) INLINE { score = at::vec::fmadd(weight, load(&line[source * padded + i], LANES), score); });
      store(&pixel[i], score, LANES);
      best = at::vec::maximum(best, score);
    }
    const float largest = at::vec::vec_reduce_all<float>([](auto a, auto b) { return at::vec::maximum(a, b); }, best);
    const auto wins = [=](float score) { return !(score < largest); };
    return std::min(C - 1, int64_t(std::find_if(pixel.begin(), pixel.end(), wins) - pixel.begin()));
  }

  const int64_t C, padded;
  std::vector<float> pixel;

 private:
  const float* input;
  const Resizing &rows, &columns;
  std::vector<float> line;
};

inline void resized_labels(const Tensor& scores, const Tensor& row_matrix, const Tensor& column_matrix, const Tensor& out) {
  const Resizing rows(row_matrix, scores.size(1)), columns(column_matrix, scores.size(2));
  const int64_t H = rows.after, W = columns.after;
  TORCH_CHECK(scores.size(3) > 0);
  int32_t* labels = dense<int32_t>(out, scores.size(0) * H * W);
  at::parallel_for(0, scores.size(0) * H, 1, [&](int64_t begin, int64_t end) __attribute__((flatten)) {
    ResizedScores resized(scores, rows, columns);
    for (int64_t row = begin; row < end; ++row) {
      resized.go_to_row(row / H, row % H);
      for (int64_t x = 0; x < W; ++x) labels[row * W + x] = resized.go_to_column(x);
    }
  });
}

// Adds the summed loss's gradient to `grad`, and each row's loss and count of right pixels to `totals`, (N, H, 2).
inline void resized_cross_entropy(const Tensor& scores, const Tensor& row_matrix, const Tensor& column_matrix, const Tensor& labels,
                                  int64_t ignored, const Tensor& grad, const Tensor& totals) {
  constexpr int64_t LANES = ResizedScores::LANES;
  const Resizing rows(row_matrix, scores.size(1)), columns(column_matrix, scores.size(2));
  const int64_t N = scores.size(0), C = scores.size(3), H = rows.after, W = columns.after;
  const int64_t* truth = dense<const int64_t>(labels, N * H * W);
  float* slopes = dense<float>(grad, scores.numel());
  double* total = dense<double>(totals, N * H * 2);
  // Bands are so high that only neighbours share a row of `grad`, and neighbours take turns.
  int64_t band = 1;
  for (int64_t y = 0; y < H; ++y)
    while (y + band < H && rows.runs[y + band].first < rows.runs[y].second) ++band;
  const int64_t pairs = at::ceil_div(H, 2 * band);
  for (int64_t turn : {0, 1})
    at::parallel_for(0, N * pairs, 1, [&](int64_t begin, int64_t end) __attribute__((flatten)) {
      ResizedScores resized(scores, rows, columns);
      const int64_t padded = resized.padded;
      float* pixel = resized.pixel.data();
      std::vector<float> line(columns.before * padded);
      for (int64_t task = begin; task < end; ++task)
        for (int64_t image = task / pairs, top = (task % pairs * 2 + turn) * band, y = top; y < std::min(H, top + band); ++y) {
          const int64_t row = image * H + y;
          resized.go_to_row(image, y);
          std::fill(line.begin(), line.end(), 0.f);
          for (int64_t x = 0; x < W; ++x) {
            const int64_t label = truth[row * W + x];
            if (label == ignored) continue;
            TORCH_CHECK_INDEX(0 <= label && label < C, "A mask has the label ", label, ", but the model has ", C, " classes");
            const int64_t best = resized.go_to_column(x);
            const float largest = pixel[best], margin = largest - pixel[label];
            const float sum = row_sum<float>(padded, [&](int64_t i, int64_t) INLINE {
              // Further down, the gradients would be slow denormals.
              const auto share = at::vec::clamp_min(load(pixel + i, LANES) - Vec<float>(largest), Vec<float>(-40.f)).exp();
              return store(pixel + i, share, LANES), share;
            });
            total[2 * row] += margin + std::log(sum), total[2 * row + 1] += best == label;
            pixel[label] -= sum;
            columns.for_sources(x, [&](int64_t source, const Vec<float>& weight) INLINE {
              const auto scale = weight * Vec<float>(1 / sum);
              for (int64_t i = 0; i < padded; i += LANES) accumulate(&line[source * padded + i], scale * load(pixel + i, LANES), LANES);
            });
          }
          rows.for_sources(y, [&](int64_t source, const Vec<float>& weight) INLINE {
            float* to = slopes + (image * rows.before + source) * columns.before * C;
            for (int64_t x = 0; x < columns.before; ++x)
              for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE { accumulate(to + x * C + i, weight * load(&line[x * padded + i], n), n); });
          });
        }
    });
}

}  // namespace mmcyclemlp
