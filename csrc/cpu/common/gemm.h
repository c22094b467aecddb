// A register-blocked matrix product on one thread, for operands that fit in cache.
#pragma once

#include <algorithm>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

// The left operand is read one element at a time, so it may have any strides.
template <class T>
struct Strided {
  const T* data;
  int64_t row_stride, column_stride;
};

template <class T>
Strided<T> row_major(const T* data, int64_t row_stride) {
  return {data, row_stride, 1};
}

// The transpose of a row-major matrix, without a copy.
template <class T>
Strided<T> transposed(const T* data, int64_t row_stride) {
  return {data, 1, row_stride};
}

// Calls finish(row, column, vector) with each vector of one rows x vectors block of a * b.
template <int rows, int vectors, class T, class Finish>
MASKEDNCM_INLINE void product_block(int64_t row, int64_t column, int64_t k, Strided<T> a,
                                    const T* b, int64_t b_stride, const Finish& finish) {
  Vec<T> sums[rows][vectors] = {};
  const T* left = a.data + row * a.row_stride;
  const T* right = b + column;
  _Pragma("GCC unroll 2") for (int64_t p = 0; p < k; ++p) {
    Vec<T> line[vectors];
    MASKEDNCM_UNROLL
    for (int j = 0; j < vectors; ++j) line[j] = load(right + j * kLanes<T>);
    MASKEDNCM_UNROLL
    for (int i = 0; i < rows; ++i) {
      const Vec<T> factor = splat(left[i * a.row_stride]);
      MASKEDNCM_UNROLL
      for (int j = 0; j < vectors; ++j) sums[i][j] += factor * line[j];
    }
    left += a.column_stride;
    right += b_stride;
  }
  MASKEDNCM_UNROLL
  for (int i = 0; i < rows; ++i) {
    MASKEDNCM_UNROLL
    for (int j = 0; j < vectors; ++j) finish(row + i, column + j * kLanes<T>, sums[i][j]);
  }
}

template <int vectors, class T, class Finish>
MASKEDNCM_INLINE void product_panel(int64_t m, int64_t column, int64_t k, Strided<T> a, const T* b,
                                    int64_t b_stride, const Finish& finish) {
  int64_t row = 0;
  // Eight rows left go as four and four, since a block of two cannot keep the multipliers busy.
  for (; m - row >= 6 && m - row != 8; row += 6) {
    product_block<6, vectors>(row, column, k, a, b, b_stride, finish);
  }
  for (; m - row >= 4; row += 4) product_block<4, vectors>(row, column, k, a, b, b_stride, finish);
  for (; row < m; ++row) product_block<1, vectors>(row, column, k, a, b, b_stride, finish);
}

// The [m, n] product of a [m, k] and row-major b [k, n], handed to finish(row, column, vector) one
// vector at a time, which lets a caller fuse a bias or an activation. n is a multiple of kLanes<T>.
template <class T, class Finish>
void product(int64_t m, int64_t n, int64_t k, Strided<T> a, const T* b, int64_t b_stride,
             const Finish finish) {
  constexpr int lanes = kLanes<T>;
  int64_t column = 0;
  if constexpr (kVectorRegisters == 32) {
    for (; n - column >= 4 * lanes; column += 4 * lanes) {
      product_panel<4>(m, column, k, a, b, b_stride, finish);
    }
  }
  for (; n - column >= 2 * lanes; column += 2 * lanes) {
    product_panel<2>(m, column, k, a, b, b_stride, finish);
  }
  if (column < n) product_panel<1>(m, column, k, a, b, b_stride, finish);
}

// c = a * b, or c += a * b, for any sizes. It is fastest when n is a multiple of kLanes<T>.
template <class T>
__attribute__((noinline)) void gemm(int64_t m, int64_t n, int64_t k, Strided<T> a, const T* b,
                                    int64_t b_stride, T* c, int64_t c_stride,
                                    bool accumulate = false) {
  const int64_t whole = n / kLanes<T> * kLanes<T>;
  product(m, whole, k, a, b, b_stride, [=](int64_t row, int64_t column, Vec<T> sum) {
    T* target = c + row * c_stride + column;
    store(target, accumulate ? sum + load(target) : sum);
  });
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t column = whole; column < n; ++column) {
      T sum = accumulate ? c[row * c_stride + column] : 0;
      for (int64_t p = 0; p < k; ++p) {
        sum += a.data[row * a.row_stride + p * a.column_stride] * b[p * b_stride + column];
      }
      c[row * c_stride + column] = sum;
    }
  }
}

// Transposes one 4 x 4 block of floats in registers.
MASKEDNCM_INLINE void transpose_four(const float* from, int64_t from_stride, float* to,
                                     int64_t to_stride) {
  using Four = VectorOf<float, 16>;
  Four::type in[4], mixed[4];
  MASKEDNCM_UNROLL
  for (int i = 0; i < 4; ++i)
    in[i] = *reinterpret_cast<const Four::unaligned*>(from + i * from_stride);
  const auto zip = [](const Four::type* x, Four::type* y) {
    MASKEDNCM_UNROLL
    for (int i = 0; i < 2; ++i) {
      y[2 * i] = Four::type{x[i][0], x[i + 2][0], x[i][1], x[i + 2][1]};
      y[2 * i + 1] = Four::type{x[i][2], x[i + 2][2], x[i][3], x[i + 2][3]};
    }
  };
  zip(in, mixed);
  zip(mixed, in);
  MASKEDNCM_UNROLL
  for (int i = 0; i < 4; ++i) *reinterpret_cast<Four::unaligned*>(to + i * to_stride) = in[i];
}

// to [columns, rows] = the transpose of from [rows, columns].
template <class T>
void transpose(int64_t rows, int64_t columns, const T* from, int64_t from_stride, T* to,
               int64_t to_stride) {
  constexpr int64_t tile = 16;
  if constexpr (std::is_same_v<T, float>) {
    if (rows % tile == 0 && columns % 4 == 0) {
      for (int64_t first = 0; first < rows; first += tile) {
        for (int64_t column = 0; column < columns; column += 4) {
          MASKEDNCM_UNROLL
          for (int64_t row = first; row < first + tile; row += 4) {
            transpose_four(from + row * from_stride + column, from_stride,
                           to + column * to_stride + row, to_stride);
          }
        }
      }
      return;
    }
  }
  for (int64_t first = 0; first < rows; first += tile) {
    const int64_t last = std::min(rows, first + tile);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < last; ++row) {
        to[column * to_stride + row] = from[row * from_stride + column];
      }
    }
  }
}

}  // namespace maskedncm::MASKEDNCM_ISA
