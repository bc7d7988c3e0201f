// The loads, stores and loops that all kernels share.
//
// Data lie in contiguous rows, which are walked one SIMD vector at a time. Throughout the kernels, `i` is where a
// vector starts in its row and `n` is how many of its lanes are in use. Half-precision values are widened to float.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>
#include <sys/mman.h>

// Runs a lambda in which `scalar_t` is the type of the tensor's values.
#define DISPATCH_FLOATS(tensor, name, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kBFloat16, at::kHalf, (tensor).scalar_type(), name, __VA_ARGS__)
// Inlines a function into its callers.
#define INLINE __attribute__((always_inline))
// Keeps a function out of its callers.
#define NOINLINE __attribute__((noinline))
// Inlines everything that a function calls.
#define FLATTEN __attribute__((flatten))

namespace mmcyclemlp {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

// The type in which values of type T are computed: double for double, and float for the rest.
template <typename T>
using Wide = at::opmath_type<T>;
template <typename T>
using Vec = at::vec::Vectorized<Wide<T>>;

constexpr int64_t LANES = Vec<float>::size();  // The floats in a vector.
constexpr int64_t CACHE_LINE = 16;             // The floats in a cache line.

template <typename T>
INLINE inline Vec<T> load(const T* from, int64_t count) {
  auto value = at::vec::Vectorized<T>::loadu(from, count);
  if constexpr (std::is_same_v<T, Wide<T>>) {
    return value;
  } else {
    return at::vec::convert<float>(value);
  }
}

template <typename T>
INLINE inline void store(T* to, const Vec<T>& value, int64_t count) {
  if constexpr (std::is_same_v<T, Wide<T>>) {
    value.store(to, count);
  } else {
    at::vec::convert<T>(value).store(to, count);
  }
}

template <typename T>
INLINE inline void accumulate(T* to, const Vec<T>& value, int64_t count) {
  store(to, load(to, count) + value, count);
}

// Calls body(i, n) for each vector of a row. Inlining makes `n` a constant in the loop.
template <typename T, typename Body>
INLINE inline void for_vectors(int64_t size, const Body& body) {
  constexpr int64_t lanes = Vec<T>::size();
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    body(i, lanes);
  }
  if (i < size) {
    body(i, size - i);
  }
}

// The sum over a row of term(i, n). Lanes past the end of the row are left out.
template <typename T, typename Term>
INLINE inline Wide<T> row_sum(int64_t size, const Term& term) {
  Vec<T> sum(0);
  for_vectors<T>(size, [&](int64_t i, int64_t n) INLINE {
    const Vec<T> next = sum + term(i, n);
    sum = n == Vec<T>::size() ? next : Vec<T>::set(sum, next, n);
  });
  return at::vec::vec_reduce_all<Wide<T>>([](auto a, auto b) { return a + b; }, sum);
}

// Calls body(row, chunk) in parallel. A chunk is a run of rows that one thread visits in order,
// so a sum for each chunk does not depend on the number of threads.
template <typename Body>
inline void for_rows(int64_t rows, int64_t chunks, const Body& body) {
  at::parallel_for(0, chunks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      for (int64_t row = rows * chunk / chunks; row < rows * (chunk + 1) / chunks; ++row) {
        body(row, chunk);
      }
    }
  });
}

// The number of rows, if all axes but the last are flattened.
inline int64_t row_count(const Tensor& x) { return x.numel() / std::max<int64_t>(1, x.size(-1)); }

// Asks the system to back a tensor with huge pages, as NumPy does for its arrays.
// Touching fresh memory a small page at a time costs a tenth of a pass through the model.
inline void prefer_huge_pages([[maybe_unused]] const Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t HUGE_PAGE = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  // The whole huge pages that lie inside the tensor.
  const uintptr_t begin = (start + HUGE_PAGE - 1) & -HUGE_PAGE;
  const uintptr_t end = (start + tensor.nbytes()) & -HUGE_PAGE;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

// The data of a contiguous tensor of `size` values. The kernels index raw memory, so layout and size are checked first.
template <typename T>
inline T* dense(const Tensor& tensor, int64_t size) {
  TORCH_CHECK(tensor.is_contiguous() && tensor.numel() == size, "mmcyclemlp: expected ", size,
              " contiguous values, got a tensor of shape ", tensor.sizes(), " and strides ", tensor.strides());
  if constexpr (std::is_const_v<T>) {
    return tensor.const_data_ptr<std::remove_const_t<T>>();
  } else {
    prefer_huge_pages(tensor);
    return tensor.mutable_data_ptr<T>();
  }
}

template <typename T = float>
inline const T* dense_or_null(const MaybeTensor& tensor, int64_t size) {
  return tensor ? dense<const T>(*tensor, size) : nullptr;
}

}  // namespace mmcyclemlp
