// Codes for a column of whole numbers that span 256 values or fewer. Defined by pandas.factorize
// with sorting.
//
// values   One column. NaN, a fraction, a wider span or a huge value makes the kernel return 0.
// codes    Each row's position among the sorted distinct values.
// states   [256]; receives those values. Their number is returned.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/common/simd.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kBlock = 64, kGrain = 1 << 17;

template <class T>
using IntegerLike = std::conditional_t<sizeof(T) == 8, int64_t, std::int32_t>;

template <class T>
MASKEDNCM_INLINE IntegerLike<T> bits_of(T value) {
  IntegerLike<T> bits;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

// The integer that `value` is. It sets bits in `wrong` for a fraction, NaN or a very large number.
// A plain conversion would be undefined for some of those, and guarding it stops vectorisation.
template <class T>
MASKEDNCM_INLINE IntegerLike<T> as_integer(T value, IntegerLike<T>& wrong) {
  constexpr int digits = std::numeric_limits<T>::digits - 1;
  constexpr auto half = IntegerLike<T>(1) << (digits - 1);
  constexpr T rounder = 3 * T(half);  // adding it leaves a whole number in the low bits
  const T shifted = value + rounder;
  wrong |= (bits_of(shifted) ^ bits_of(rounder)) & -2 * half;
  wrong |= bits_of(shifted - rounder) ^ bits_of(value + T(0));
  return (bits_of(shifted) & (2 * half - 1)) - half;
}

// Writes each value's low byte, and widens [low, high]. False when a value is no 32-bit integer.
template <class T>
MASKEDNCM_INLINE bool narrow(const T* __restrict values, std::uint8_t* __restrict bytes,
                             int64_t count, std::int32_t& low, std::int32_t& high) {
  using Whole = std::conditional_t<sizeof(T) <= 2, T, std::int32_t>;
  Whole least = std::numeric_limits<Whole>::max(), most = std::numeric_limits<Whole>::min();
  IntegerLike<T> wrong = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = [&] {
      if constexpr (std::is_floating_point_v<T>) {
        return as_integer(values[i], wrong);
      } else {
        return values[i];
      }
    }();
    const Whole whole = Whole(value);
    if constexpr (sizeof(T) == 8) {
      wrong |= value ^ whole;
    } else if constexpr (std::is_same_v<T, std::uint32_t>) {
      wrong |= whole >> 31;
    }
    least = whole < least ? whole : least;
    most = whole > most ? whole : most;
    bytes[i] = std::uint8_t(whole);
  }
  low = std::min<std::int32_t>(low, least);
  high = std::max<std::int32_t>(high, most);
  return wrong == 0;
}

template <class T>
int64_t encode_small_numbers(In<T> values, Out<std::uint8_t> codes, Out<int64_t> states) {
  require(codes.size == values.size && states.size == 256, "the shapes disagree");
  struct Seen {
    std::int32_t low = INT32_MAX, high = INT32_MIN;
    bool whole = true;
    std::array<bool, 256> bytes{};
  };
  std::vector<Seen> slices(workers_for(values.size, kGrain));
  parallel_for(values.size, kGrain, [&](int64_t begin, int64_t end, int worker) {
    Seen seen;
    constexpr int64_t step = 16 * kBlock;  // a constant length, so that -O2 vectorises the loop
    for (int64_t at = begin; at < end && seen.whole; at += step) {
      seen.whole = end - at >= step
                       ? narrow(&values[at], &codes[at], step, seen.low, seen.high)
                       : narrow(&values[at], &codes[at], end - at, seen.low, seen.high);
    }
    if (seen.whole && begin < end) {
      seen.bytes[std::uint8_t(seen.low)] = seen.bytes[std::uint8_t(seen.high)] = true;
      // Most columns show every value in their span within the first few rows.
      const int64_t span = int64_t(seen.high) - seen.low + 1;
      for (int64_t at = begin; at < end && span <= 256; at += 4096) {
        if (std::count(seen.bytes.begin(), seen.bytes.end(), true) == span) break;
        for (int64_t i = at; i < std::min(end, at + 4096); ++i) seen.bytes[codes[i]] = true;
      }
    }
    slices[worker] = seen;
  });

  Seen all;
  for (const Seen& slice : slices) {
    all.low = std::min(all.low, slice.low);
    all.high = std::max(all.high, slice.high);
    all.whole &= slice.whole;
    for (int byte = 0; byte < 256; ++byte) all.bytes[byte] |= slice.bytes[byte];
  }
  if (!all.whole || int64_t(all.high) - all.low > 255) return 0;

  std::array<std::uint8_t, 256> code_of{};
  int64_t count = 0;
  bool already_codes = true;
  for (int64_t value = all.low; value <= all.high; ++value) {
    if (!all.bytes[std::uint8_t(value)]) continue;
    already_codes &= value == count;
    code_of[std::uint8_t(value)] = std::uint8_t(count);
    states[count++] = value;
  }
  if (!already_codes) {
    parallel_for(codes.size, kGrain, [&](int64_t begin, int64_t end, int) {
      std::uint8_t* __restrict out = codes.data;
      for (int64_t i = begin; i < end; ++i) out[i] = code_of[out[i]];
    });
  }
  return count;
}

template <class T>
constexpr Kernel kEncoder = kernel<encode_small_numbers<T>>("encode_small_numbers");

}  // namespace

MASKEDNCM_EXPORT(kEncoder<std::int8_t>, kEncoder<std::uint8_t>, kEncoder<std::int16_t>,
                 kEncoder<std::uint16_t>, kEncoder<std::int32_t>, kEncoder<std::uint32_t>,
                 kEncoder<int64_t>, kEncoder<float>, kEncoder<double>)

}  // namespace maskedncm::MASKEDNCM_ISA
