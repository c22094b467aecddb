// Vectors as wide as the instruction set being compiled, and the maths that kernels share.
//
// Vec<T> is a compiler vector: + - * /, comparisons, `mask ? a : b` and v[lane] all work on it.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <new>
#include <type_traits>

#include "runtime/kernel.h"

#define MASKEDNCM_INLINE inline __attribute__((always_inline))
#define MASKEDNCM_UNROLL _Pragma("GCC unroll 32")

namespace maskedncm::MASKEDNCM_ISA {

#if defined(MASKEDNCM_VECTOR_BYTES)  // lets a narrower processor check the wide code
constexpr int kVectorBytes = MASKEDNCM_VECTOR_BYTES, kVectorRegisters = 32;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T, int bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(bytes)));
  typedef T unaligned __attribute__((vector_size(bytes), aligned(sizeof(T)), may_alias));
};

template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;

constexpr int64_t round_up(int64_t n, int64_t multiple) {
  return (n + multiple - 1) / multiple * multiple;
}

template <class T>
MASKEDNCM_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kVectorBytes>::unaligned*>(from);
}

template <class T>
MASKEDNCM_INLINE void store(T* to, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T, kVectorBytes>::unaligned*>(to) = value;
}

template <class T>
MASKEDNCM_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// The first `count` lanes from memory, and `fill` in the rest.
template <class T>
MASKEDNCM_INLINE Vec<T> load_first(const T* from, int64_t count, T fill = 0) {
  if (count >= kLanes<T>) return load(from);
  Vec<T> value = splat(fill);
  for (int64_t lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
}

template <class T>
MASKEDNCM_INLINE void store_first(T* to, Vec<T> value, int64_t count) {
  if (count >= kLanes<T>) return store(to, value);
  for (int64_t lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

// Asks for `count` elements from `first` on, for the first or second level of cache. They need not
// exist, so their address is worked out as a number.
template <int level, class T>
MASKEDNCM_INLINE void prefetch(const T* data, int64_t first, int64_t count) {
  const std::uintptr_t start = std::uintptr_t(data) + first * sizeof(T);
  _Pragma("GCC unroll 16") for (std::size_t at = 0; at < count * sizeof(T); at += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + at), 0, 4 - level);
  }
}

// As the hardware does, both return b when either is NaN.
template <class V>
MASKEDNCM_INLINE V max(V a, V b) {
  return a > b ? a : b;
}
template <class V>
MASKEDNCM_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V, class Combine>
MASKEDNCM_INLINE LaneOf<V> reduce_lanes(V value, Combine combine) {
  using T = LaneOf<V>;
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return combine(T(value[0]), T(value[1]));
  } else {
    typename VectorOf<T, sizeof(V) / 2>::type halves[2];
    std::memcpy(halves, &value, sizeof(V));
    return reduce_lanes(combine(halves[0], halves[1]), combine);
  }
}

template <class V>
MASKEDNCM_INLINE LaneOf<V> lane_sum(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return a + b; });
}

template <class V>
MASKEDNCM_INLINE LaneOf<V> lane_max(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return a > b ? a : b; });
}

template <class V>
MASKEDNCM_INLINE V vector_sqrt(V x) {
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane) {
    if constexpr (sizeof(x[0]) == 4) {
      x[lane] = __builtin_sqrtf(x[lane]);
    } else {
      x[lane] = __builtin_sqrt(x[lane]);
    }
  }
  return x;
}

// e^x to about two units in the last place. NaN stays NaN. It is zero below -87 (float) or -708
// (double), and infinite above 88 or 709, unless the caller knows that x lies between.
template <bool is_in_range = false, class V>
MASKEDNCM_INLINE V vector_exp(V x) {
  using T = LaneOf<V>;
  constexpr bool single = sizeof(T) == 4;
  using Bits = Vec<std::conditional_t<single, std::uint32_t, std::uint64_t>>;
  constexpr int mantissa_bits = single ? 23 : 52, degree = single ? 7 : 13;
  constexpr T lowest = single ? -87 : -708, highest = single ? 88 : 709;
  // Adding this rounds to a whole number, which lands in the low bits with the exponent's bias.
  constexpr T rounder = single ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  // log 2 in two parts, the first short enough for its multiples to be exact.
  constexpr T log2_head = 0.693145751953125, log2_tail = 1.42860682030941723212e-6;

  const V shifted = x * T(1.4426950408889634) + rounder;
  const V power = shifted - rounder;
  const V rest = x - power * log2_head - power * log2_tail;
  double coefficient = 1;
  MASKEDNCM_UNROLL
  for (int term = 2; term <= degree; ++term) coefficient /= term;
  V series = splat(T(coefficient));
  MASKEDNCM_UNROLL
  for (int term = degree; term > 0; --term) {
    coefficient *= term;
    series = series * rest + T(coefficient);
  }
  const V result = series * V(Bits(shifted) << mantissa_bits);
  if (is_in_range) return result;
  return x < lowest ? V{} : (x > highest ? splat(std::numeric_limits<T>::infinity()) : result);
}

// Scratch memory that starts on a cache line, since misaligned rows slow a product by up to 40%.
template <class T>
class Aligned {
 public:
  Aligned() = default;
  // The elements start at zero unless `zeroed` is false.
  explicit Aligned(int64_t size, bool zeroed = true) {
    // Not the aligned `new`: glibc often cannot reuse a block that it aligned for the next of the
    // same size, so memory would grow with every call of a kernel.
    const std::size_t bytes = elements({size, sizeof(T)}) + kLine;
    std::size_t room = bytes + kLine;
    void* const block = ::operator new(room);
    void* start = block;
    data_ = {static_cast<T*>(std::align(kLine, bytes, start, room)), Release{block}};
    if (zeroed) std::memset(data_.get(), 0, size * sizeof(T));
  }
  T* data() const { return data_.get(); }
  T& operator[](int64_t index) const { return data_.get()[index]; }

 private:
  static constexpr std::size_t kLine = 64;
  struct Release {
    void* block;
    void operator()(T*) const { ::operator delete(block); }
  };
  std::unique_ptr<T, Release> data_;
};

}  // namespace maskedncm::MASKEDNCM_ISA
