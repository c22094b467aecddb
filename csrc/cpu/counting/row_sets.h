// Sets of a tile's rows, a bit for each: making them from codes, and intersecting them.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

using Word = std::uint64_t;
constexpr int64_t kTile = 8192, kWords = kTile / 64;

// A vector of bits, one for each of as many codes: whether it is `state`. The rows are shuffled,
// but in the same way for every column, and nothing else matters.
template <class Code>
MASKEDNCM_INLINE Vec<Word> matches(const Code* codes, Code state) {
  Vec<Code> bits{};
  MASKEDNCM_UNROLL
  for (int bit = 0; bit < 8 * int(sizeof(Code)); ++bit) {
    const auto equal = load(codes + bit * kLanes<Code>) == state;
#ifdef __AVX512BW__
    bits = equal ? bits + Code(1 << bit) : bits;  // one masked instruction
#else
    bits = bits + bits - Vec<Code>(equal);
#endif
  }
  return Vec<Word>(bits);
}

// Adds three bits in each position. Their sum is left in `low`, and the carry is returned.
MASKEDNCM_INLINE Vec<Word> carry_save(Vec<Word>& low, Vec<Word> a, Vec<Word> b) {
#ifdef __AVX512F__
  constexpr int majority = 0xe8, parity = 0x96;
  const __m512i x = __m512i(a), y = __m512i(b), z = __m512i(low);
  low = Vec<Word>(_mm512_ternarylogic_epi64(x, y, z, parity));
  return Vec<Word>(_mm512_ternarylogic_epi64(x, y, z, majority));
#else
  const Vec<Word> odd = a ^ b, carry = (a & b) | (odd & low);
  low ^= odd;
  return carry;
#endif
}

// How many bits of each word are set. From AVX2 on, each half byte is looked up in a register.
MASKEDNCM_INLINE Vec<Word> set_bits(Vec<Word> words) {
#if defined(__AVX2__) && !defined(MASKEDNCM_VECTOR_BYTES)
  constexpr Word to_7 = 0x0302020102010100, to_15 = 0x0403030203020201, half = 0x0f0f0f0f0f0f0f0f;
  const Vec<Word> low = words & half, high = words >> 4 & half;
#ifdef __AVX512BW__
  const __m512i table{to_7, to_15, to_7, to_15, to_7, to_15, to_7, to_15};
  const __m512i bytes =
      _mm512_shuffle_epi8(table, __m512i(low)) + _mm512_shuffle_epi8(table, __m512i(high));
  return Vec<Word>(_mm512_sad_epu8(bytes, __m512i{}));
#else
  const __m256i table{to_7, to_15, to_7, to_15};
  const __m256i bytes =
      _mm256_shuffle_epi8(table, __m256i(low)) + _mm256_shuffle_epi8(table, __m256i(high));
  return Vec<Word>(_mm256_sad_epu8(bytes, __m256i{}));
#endif
#else
  MASKEDNCM_UNROLL
  for (int lane = 0; lane < kLanes<Word>; ++lane) words[lane] = __builtin_popcountll(words[lane]);
  return words;
#endif
}

// Harley and Seal's adders: adds 2^level vectors of an intersection, from `word` on, to binary
// counters for each position, and returns the carry out of the last.
template <bool keep, int level>
MASKEDNCM_INLINE Vec<Word> add_common(const Word* a, const Word* b, Word* both, int64_t word,
                                      Vec<Word>* digits) {
  if constexpr (level == 0) {
    const Vec<Word> common = load(a + word) & load(b + word);
    if (keep) store(both + word, common);
    return common;
  } else {
    const int64_t middle = word + (kLanes<Word> << (level - 1));
    const Vec<Word> first = add_common<keep, level - 1>(a, b, both, word, digits);
    const Vec<Word> second = add_common<keep, level - 1>(a, b, both, middle, digits);
    return carry_save(digits[level - 1], first, second);
  }
}

// The size of an intersection, which is left in `both` if `keep`.
template <bool keep>
MASKEDNCM_INLINE int64_t intersect(const Word* a, const Word* b, Word* both) {
  constexpr int levels = 3;
  Vec<Word> digits[levels] = {}, count{};
  _Pragma("GCC unroll 4") for (int64_t word = 0; word < kWords; word += kLanes<Word> << levels) {
    count += set_bits(add_common<keep, levels>(a, b, both, word, digits));
  }
  MASKEDNCM_UNROLL
  for (int level = levels - 1; level >= 0; --level) count += count + set_bits(digits[level]);
  return lane_sum(count);
}

}  // namespace maskedncm::MASKEDNCM_ISA
