// The best classes and the cross entropy of a segmenter's resized scores. Scores are resized a pixel at a time, so the
// resized map, which is large, is never stored.
//
//   scores         (N, h, w, C): a float32 score for each of C classes
//   row_matrix     (H, h): the weight of each row of the scores in each resized row
//   column_matrix  (W, w): the same for the columns
//   labels         (N, H, W)
#pragma once

#include <ATen/ceil_div.h>

#include <bit>

#include "../vectors.h"

namespace mmcyclemlp {

// A resizing along one axis, from its (new_size, old_size) matrix. Each new position reads a short run of old ones.
struct Resizing {
  struct Run {
    int64_t begin, end;
  };

  Resizing(const Tensor& matrix, int64_t old_size)
      : new_size(matrix.size(0)), old_size(old_size), weights(dense<const float>(matrix, new_size * old_size)) {
    for (const float* row = weights; row < weights + new_size * old_size; row += old_size) {
      int64_t begin = 0;
      int64_t end = old_size;
      while (begin < end && row[begin] == 0) {
        ++begin;
      }
      while (begin < end && row[end - 1] == 0) {
        --end;
      }
      runs.push_back({begin, end});
    }
  }

  // Calls body(source, weight) for each old position that the new `position` reads.
  template <typename Body>
  INLINE void for_sources(int64_t position, const Body& body) const {
    for (int64_t i = runs[position].begin; i < runs[position].end; ++i) {
      body(i, Vec<float>(weights[position * old_size + i]));
    }
  }

  const int64_t new_size, old_size;
  const float* weights;
  std::vector<Run> runs;  // Where each row of the matrix is not zero.
};

// One thread's cursor on the resized scores: choose a row, and then pixels in it.
// A pixel's scores are padded to whole vectors, with values that never win.
class ResizedScores {
 public:
  ResizedScores(const Tensor& scores, const Resizing& rows, const Resizing& columns)
      : C(scores.size(3)),
        padded_classes(at::round_up(C, LANES)),
        pixel(padded_classes),
        input(dense<const float>(scores, scores.numel())),
        rows(rows),
        columns(columns),
        current_row(columns.old_size * padded_classes) {}

  void go_to_row(int64_t image, int64_t y) {
    for (int64_t x = 0; x < columns.old_size; ++x) {
      float* to = &current_row[x * padded_classes];
      for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE {
        Vec<float> sum(0);
        rows.for_sources(y, [&](int64_t source, const Vec<float>& weight) INLINE {
          const float* from = input + ((image * rows.old_size + source) * columns.old_size + x) * C;
          sum = at::vec::fmadd(weight, load(from + i, n), sum);
        });
        store(to + i, Vec<float>::set(Vec<float>(-1e37f), sum, n), LANES);
      });
    }
  }

  // Fills `pixel`, and returns the first of its best classes.
  int64_t go_to_column(int64_t x) {
    for (int64_t i = 0; i < padded_classes; i += LANES) {
      Vec<float> score(0);
      columns.for_sources(x, [&](int64_t source, const Vec<float>& weight) INLINE {
        score = at::vec::fmadd(weight, load(&current_row[source * padded_classes + i], LANES), score);
      });
      store(&pixel[i], score, LANES);
    }
    return best_class(pixel.data());
  }

  // The same class for one of the row's columns before they are resized.
  int64_t best_before_resizing(int64_t x) const { return best_class(&current_row[x * padded_classes]); }

  const int64_t C, padded_classes;
  std::vector<float> pixel;  // The scores of the current pixel.

 private:
  int64_t best_class(const float* scores) const {
    Vec<float> best(-INFINITY);
    for (int64_t i = 0; i < padded_classes; i += LANES) {
      best = at::vec::maximum(best, load(scores + i, LANES));
    }
    const float largest = at::vec::vec_reduce_all<float>([](auto a, auto b) { return at::vec::maximum(a, b); }, best);
    for (int64_t i = 0; i < padded_classes; i += LANES) {
      // A bit for each lane that is not below the largest. Written so that NaN finds a class too.
      if (const unsigned winners = (load(scores + i, LANES) < Vec<float>(largest)).zero_mask()) {
        return std::min(C - 1, i + std::countr_zero(winners));
      }
    }
    return 0;
  }

  const float* input;
  const Resizing& rows;
  const Resizing& columns;
  std::vector<float> current_row;  // (w, padded_classes): resized in height, but not yet in width.
};

// Writes each resized pixel's best class to `out`, (N, H, W), in int32.
inline void resized_labels(const Tensor& scores, const Tensor& row_matrix, const Tensor& column_matrix,
                           const Tensor& out) {
  const Resizing rows(row_matrix, scores.size(1));
  const Resizing columns(column_matrix, scores.size(2));
  const int64_t H = rows.new_size;
  const int64_t W = columns.new_size;
  TORCH_CHECK(scores.size(3) > 0);
  int32_t* labels = dense<int32_t>(out, scores.size(0) * H * W);
  at::parallel_for(0, scores.size(0) * H, 1, [&](int64_t begin, int64_t end) FLATTEN {
    ResizedScores resized(scores, rows, columns);
    std::vector<int32_t> winners(columns.old_size);
    for (int64_t row = begin; row < end; ++row) {
      resized.go_to_row(row / H, row % H);
      for (int64_t x = 0; x < columns.old_size; ++x) {
        winners[x] = resized.best_before_resizing(x);
      }
      for (int64_t x = 0; x < W; ++x) {
        // A class that wins in every column that is read also wins between them.
        const auto first = winners.begin() + columns.runs[x].begin;
        const auto last = winners.begin() + columns.runs[x].end;
        const bool agree = first < last && std::equal(first + 1, last, first);
        labels[row * W + x] = agree ? *first : resized.go_to_column(x);
      }
    }
  });
}

// The height of bands of resized rows such that only neighbouring bands read the same row of the scores.
inline int64_t band_height(const Resizing& rows) {
  int64_t height = 1;
  for (int64_t y = 0; y < rows.new_size; ++y) {
    while (y + height < rows.new_size && rows.runs[y + height].begin < rows.runs[y].end) {
      ++height;
    }
  }
  return height;
}

// Adds the gradient of the summed loss to `grad`, which has the shape of `scores`.
// Adds each resized row's loss and its count of correct pixels to `totals`, (N, H, 2).
inline void resized_cross_entropy(const Tensor& scores, const Tensor& row_matrix, const Tensor& column_matrix,
                                  const Tensor& labels, int64_t ignore_index, const Tensor& grad,
                                  const Tensor& totals) {
  const Resizing rows(row_matrix, scores.size(1));
  const Resizing columns(column_matrix, scores.size(2));
  const int64_t N = scores.size(0);
  const int64_t C = scores.size(3);
  const int64_t H = rows.new_size;
  const int64_t W = columns.new_size;
  const int64_t* label_data = dense<const int64_t>(labels, N * H * W);
  float* grad_data = dense<float>(grad, scores.numel());
  double* total_data = dense<double>(totals, N * H * 2);
  // Even bands run first and odd ones after them, so no two threads add to the same row of `grad` at once.
  const int64_t band = band_height(rows);
  const int64_t band_pairs = at::ceil_div(H, 2 * band);
  for (int64_t parity : {0, 1}) {
    at::parallel_for(0, N * band_pairs, 1, [&](int64_t begin, int64_t end) FLATTEN {
      ResizedScores resized(scores, rows, columns);
      const int64_t padded_classes = resized.padded_classes;
      float* pixel = resized.pixel.data();
      std::vector<float> row_grad(columns.old_size * padded_classes);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / band_pairs;
        const int64_t top = (task % band_pairs * 2 + parity) * band;
        for (int64_t y = top; y < std::min(H, top + band); ++y) {
          const int64_t row = image * H + y;
          resized.go_to_row(image, y);
          std::fill(row_grad.begin(), row_grad.end(), 0.f);
          for (int64_t x = 0; x < W; ++x) {
            const int64_t label = label_data[row * W + x];
            if (label == ignore_index) {
              continue;
            }
            TORCH_CHECK_INDEX(0 <= label && label < C, "A mask has the label ", label, ", but the model has ", C,
                              " classes");
            const int64_t best = resized.go_to_column(x);
            const float largest = pixel[best];
            const float margin = largest - pixel[label];

            // Turns `pixel` into the softmax, times `sum`. Below -40, the gradients would be slow denormals.
            const float sum = row_sum<float>(padded_classes, [&](int64_t i, int64_t) INLINE {
              const auto exponent = load(pixel + i, LANES) - Vec<float>(largest);
              const auto exponential = at::vec::clamp_min(exponent, Vec<float>(-40.f)).exp();
              store(pixel + i, exponential, LANES);
              return exponential;
            });
            total_data[2 * row] += margin + std::log(sum);
            total_data[2 * row + 1] += best == label;

            // The pixel's gradient is the softmax, less 1 at the label. It goes back to the columns that were read.
            pixel[label] -= sum;
            columns.for_sources(x, [&](int64_t source, const Vec<float>& weight) INLINE {
              const auto scale = weight * Vec<float>(1 / sum);
              for (int64_t i = 0; i < padded_classes; i += LANES) {
                accumulate(&row_grad[source * padded_classes + i], scale * load(pixel + i, LANES), LANES);
              }
            });
          }

          // The row's gradient goes back to the rows that were read.
          rows.for_sources(y, [&](int64_t source, const Vec<float>& weight) INLINE {
            float* to = grad_data + (image * rows.old_size + source) * columns.old_size * C;
            for (int64_t x = 0; x < columns.old_size; ++x) {
              for_vectors<float>(C, [&](int64_t i, int64_t n) INLINE {
                accumulate(to + x * C + i, weight * load(&row_grad[x * padded_classes + i], n), n);
              });
            }
          });
        }
      }
    });
  }
}

}  // namespace mmcyclemlp
