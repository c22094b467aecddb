// exp(M) - I by scaling and squaring. Defined by reference.acyclicity.exp_minus_identity.
//
// The identity is never added, so for M >= 0 every entry keeps its relative accuracy, however
// small it is, and an entry that no walk reaches is exactly zero.
#pragma once

#include <cmath>

#include "cpu/common/gemm.h"
#include "maths/squarings.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {

// The diagonal blocks of a block upper-triangular matrix: index i lies in [begin[i], end[i]).
struct DiagonalBlocks {
  const int64_t* begin = nullptr;
  const int64_t* end = nullptr;
};

namespace exponential {

constexpr int kBuffers = 6;

// Rows a multiple of 512 bytes apart would fight over a few cache sets.
template <class T>
constexpr int64_t stride_for(int64_t n) {
  const int64_t width = round_up(n, kLanes<T>);
  return width * sizeof(T) % 512 == 0 ? width + 64 / int64_t(sizeof(T)) : width;
}

// The same share of all walks is e^norm norm^11 / (11! 2^(10 s)) at most. That asks for fewer
// squarings where walks of one or two steps leave no entry faint. `square` is m m / `scale`.
template <class T>
double squarings_if_dense(int64_t n, int64_t stride, const T* m, const T* square, T scale,
                          double norm) {
  Vec<T> least = splat(std::numeric_limits<T>::max());
  const int64_t last = n - kLanes<T>;
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t column = 0; column < n; column += kLanes<T>) {
      const int64_t i = row * stride + std::min(column, last);
      const Vec<T> one = load(m + i), two = load(square + i) * (scale / 2);
      least = min(least, max(one, -one) + max(two, -two));
    }
  }
  const double faintest = -lane_max(-least);
  return squarings_to_gain<T>(11 * std::log2(norm) + 1.443 * norm - std::log2(faintest));
}

// The smaller of the largest absolute row sum and column sum, or NaN.
template <class T>
T norm_of(const T* m, int64_t n, int64_t stride, T* column_sums) {
  std::fill_n(column_sums, stride, T(0));
  T by_row = 0;
  for (int64_t row = 0; row < n; ++row) {
    Vec<T> sums{};
    for (int64_t column = 0; column < n; column += kLanes<T>) {
      const Vec<T> entries = load(m + row * stride + column), sizes = max(-entries, entries);
      sums += sizes;
      store(column_sums + column, load(column_sums + column) + sizes);
    }
    const T sum = lane_sum(sums);
    if (sum != sum) return sum;
    by_row = std::max(by_row, sum);
  }
  return std::min(by_row, *std::max_element(column_sums, column_sums + n));
}

// c += a * b, skipping the tiles that `blocks` says are zero.
template <class T>
void add_product(int64_t n, int64_t stride, DiagonalBlocks blocks, const T* a, const T* b, T* c) {
  const int64_t width = round_up(n, kLanes<T>);
  if (n <= 64) return gemm(n, width, n, row_major(a, stride), b, stride, c, stride, true);
  constexpr int64_t tile_rows = 48, tile_columns = 4 * kLanes<T>, tile_depth = 256;
  const int workers = n < 160 ? 1 : workers_for(n, tile_rows);
  for_each_worker(workers, [&](int worker) {
    for (int64_t row = worker * tile_rows; row < n; row += workers * tile_rows) {
      const int64_t first = blocks.begin ? blocks.begin[row] : 0;
      for (int64_t inner = first; inner < n; inner += tile_depth) {
        for (int64_t column = 0; column < width; column += tile_columns) {
          const int64_t columns = std::min(tile_columns, width - column);
          const int64_t last = blocks.end ? blocks.end[std::min(n, column + columns) - 1] : n;
          if (last <= inner) continue;
          gemm(std::min(tile_rows, n - row), columns, std::min(tile_depth, last - inner),
               row_major(a + row * stride + inner, stride), b + inner * stride + column, stride,
               c + row * stride + column, stride, true);
        }
      }
    }
  });
}

// Returns false, with `out` untouched, unless every entry is finite.
template <class T>
bool copy_if_finite(int64_t n, const T* from, int64_t stride, T* out, int64_t out_stride) {
  Vec<T> nan_unless_finite{};
  for (int64_t i = 0; i < n * stride; i += kLanes<T>) nan_unless_finite += load(from + i) * T(0);
  if (lane_sum(nan_unless_finite) != 0) return false;
  for (int64_t row = 0; row < n; ++row) std::copy_n(from + row * stride, n, out + row * out_stride);
  return true;
}

}  // namespace exponential

// How many elements of scratch exp_minus_identity needs for matrices of up to n rows.
template <class T>
int64_t exp_scratch_size(int64_t n) {
  return elements({exponential::kBuffers, n, round_up(n, kLanes<T>) + 64 / int64_t(sizeof(T))});
}

// out = exp(m) - I for row-major [n, n] matrices, which may be the same memory. `scratch` is best
// Aligned, and need not be cleared. Returns false, with `out` untouched, if m holds NaN or the
// result overflows.
template <class T>
bool exp_minus_identity(int64_t n, const T* m, int64_t m_stride, T* out, int64_t out_stride,
                        T* scratch, DiagonalBlocks blocks = {}) {
  using namespace exponential;
  if (n == 0) return true;
  const int64_t stride = stride_for<T>(n), size = n * stride;
  T *sum = scratch, *x = sum + size, *x2 = x + size, *x3 = x2 + size, *p = x3 + size, *q = p + size;
  const auto each_vector = [size](auto visit) {
    for (int64_t i = 0; i < size; i += kLanes<T>) visit(i);
  };

  std::fill_n(sum, size, T(0));
  for (int64_t row = 0; row < n; ++row) std::copy_n(m + row * m_stride, n, sum + row * stride);
  const T norm = norm_of(sum, n, stride, x);
  if (!std::isfinite(norm)) return false;
  int squarings = squarings_for<T>(n, norm);

  // With x = m / 2^s, `sum` becomes 2^s (exp(x) - I) = m + (x / 2! + ... + x^9 / 10!) m. Carrying
  // the factor 2^s keeps the small entries of a badly scaled matrix from underflowing.
  const auto scale_into_x = [&](int halvings) {
    // In two parts, since 2^-halvings may itself underflow.
    const T first = std::ldexp(T(1), -(halvings / 2)), second = halvings % 2 ? first / 2 : first;
    each_vector([=](int64_t i) { store(x + i, load(sum + i) * first * second); });
  };
  const auto three_terms = [&](T* to, T c1, T c2, T c3) {
    each_vector([=](int64_t i) {
      store(to + i, c1 * load(x + i) + c2 * load(x2 + i) + c3 * load(x3 + i));
    });
  };
  const auto add_to_sum = [&](const T* factor) {
    std::copy_n(sum, size, q);
    add_product(n, stride, blocks, factor, sum, q);
    std::swap(sum, q);
  };
  scale_into_x(squarings);
  std::fill_n(x2, 2 * size, T(0));
  add_product(n, stride, blocks, x, x, x2);
  if (n >= std::max(kLanes<T>, 16) && squarings < 16) {
    const T scale = std::ldexp(T(1), 2 * squarings);
    const double fewer = squarings_if_dense(n, stride, sum, x2, scale, norm);
    if (norm > 0 && fewer < squarings) {
      const T growth = std::ldexp(scale, -2 * int(fewer));
      each_vector([=](int64_t i) { store(x2 + i, load(x2 + i) * growth); });
      scale_into_x(squarings = int(fewer));
    }
  }
  add_product(n, stride, blocks, x2, x, x3);
  three_terms(p, 1. / 40320, 1. / 362880, 1. / 3628800);
  three_terms(q, 1. / 120, 1. / 720, 1. / 5040);
  add_product(n, stride, blocks, x3, p, q);
  three_terms(p, 1. / 2, 1. / 6, 1. / 24);
  add_product(n, stride, blocks, x3, q, p);
  add_to_sum(p);

  // F <- 2 F + F F, for F = sum / 2^left.
  for (int left = squarings; left > 0; --left) {
    scale_into_x(left + 1);
    add_to_sum(x);
  }

  return copy_if_finite(n, sum, stride, out, out_stride);
}

}  // namespace maskedncm::MASKEDNCM_ISA
