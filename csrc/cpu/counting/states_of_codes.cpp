// How many states a column of bytes has, if it holds codes already: each of 0 to that number less
// one, and nothing else. Otherwise 0. Defined by pandas.factorize with sorting.
#include <vector>

#include "cpu/common/simd.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kRun = 1 << 16;

int largest_of(const std::uint8_t* bytes, int64_t count) {
  constexpr int ahead = 2048;
  Vec<std::uint8_t> seen{};
  int64_t at = 0;
  for (; at + 64 <= count; at += 64) {
    __builtin_prefetch(bytes + std::min(at + ahead, count - 1));
    MASKEDNCM_UNROLL
    for (int part = 0; part < 64; part += kVectorBytes) seen = max(seen, load(bytes + at + part));
  }
  int largest = lane_max(seen);
  for (; at < count; ++at) largest = max<int>(largest, bytes[at]);
  return largest;
}

int64_t states_of_codes(In<std::uint8_t> bytes) {
  const int64_t runs = (bytes.size + kRun - 1) / kRun;
  std::vector<int> largest(workers_for(runs, 2));
  Dealer dealer(runs);
  for_each_worker(int(largest.size()), [&](int worker) {
    int own = 0;
    dealer.take_each([&](int64_t run) {
      own = max(own, largest_of(&bytes[run * kRun], std::min(kRun, bytes.size - run * kRun)));
    });
    largest[worker] = own;
  });
  const int states = 1 + *std::max_element(largest.begin(), largest.end());
  if (states > 128) return 0;  // the bytes may be signed
  // Most states turn up within the first few rows.
  for (int state = 0; state < states; ++state) {
    if (bytes.empty() || !std::memchr(bytes.data, state, bytes.size)) return 0;
  }
  return states;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<states_of_codes>("states_of_codes"))

}  // namespace maskedncm::MASKEDNCM_ISA
