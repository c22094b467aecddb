// Lists the pairs that a dense mask leaves, unless they are too many. Defined by
// reference.listed_attention.list_pairs.
//
// mask        [masks, rows, columns] of bool or floating point. `closed` masks a pair out.
// transposed  The mask lies in memory by key, so its rows are keys and its columns queries.
// positions   Receives the pairs' rising positions in [masks, queries, keys].
// Returns     Their number, or -1 if they do not fit. A sample of the rows settles that for most
//             dense masks, so that turning one down costs next to nothing.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kRun = 64, kSampledRows = 16;

// Calls found(i) for each open entry, until it returns false. Returns whether it reached the end.
template <class Word, class Found>
bool each_open(const Word* mask, int64_t size, Word closed, const Found& found) {
  constexpr int per_long = 8 / sizeof(Word), bits = 8 * sizeof(Word);
  std::uint64_t all_closed;
  const Vec<Word> closed_lanes = splat(closed);
  std::memcpy(&all_closed, &closed_lanes, 8);
  int64_t at = 0;
  for (; at + kRun <= size; at += kRun) {
    prefetch<2>(mask, at + 4096 / sizeof(Word), kRun);  // the processor's own stops at each page
    Vec<Word> differences{};
    MASKEDNCM_UNROLL
    for (int i = 0; i < kRun; i += kLanes<Word>) differences |= load(mask + at + i) ^ closed;
    if (!reduce_lanes(Vec<std::uint64_t>(differences), [](auto a, auto b) { return a | b; })) {
      continue;
    }
    for (int64_t i = at; i < at + kRun; i += per_long) {
      std::uint64_t open;
      std::memcpy(&open, mask + i, 8);
      for (open ^= all_closed; open;) {
        const int lane = __builtin_ctzll(open) / bits;
        if (!found(i + lane)) return false;
        open &= ~(std::uint64_t(Word(-1)) << lane * bits);
      }
    }
  }
  for (; at < size; ++at) {
    Word entry;
    std::memcpy(&entry, mask + at, sizeof(Word));
    if (entry != closed && !found(at)) return false;
  }
  return true;
}

// A counting sort by query, which keeps each query's keys in order.
void transpose_positions(Out<int64_t> positions, int64_t masks, int64_t keys, int64_t queries) {
  std::vector<int64_t> lines(positions.size), own_keys(positions.size), starts(masks * queries + 1);
  for (int64_t e = 0, row = 0, key = 0, first_line = 0; e < positions.size; ++e) {
    for (; positions[e] >= (row + 1) * queries; ++row) {
      if (++key == keys) key = 0, first_line += queries;
    }
    lines[e] = first_line + positions[e] - row * queries;
    own_keys[e] = key;
    ++starts[lines[e] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t e = 0; e < positions.size; ++e) {
    positions[starts[lines[e]]++] = lines[e] * keys + own_keys[e];
  }
}

template <class T, class Word>
int64_t list_pairs(In<T> mask, int64_t masks, int64_t rows, int64_t columns, double closed,
                   bool transposed, Out<int64_t> positions) {
  require(!mask.empty() && mask.size == elements({masks, rows, columns}), "the shapes disagree");
  const T closed_entry = T(closed);
  Word closed_word;
  std::memcpy(&closed_word, &closed_entry, sizeof(Word));
  const Word* words = reinterpret_cast<const Word*>(mask.data);

  // The median, since a few tokens that read everything do not make a mask dense.
  int crowded = 0;
  for (int64_t sample = 0; sample < kSampledRows; ++sample) {
    const int64_t row = masks * rows * (2 * sample + 1) / (2 * kSampledRows);
    int64_t room = 2 + 2 * positions.size / (masks * rows);
    crowded += !each_open(words + row * columns, columns, closed_word,
                          [&](int64_t) { return room-- > 0; });
  }
  if (2 * crowded > kSampledRows) return -1;

  int64_t count = 0;
  const bool fits = each_open(words, mask.size, closed_word, [&](int64_t position) {
    if (count == positions.size) return false;
    positions[count++] = position;
    return true;
  });
  if (fits && transposed) transpose_positions({positions.data, count}, masks, rows, columns);
  return fits ? count : -1;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<list_pairs<bool, std::uint8_t>>("list_pairs"),
                 kernel<list_pairs<float, std::uint32_t>>("list_pairs"),
                 kernel<list_pairs<double, std::uint64_t>>("list_pairs"))

}  // namespace maskedncm::MASKEDNCM_ISA
