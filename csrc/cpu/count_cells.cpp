// Contingency tables for many groups of columns, in one pass. Defined by reference.count_cells.
//
// codes       A line for each column, every code under that column's entry in `sizes`.
// groups      The columns of each table, in CSR form. The last column varies fastest.
// weights     [rows], or empty for ones.
// counts      The tables, end to end.
// Work split  Threads take tiles of rows, which stay in cache for every table.
// Method      A small unweighted table is counted 64 rows at a time, by intersecting bit sets.
//             Any other is a histogram.
#include <vector>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "cpu/cell_index.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Word = std::uint64_t;
constexpr int64_t kTile = 8192, kWords = kTile / 64, kMostBitSetCells = 128, kMostDepth = 8;
constexpr int64_t kAhead = 32;  // cache lines on their way from memory

struct Group {
  std::vector<int64_t> columns, strides;  // without columns of one state
  int64_t cells, offset;
  bool by_bits;
};

// One bit for each of 64 codes: whether it is `state`.
template <class Code>
MASKEDNCM_INLINE Word matches(const Code* codes, Code state) {
  Word word = 0;
  if constexpr (sizeof(Code) == 1) {
#if defined(__AVX512BW__)
    word = _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(codes), _mm512_set1_epi8(char(state)));
#elif defined(__AVX2__)
    for (int part = 0; part < 2; ++part) {
      const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes) + part);
      const int bits =
          _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(char(state))));
      word |= Word(std::uint32_t(bits)) << (32 * part);
    }
#else
    // Every column puts its rows in the same order within a word, and nothing else matters.
    using Bytes = VectorOf<std::uint8_t, 16>;
    Bytes::type bits{};
    MASKEDNCM_UNROLL
    for (int part = 0; part < 4; ++part) {
      const Bytes::type bytes = *reinterpret_cast<const Bytes::unaligned*>(codes + 16 * part);
      bits |= Bytes::type(bytes == state) & std::uint8_t(1 << part);
    }
    const auto halves = VectorOf<Word, 16>::type(bits);
    word = halves[0] | halves[1] << 4;
#endif
  } else {
    for (int row = 0; row < 64; ++row) word |= Word(codes[row] == state) << row;
  }
  return word;
}

// Adds three bits in each position. Their sum is left in `low`, and the carry is returned.
MASKEDNCM_INLINE Vec<Word> carry_save(Vec<Word>& low, Vec<Word> a, Vec<Word> b) {
  const Vec<Word> odd = a ^ b, carry = (a & b) | (odd & low);
  low ^= odd;
  return carry;
}

MASKEDNCM_INLINE int64_t set_bits(Vec<Word> words) {
  int64_t count = 0;
  MASKEDNCM_UNROLL
  for (int lane = 0; lane < kLanes<Word>; ++lane) count += __builtin_popcountll(words[lane]);
  return count;
}

// The size of a tile's intersection. Harley and Seal's adders leave an eighth of the words to
// count.
template <bool keep>
MASKEDNCM_INLINE int64_t intersect(const Word* __restrict a, const Word* __restrict b,
                                   Word* __restrict both) {
  Vec<Word> ones{}, twos{}, fours{};
  int64_t eights = 0;
  for (int64_t word = 0; word < kWords;) {
    const auto one = [&] {
      const Vec<Word> common = load(a + word) & load(b + word);
      if (keep) store(both + word, common);
      word += kLanes<Word>;
      return common;
    };
    const auto two = [&] { return carry_save(ones, one(), one()); };
    const auto four = [&] { return carry_save(twos, two(), two()); };
    eights += set_bits(carry_save(fours, four(), four()));
  }
  return 8 * eights + 4 * set_bits(fours) + 2 * set_bits(twos) + set_bits(ones);
}

// Counts whole tiles by bit sets. In its tables state 0 stands for "any state" until finish().
class BitCounter {
 public:
  BitCounter(In<int64_t> sizes, const std::vector<Group>& groups)
      : sizes_(sizes), first_set_(sizes.size, -1), scratch_(kMostDepth * kWords) {
    int64_t sets = 0;
    for (const Group& group : groups) {
      for (int64_t column : group.columns) {
        if (group.by_bits && first_set_[column] < 0) {
          columns_.push_back(column);
          first_set_[column] = sets;
          sets += sizes[column] - 1;
        }
      }
    }
    sets_ = Aligned<Word>(sets * kWords, false);
    set_sizes_.resize(sets);
  }

  template <class Code>
  void read_tile(Lines<Code> codes, int64_t first) {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const int64_t column = columns_[i];
      const Code* own = codes[column] + first;
      const Code* next = codes[columns_[std::min(i + 1, columns_.size() - 1)]] + first;
      for (int64_t state = 1; state < sizes_[column]; ++state) {
        const int64_t set = first_set_[column] + state - 1;
        Word* __restrict words = &sets_[set * kWords];
        int64_t size = 0;
        for (int64_t word = 0; word < kWords; ++word) {
          // The next column is far away, where the processor's own prefetcher will not look.
          const int64_t ahead = word + kAhead;
          __builtin_prefetch(ahead < kWords ? own + 64 * ahead : next + 64 * (ahead - kWords));
          words[word] = matches(own + 64 * word, Code(state));
          size += __builtin_popcountll(words[word]);
        }
        set_sizes_[set] = size;
      }
    }
  }

  void count(const Group& group, double* table) {
    table[0] += kTile;
    descend(group, 0, nullptr, table);
  }

  void finish(const Group& group, double* table) const {
    for (std::size_t axis = 0; axis < group.columns.size(); ++axis) {
      const int64_t stride = group.strides[axis], size = sizes_[group.columns[axis]];
      for (int64_t cell = 0; cell < group.cells; ++cell) {
        if (const int64_t state = cell / stride % size) table[cell - state * stride] -= table[cell];
      }
    }
  }

 private:
  // Counts each way to narrow `rows` (null for all) by states of the columns from `from` on.
  void descend(const Group& group, std::size_t from, const Word* rows, double* cell) {
    for (std::size_t axis = from; axis < group.columns.size(); ++axis) {
      const int64_t column = group.columns[axis];
      const bool is_last = axis + 1 == group.columns.size();
      for (int64_t state = 1; state < sizes_[column]; ++state) {
        const int64_t set = first_set_[column] + state - 1;
        const Word* own = &sets_[set * kWords];
        Word* both = &scratch_[axis * kWords];
        const int64_t count = !rows     ? set_sizes_[set]
                              : is_last ? intersect<false>(rows, own, both)
                                        : intersect<true>(rows, own, both);
        double* narrower = cell + state * group.strides[axis];
        *narrower += double(count);
        if (count && !is_last) descend(group, axis + 1, rows ? both : own, narrower);
      }
    }
  }

  In<int64_t> sizes_;
  std::vector<int64_t> columns_, first_set_, set_sizes_;
  Aligned<Word> sets_, scratch_;
};

