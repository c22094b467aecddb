// Sums and maps over the rows of a sample, each series being one contiguous array.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/discovery/variable_blocks.h"

namespace maskedncm::MASKEDNCM_ISA::rows {

using V = Vec<double>;
using Series = std::vector<double>;
using Design = std::vector<const double*>;
constexpr int kStep = kLanes<double>;
constexpr double kRidge = 1e-9;

// The mean of f(series...) over n rows.
template <class F, class... Pointers>
MASKEDNCM_INLINE double mean(int64_t n, F f, Pointers... series) {
  V even{}, odd{};
  int64_t i = 0;
  for (; i + 2 * kStep <= n; i += 2 * kStep) {
    even += f(load(series + i)...);
    odd += f(load(series + i + kStep)...);
  }
  double sum = lane_sum(even + odd);
  for (; i < n; i += kStep) {
    const V last = f(load_first(series + i, n - i)...);
    for (int lane = 0; lane < kStep && i + lane < n; ++lane) sum += last[lane];
  }
  return sum / double(n);
}

template <class F, class... Pointers>
MASKEDNCM_INLINE void map(double* out, int64_t n, F f, Pointers... series) {
  int64_t i = 0;
  for (; i + kStep <= n; i += kStep) store(out + i, f(load(series + i)...));
  if (i < n) store_first(out + i, f(load_first(series + i, n - i)...), n - i);
}

inline double mean_of(int64_t n, const double* a) {
  return mean(n, [](V x) { return x; }, a);
}

inline double mean_product(int64_t n, const double* a, const double* b) {
  return mean(n, [](V x, V y) { return x * y; }, a, b);
}

inline void centre(Series& series) {
  const double middle = mean_of(series.size(), series.data());
  for (double& value : series) value -= middle;
}

// out += the sum of weights[k] * design[k].
inline void add_terms(Series& out, const Design& design, const Series& weights) {
  for (std::size_t k = 0; k < design.size(); ++k) {
    const auto add = [weight = weights[k]](V sum, V x) { return sum + weight * x; };
    if (weights[k] != 0) map(out.data(), out.size(), add, out.data(), design[k]);
  }
}

MASKEDNCM_INLINE V absolute(V x) { return max(x, -x); }

// The logarithm of a positive, normal number, to about 1e-14.
MASKEDNCM_INLINE V logarithm(V x) {
  using Bits = Vec<std::uint64_t>;
  // This splits x into a power of two and a rest between the roots of 1/2 and 2.
  constexpr std::uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
  const Bits exponent = (Bits(x) + (one - root_half)) >> 52;
  const V power = V(exponent | 0x4330000000000000) - (0x1p52 + 1023);
  const V rest = V(Bits(x) - (exponent << 52) + one);
  const V s = (rest - 1) / (rest + 1), square = s * s;
  V series{};
  MASKEDNCM_UNROLL
  for (int odd = 15; odd > 0; odd -= 2) series = series * square + 2. / odd;
  return series * s + power * 0.6931471805599453;
}

// The mean of weights * design[a] * design[b], for every a and b.
inline Padded<double> weighted_moments(const Design& design, const Series& weights) {
  constexpr int64_t kChunk = 128;  // rows, so that a chunk of every series stays in cache
  constexpr int kTile = kVectorRegisters == 32 ? 4 : 2;
  const int64_t n = weights.size(), size = design.size(), padded = round_up(size, kTile);
  Padded<double> sums(padded, padded), chunk(padded, kChunk);
  Padded<double> partial(padded * padded, kStep);
  for (int64_t start = 0; start < n; start += kChunk) {
    const int64_t count = std::min(kChunk, n - start);
    double roots[kChunk] = {};
    map(roots, count, [](V w) { return vector_sqrt(w); }, &weights[start]);
    for (int64_t a = 0; a < size; ++a) {
      map(chunk[a], count, [](V x, V root) { return x * root; }, design[a] + start, &roots[0]);
      std::fill(chunk[a] + count, chunk[a] + kChunk, 0.);
    }
    for (int64_t a = 0; a < padded; a += kTile) {
      for (int64_t b = a; b < padded; b += kTile) {
        V tile[kTile * kTile];
        const auto cell = [&](int k) { return partial[(a + k / kTile) * padded + b + k % kTile]; };
        MASKEDNCM_UNROLL
        for (int k = 0; k < kTile * kTile; ++k) tile[k] = load(cell(k));
        const double *left = chunk[a], *right = chunk[b];
        for (int64_t i = 0; i < kChunk; i += kStep) {
          MASKEDNCM_UNROLL
          for (int k = 0; k < kTile * kTile; ++k) {
            tile[k] += load(left + k / kTile * kChunk + i) * load(right + k % kTile * kChunk + i);
          }
        }
        MASKEDNCM_UNROLL
        for (int k = 0; k < kTile * kTile; ++k) store(cell(k), tile[k]);
      }
    }
  }
  for (int64_t a = 0; a < size; ++a) {
    for (int64_t b = a; b < size; ++b) {
      sums[a][b] = sums[b][a] = lane_sum(load(partial[a * padded + b])) / double(n);
    }
  }
  return sums;
}

}  // namespace maskedncm::MASKEDNCM_ISA::rows
