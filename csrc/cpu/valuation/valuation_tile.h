// Arithmetic on a tile of samples. A tile has one row for each feature and one lane for each
// sample, so that layers of any width fill the vectors.
#pragma once

#include <utility>

#include "cpu/common/gemm.h"
#include "cpu/common/lanes.h"
#include "cpu/valuation/valuation_problem.h"

namespace maskedncm::MASKEDNCM_ISA::valuation {

// Rows are an odd number of cache lines apart, or a column would crowd into a few cache sets.
constexpr int64_t kTile = 64, kStride = kTile + 16;

template <class T>
MASKEDNCM_INLINE Vec<T> vector_sigmoid(Vec<T> x) {
  return T(1) / (T(1) + vector_exp(-x));
}

template <class T>
MASKEDNCM_INLINE Vec<T> vector_tanh(Vec<T> x) {
  return T(2) * vector_sigmoid<T>(x + x) - T(1);
}

// Calls visit(offset) for each vector of the first `rows` rows.
template <class T, class Visit>
MASKEDNCM_INLINE void each_vector(int64_t rows, int64_t lanes, const Visit& visit) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) visit(row * kStride + lane);
  }
}

// `product`, with wider blocks where there are too few rows to keep the multipliers busy.
template <class T, class Finish>
MASKEDNCM_INLINE void tile_product(int64_t m, int64_t n, int64_t k, Strided<T> a, const T* b,
                                   int64_t b_stride, const Finish& finish) {
  constexpr int64_t wide = 4 * kLanes<T>;
  if (m >= 4 || n % wide != 0) return product(m, n, k, a, b, b_stride, finish);
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t column = 0; column < n; column += wide) {
      product_block<1, 4>(row, column, k, a, b, b_stride, finish);
    }
  }
}

// out = max(weights * in + bias, floor). NaN stays NaN.
template <class T>
__attribute__((noinline)) void affine(int64_t outputs, int64_t inputs, int64_t lanes,
                                      Strided<T> weights, const T* bias, T floor, const T* in,
                                      T* out) {
  tile_product(outputs, lanes, inputs, weights, in, kStride,
               [=](int64_t row, int64_t lane, Vec<T> sum) {
                 store(out + row * kStride + lane, max(splat(floor), sum + bias[row]));
               });
}

// out = weights * in, and zero wherever `gate` is given and is not positive.
template <class T>
__attribute__((noinline)) void gated_product(int64_t outputs, int64_t inputs, int64_t lanes,
                                             Strided<T> weights, const T* in, const T* gate,
                                             T* out) {
  tile_product(outputs, lanes, inputs, weights, in, kStride,
               [=](int64_t row, int64_t lane, Vec<T> sum) {
                 const int64_t at = row * kStride + lane;
                 if (gate) sum = load(gate + at) <= T(0) ? Vec<T>{} : sum;
                 store(out + at, sum);
               });
}

template <int span, class T>
MASKEDNCM_INLINE void transpose_block(Vec<T> (&block)[kLanes<T>]) {
  MASKEDNCM_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (!(i & span)) {
      exchange<span, T>(block[i], block[i | span], std::make_index_sequence<kLanes<T>>{});
    }
  }
  if constexpr (span > 1) transpose_block<span / 2, T>(block);
}

// sums [rows, units] += left [rows, lanes] * the transpose of right [units, lanes].
// `scratch` holds kTile * (units + 16) elements.
template <class T>
__attribute__((noinline)) void add_outer_products(int64_t rows, int64_t units, int64_t lanes,
                                                  const T* left, const T* right, T* scratch,
                                                  T* sums) {
  constexpr int n = kLanes<T>;
  const int64_t stride = units | 16;
  for (int64_t unit = 0; unit < units; unit += n) {
    for (int64_t lane = 0; lane < lanes; lane += n) {
      Vec<T> block[n];
      MASKEDNCM_UNROLL
      for (int i = 0; i < n; ++i) block[i] = load(right + (unit + i) * kStride + lane);
      transpose_block<n / 2, T>(block);
      MASKEDNCM_UNROLL
      for (int i = 0; i < n; ++i) store(scratch + (lane + i) * stride + unit, block[i]);
    }
  }
  tile_product(rows, units, lanes, row_major(left, kStride), scratch, stride,
               [=](int64_t row, int64_t unit, Vec<T> sum) {
                 T* target = sums + row * units + unit;
                 store(target, load(target) + sum);
               });
}

template <class T>
void add_row_sums(int64_t rows, int64_t lanes, const T* tile, T* sums) {
  for (int64_t row = 0; row < rows; ++row) {
    Vec<T> sum{};
    for (int64_t lane = 0; lane < lanes; lane += kLanes<T>)
      sum += load(tile + row * kStride + lane);
    sums[row] += lane_sum(sum);
  }
}

// The output function, from one variable's logits to its values.
template <class T>
void squash(Index output, int64_t width, int64_t lanes, const T* logits, T* values) {
  if (output != kSoftmax) {
    return each_vector<T>(width, lanes, [&](int64_t at) {
      const Vec<T> x = load(logits + at);
      const Vec<T> share = vector_sigmoid<T>(output == kTanh ? x + x : x);
      store(values + at, output == kIdentity ? x : output == kTanh ? T(2) * share - T(1) : share);
    });
  }
  const int64_t end = width * kStride;
  for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) {
    Vec<T> largest = load(logits + lane), total{};
    for (int64_t at = lane; at < end; at += kStride) largest = max(largest, load(logits + at));
    for (int64_t at = lane; at < end; at += kStride) {
      store(values + at, vector_exp(load(logits + at) - largest));
      total += load(values + at);
    }
    for (int64_t at = lane; at < end; at += kStride) store(values + at, load(values + at) / total);
  }
}

// Moves squashed values to the nearest state. Adding `value - value` keeps NaN.
template <class T>
void round_values(Index output, int64_t width, int64_t lanes, const T* logits, T* values) {
  if (output == kIdentity) return;
  const Vec<T> on = splat(T(1)), off = splat(T(output == kTanh ? -1 : 0));
  const int64_t end = width * kStride;
  for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) {
    Vec<T> largest = load(logits + lane);
    for (int64_t at = lane; at < end; at += kStride) largest = max(largest, load(logits + at));
    for (int64_t at = lane; at < end; at += kStride) {
      const Vec<T> x = load(logits + at), value = load(values + at);
      const auto chosen = output == kSoftmax ? x == largest : x > T(0);
      // Only the first of equal logits is chosen.
      largest = chosen ? splat(std::numeric_limits<T>::quiet_NaN()) : largest;
      store(values + at, (chosen ? on : off) + (value - value));
    }
  }
}

// From the gradient of squashed values to that of the logits.
template <class T>
void squash_backward(Index output, int64_t width, int64_t lanes, const T* values,
                     const T* value_grad, T* logit_grad) {
  const int64_t end = width * kStride;
  for (int64_t lane = 0; lane < lanes; lane += kLanes<T>) {
    Vec<T> mean{};
    for (int64_t at = lane; at < end; at += kStride)
      mean += load(values + at) * load(value_grad + at);
    for (int64_t at = lane; at < end; at += kStride) {
      const Vec<T> y = load(values + at), grad = load(value_grad + at);
      store(logit_grad + at, logit_gradient(output, y, grad, mean));
    }
  }
}

}  // namespace maskedncm::MASKEDNCM_ISA::valuation