template <class Code>
void add_histogram(const Group& group, Lines<Code> codes, int64_t begin, int64_t end,
                   In<double> weights, double* __restrict table) {
  alignas(64) std::uint32_t cells[kIndexTile];
  for (int64_t first = begin; first < end; first += kIndexTile) {
    const int64_t count = std::min(kIndexTile, end - first);
    const auto line = [&](int64_t column) { return codes[column] + first; };
    cell_indices(line, group.columns.data(), group.strides.data(), int64_t(group.columns.size()),
                 count, group.cells, cells);
    if (!weights.empty()) {
      for (int64_t row = 0; row < count; ++row) table[cells[row]] += weights[first + row];
    } else {
      _Pragma("GCC unroll 4") for (int64_t row = 0; row < count; ++row) table[cells[row]] += 1;
    }
  }
}

std::vector<Group> plan_groups(In<int64_t> sizes, In<int64_t> offsets, In<int64_t> columns,
                               bool weighted, int64_t total_cells) {
  require_offsets(offsets, columns.size, "the groups' offsets are invalid");
  require_indices(columns, sizes.size, "a group names no column");
  std::vector<Group> groups(offsets.size - 1);
  int64_t offset = 0;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    Group& group = groups[g];
    group.cells = 1;
    for (int64_t i = offsets[g + 1] - 1; i >= offsets[g]; --i) {
      const int64_t size = sizes[columns[i]];
      require(size > 0 && elements({group.cells, size}) <= INT32_MAX, "a table's size is invalid");
      if (size == 1) continue;
      group.columns.push_back(columns[i]);
      group.strides.push_back(group.cells);
      group.cells *= size;
    }
    group.by_bits = !weighted && group.cells <= kMostBitSetCells;
    group.offset = offset;
    offset += group.cells;
  }
  require(offset == total_cells, "the counts have the wrong size");
  return groups;
}

template <class Code>
void count_cells(Lines<Code> codes, In<int64_t> sizes, In<int64_t> group_offsets,
                 In<int64_t> group_columns, In<double> weights, Out<double> counts) {
  const int64_t rows = codes.length;
  require(codes.count == sizes.size && (weights.empty() || weights.size == rows),
          "the shapes disagree");
  const auto groups =
      plan_groups(sizes, group_offsets, group_columns, !weights.empty(), counts.size);
  const int64_t tiles = (rows + kTile - 1) / kTile;
  // A thread's own tables must cost less to clear and add up than its rows do to count.
  const int64_t grain = 2 + counts.size / (kTile * std::max<int64_t>(groups.size(), 1));
  const int workers = workers_for(tiles, grain);
  std::vector<Aligned<double>> partial(workers);
  Dealer dealer(tiles);

  for_each_worker(workers, [&](int worker) {
    if (worker) partial[worker] = Aligned<double>(counts.size, false);
    double* tables = worker ? partial[worker].data() : counts.data;
    std::fill_n(tables, counts.size, 0.0);
    const auto by_histogram = [&](const Group& group, int64_t first) {
      add_histogram(group, codes, first, std::min(rows, first + kTile), weights,
                    tables + group.offset);
    };
    BitCounter bits(sizes, groups);
    bool has_last_rows = false;
    const auto count_tile = [&](int64_t tile) {
      const bool is_whole = (tile + 1) * kTile <= rows;
      has_last_rows |= !is_whole;
      if (!is_whole) return;
      bits.read_tile(codes, tile * kTile);
      for (const Group& group : groups) {
        group.by_bits ? bits.count(group, tables + group.offset)
                      : by_histogram(group, tile * kTile);
      }
    };
    if (weights.empty()) {
      dealer.take_each(count_tile);
    } else {
      // Weights may be fractions, whose sum depends on their order.
      for (int64_t tile = worker; tile < tiles; tile += workers) count_tile(tile);
    }
    for (const Group& group : groups) {
      if (group.by_bits) bits.finish(group, tables + group.offset);
      if (has_last_rows) by_histogram(group, rows / kTile * kTile);
    }
  });
  for (std::size_t worker = 1; worker < partial.size(); ++worker) {
    for (int64_t cell = 0; cell < counts.size; ++cell) counts[cell] += partial[worker][cell];
  }
}

}  // namespace

MASKEDNCM_EXPORT(kernel<count_cells<std::uint8_t>>("count_cells"),
                 kernel<count_cells<std::uint16_t>>("count_cells"))

}  // namespace maskedncm::MASKEDNCM_ISA
