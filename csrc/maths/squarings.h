// How many times a matrix exponential must square its series, on the CPU and on a GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "maths/shared.h"

namespace maskedncm {

template <class T>
MASKEDNCM_SHARED double squarings_to_gain(double bits) {
  constexpr double log2_factorial_11 = 25.25;
  return std::fmax(0., std::ceil((bits - log2_factorial_11 + std::numeric_limits<T>::digits) / 10));
}

// After s squarings, a series of degree 10 misses a share k^11 / (11! 2^(10 s)) at most of the
// walks of length k. Those that matter are a path, of up to n steps but not so long that it
// underflows, and about `norm` further steps.
template <class T>
MASKEDNCM_SHARED int squarings_for(std::int64_t n, double norm) {
  std::int64_t path = 1;
  for (double weight = norm; path < n && weight > std::numeric_limits<T>::min();) {
    weight *= norm / double(++path);
  }
  return int(squarings_to_gain<T>(11 * std::log2(path + norm)));
}

}  // namespace maskedncm
