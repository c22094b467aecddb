// Arithmetic across the lanes of vectors.
#pragma once

#include <utility>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

// Lane i of the result is lane picks[i] of a followed by b.
template <std::size_t... picks, class V>
MASKEDNCM_INLINE V shuffled(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, picks...);
#else
  using Picks = Vec<std::conditional_t<sizeof(a[0]) == 4, std::int32_t, std::int64_t>>;
  return __builtin_shuffle(a, b, Picks{picks...});
#endif
}

// Exchanges the upper half of each run of 2 * span lanes in a with the lower half in b.
template <int span, class T, std::size_t... lane>
MASKEDNCM_INLINE void exchange(Vec<T>& a, Vec<T>& b, std::index_sequence<lane...>) {
  constexpr int n = kLanes<T>;
  const Vec<T> low = shuffled<(lane & span ? n + lane - span : lane)...>(a, b);
  b = shuffled<(lane & span ? n + lane : lane + span)...>(a, b);
  a = low;
}

using FloatLanes = std::make_index_sequence<kLanes<float>>;

// Lane i is the sum of the lanes of vector(first + i). This takes a third of the operations that
// summing each vector alone would.
template <int span = 1, class Vector>
MASKEDNCM_INLINE Vec<float> lane_sums(int64_t first, const Vector& vector) {
  if constexpr (span == kLanes<float>) {
    return vector(first);
  } else {
    Vec<float> a = lane_sums<2 * span>(first, vector);
    Vec<float> b = lane_sums<2 * span>(first + span, vector);
    exchange<span, float>(a, b, FloatLanes{});
    return a + b;
  }
}

// Every lane gets the sum of the lanes that lie a multiple of `period` from it.
template <int period, std::size_t... lane>
MASKEDNCM_INLINE Vec<float> periodic_sums(Vec<float> x, std::index_sequence<lane...> lanes) {
  if constexpr (period == kLanes<float>) {
    return x;
  } else {
    return periodic_sums<2 * period>(x + shuffled<(lane ^ period)...>(x, x), lanes);
  }
}

// The first `period` lanes, over and over.
template <int period, std::size_t... lane>
MASKEDNCM_INLINE Vec<float> repeated(Vec<float> x, std::index_sequence<lane...>) {
  return shuffled<(lane % period)...>(x, x);
}

}  // namespace maskedncm::MASKEDNCM_ISA
