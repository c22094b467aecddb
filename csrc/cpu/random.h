// Random numbers that depend only on (seed, counter), so that no result depends on how the work
// was split, and a reference can repeat them (maskedncm_fast/reference/random.py).
#pragma once

#include "cpu/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

// Works on one uint32_t or a vector of them. The constants are Chris Wellons's "lowbias32".
template <class Bits>
MASKEDNCM_INLINE Bits scramble(Bits x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// 2^32 random words, chosen by a seed and a stream number.
struct RandomStream {
  std::uint32_t inner, outer;

  RandomStream(int64_t seed, int64_t stream) {
    std::uint64_t x = std::uint64_t(seed) * 0x9e3779b97f4a7c15u + std::uint64_t(stream) + 1;
    for (int round = 0; round < 2; ++round) x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93u;
    inner = std::uint32_t(x ^ (x >> 32));
    outer = std::uint32_t(x >> 32);
  }

  template <class Bits>
  MASKEDNCM_INLINE Bits bits(Bits counter) const {
    return scramble(scramble(counter + inner) ^ outer);
  }

  // The words at first, first + 1, and so on.
  MASKEDNCM_INLINE Vec<std::uint32_t> consecutive_bits(std::uint32_t first) const {
    Vec<std::uint32_t> counters{};
    MASKEDNCM_UNROLL
    for (int lane = 0; lane < kLanes<std::uint32_t>; ++lane) counters[lane] = lane;
    return bits(counters + first);
  }

  // In [0, 1), in steps of 2^-24.
  MASKEDNCM_INLINE float uniform(std::uint32_t counter) const {
    return float(bits(counter) >> 8) * 0x1p-24f;
  }
  MASKEDNCM_INLINE Vec<float> consecutive_uniforms(std::uint32_t first) const {
    const auto whole = Vec<std::int32_t>(consecutive_bits(first) >> 8);
    return __builtin_convertvector(whole, Vec<float>) * 0x1p-24f;
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA
