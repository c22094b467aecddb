// Random numbers that depend only on (seed, counter), so that no result depends on how the work
// was split, and a reference can repeat them (maskedncm_fast/reference/random.py).
#pragma once

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

// Chris Wellons's "lowbias32" hash is fold(mix(fold(x))). Both work on one uint32_t or on vectors.
template <class Bits>
MASKEDNCM_INLINE Bits fold(Bits x) {
  return x ^ (x >> 16);
}

template <class Bits>
MASKEDNCM_INLINE Bits mix(Bits x) {
  x = x * 0x7feb352du;
  return (x ^ (x >> 15)) * 0x846ca68bu;
}

// Several vectors of words, worked on in step. The hash is one long chain of dependent operations,
// and a processor overlaps such chains only when they are interleaved.
struct Interleaved {
  static constexpr int kCount = 4;
  Vec<std::uint32_t> words[kCount];

  template <class Operation>
  MASKEDNCM_INLINE Interleaved each(const Operation& operation) const {
    Interleaved result;
    MASKEDNCM_UNROLL
    for (int i = 0; i < kCount; ++i) result.words[i] = operation(words[i], i);
    return result;
  }
  MASKEDNCM_INLINE Interleaved operator+(std::uint32_t y) const {
    return each([=](auto x, int) { return x + y; });
  }
  MASKEDNCM_INLINE Interleaved operator*(std::uint32_t y) const {
    return each([=](auto x, int) { return x * y; });
  }
  MASKEDNCM_INLINE Interleaved operator^(std::uint32_t y) const {
    return each([=](auto x, int) { return x ^ y; });
  }
  MASKEDNCM_INLINE Interleaved operator>>(int y) const {
    return each([=](auto x, int) { return x >> y; });
  }
  MASKEDNCM_INLINE Interleaved operator^(const Interleaved& y) const {
    return each([&](auto x, int i) { return x ^ y.words[i]; });
  }
};

// 2^32 random words, chosen by a seed and a stream number.
struct RandomStream {
  std::uint32_t inner, outer;

  RandomStream(int64_t seed, int64_t stream) {
    std::uint64_t x = std::uint64_t(seed) * 0x9e3779b97f4a7c15u + std::uint64_t(stream) + 1;
    for (int round = 0; round < 2; ++round) x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93u;
    inner = std::uint32_t(x ^ (x >> 32));
    outer = std::uint32_t(x >> 32);
  }

  // hash(hash(counter + inner) ^ outer), less the two folds in the middle, which undo each other.
  template <class Bits>
  MASKEDNCM_INLINE Bits bits(Bits counter) const {
    return fold(mix(mix(fold(counter + inner)) ^ fold(outer)));
  }

  // The words at first, first + 1, and so on.
  MASKEDNCM_INLINE Vec<std::uint32_t> consecutive_bits(std::uint32_t first) const {
    return bits(counting(first));
  }

  // In [0, 1), in steps of 2^-24.
  MASKEDNCM_INLINE float uniform(std::uint32_t counter) const {
    return float(bits(counter) >> 8) * 0x1p-24f;
  }
  MASKEDNCM_INLINE Vec<float> consecutive_uniforms(std::uint32_t first) const {
    return as_uniforms(consecutive_bits(first));
  }

  // The same for `count` counters, a multiple of 64.
  void fill_uniforms(std::uint32_t first, int64_t count, float* out) const {
    constexpr int lanes = kLanes<float>;
    const RandomStream key = *this;  // in registers, where a store to `out` cannot change it
    Interleaved counters =
        Interleaved{}.each([=](auto, int i) { return counting(first + i * lanes); });
    for (int64_t at = 0; at < count; at += Interleaved::kCount * lanes) {
      const Interleaved drawn = key.bits(counters);
      MASKEDNCM_UNROLL
      for (int i = 0; i < Interleaved::kCount; ++i)
        store(out + at + i * lanes, as_uniforms(drawn.words[i]));
      counters = counters + Interleaved::kCount * lanes;
    }
  }

  static MASKEDNCM_INLINE Vec<std::uint32_t> counting(std::uint32_t first) {
    Vec<std::uint32_t> counters{};
    MASKEDNCM_UNROLL
    for (int lane = 0; lane < kLanes<std::uint32_t>; ++lane) counters[lane] = lane;
    return counters + first;
  }

 private:
  static MASKEDNCM_INLINE Vec<float> as_uniforms(Vec<std::uint32_t> words) {
    return __builtin_convertvector(Vec<std::int32_t>(words >> 8), Vec<float>) * 0x1p-24f;
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA
