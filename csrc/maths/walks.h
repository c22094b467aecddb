// The log-det acyclicity as a sum over walks, on the CPU and on a GPU.
//
// `walks` starts as m / s. Node k is eliminated by adding the walks that pass through it:
//
//   walks[i][j] += walks[i][k] * any_number_of(walks[k][k]) * walks[k][j]
//
// It ends as (I - m / s)^-1 - I. The pivots are 1 - walks[k][k], and for m >= 0 they are all
// positive exactly when the spectral radius is under s. NaN anywhere reaches a pivot.
#pragma once

#include <cmath>
#include <limits>

#include "maths/shared.h"

namespace maskedncm {

// An entry that overflows is held here, so that it still vanishes against an exact zero.
template <class T>
constexpr T kMostWalks = std::numeric_limits<T>::max();

template <class T>
MASKEDNCM_SHARED T capped_walks(T walks) {
  return walks > kMostWalks<T> ? kMostWalks<T> : walks;
}

template <class T>
MASKEDNCM_SHARED T as_walk(T entry, T s) {
  const T walk = capped_walks(entry / s);
  return entry < 0 ? std::numeric_limits<T>::quiet_NaN() : walk;
}

// 1 + loops + loops^2 + ... Where that diverges the value is settled, and zero keeps NaN away.
template <class T>
MASKEDNCM_SHARED T any_number_of(T loops) {
  return loops < 1 ? 1 / (1 - loops) : 0;
}

template <class T>
MASKEDNCM_SHARED T log_det_term(T loops) {
  return loops >= 1 ? std::numeric_limits<T>::infinity() : -std::log1p(-loops);
}

// An entry of the gradient, from the transposed entry of `walks`.
template <class T>
MASKEDNCM_SHARED T walk_gradient(T walks, bool on_diagonal, T s, T value) {
  if (!(value <= kMostWalks<T>)) return value;
  return walks < kMostWalks<T> ? (walks + T(on_diagonal)) / s : std::numeric_limits<T>::infinity();
}

}  // namespace maskedncm
