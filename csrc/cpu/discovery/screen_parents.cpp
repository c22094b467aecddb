// How strongly each column depends on a family's child, given the family's parents.
// Defined by reference.screen_parents.
//
//   deviance = sum over cells of 3 (seen - expected)^2 / (seen + 2 expected), which is close to
//   G^2,
//              in the table of each of the column's states, but the skipped one, against its others
//   surprise = (deviance - freedom) / sqrt(2 freedom), or 0 with no degree of freedom
//
// codes       [columns, rows], each under its column's entry in `sizes`.
// skipped     A state of each column, which the others imply. The commonest loses least.
// weights     [rows] and positive, or empty when each row counts once.
// families    [families, size]: the parents and then the child.
// surprises   [families, columns]. They only rank candidates, so sums are kept in float32.
// Work split  Threads take whole families, so no sum depends on their number.
// Method      A row becomes one bit for each state of each column. The rows of a family's cell are
//             then added up bit by bit, which counts that cell against hundreds of states at once.
#include <atomic>
#include <cmath>
#include <vector>

#include "cpu/counting/cell_index.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Word = std::uint32_t;
using Words = Vec<Word>;
using Floats = Vec<float>;

constexpr int64_t kMostCells = 1 << 24, kBits = 32, kBlock = kBits * kLanes<Word>;
constexpr int64_t kAhead = 24;  // rows are fetched this early, so their list has as many to spare

// Bit b of lane l stands for the state l * kBits + b of a block.
struct BlockSums {
  Floats at[kBits];
};

// [blocks, rows]: whether each row has each state. `starts` has each column's first state.
template <class Code>
Aligned<Words> as_bits(In<Code> codes, In<int64_t> skipped, const std::vector<int64_t>& starts,
                       int64_t rows) {
  const int64_t blocks = (starts.back() + kBlock - 1) / kBlock;
  Aligned<Words> bits(elements({blocks, rows}));
  for (int64_t first = 0; first < rows; first += kIndexTile) {
    const int64_t count = std::min(kIndexTile, rows - first);
    for (int64_t word = 0, column = 0; word * kBits < starts.back(); ++word) {
      Word line[kIndexTile] = {};
      while (starts[column + 1] <= word * kBits) ++column;
      for (int64_t c = column; starts[c] < std::min(starts.back(), (word + 1) * kBits); ++c) {
        const Code* __restrict own = &codes[c * rows + first];
        const Word shift = Word(starts[c] - word * kBits), skip = Word(skipped[c]);
        for (int64_t row = 0; row < count; ++row) {
          const Word bit = own[row] - (own[row] > skip) + shift;
          line[row] |= Word((bit < kBits) & (own[row] != skip)) << (bit % kBits);
        }
      }
      Words* to = &bits[word / kLanes<Word> * rows + first];
      for (int64_t row = 0; row < count; ++row) to[row][word % kLanes<Word>] = line[row];
    }
  }
  return bits;
}

// Counts go first into half bytes, then into bytes, each for as long as they cannot overflow.
void count_rows(const Words* bits, const Word* row, const Word* end, BlockSums& sums) {
  while (row < end) {
    Words bytes[8] = {};
    for (int turn = 0; turn < 17 && row < end; ++turn) {
      Words halves[4] = {};
      for (const Word* stop = row + std::min<int64_t>(15, end - row); row < stop; ++row) {
        __builtin_prefetch(bits + row[kAhead]);
        MASKEDNCM_UNROLL
        for (int bit = 0; bit < 4; ++bit) halves[bit] += bits[*row] >> bit & 0x11111111;
      }
      MASKEDNCM_UNROLL
      for (int bit = 0; bit < 8; ++bit) bytes[bit] += halves[bit % 4] >> (bit & 4) & 0x0f0f0f0f;
    }
    MASKEDNCM_UNROLL
    for (int bit = 0; bit < kBits; ++bit) {
      const auto counts = Vec<std::int32_t>(bytes[bit % 8] >> (bit & 24) & 0xff);
      sums.at[bit] += __builtin_convertvector(counts, Floats);
    }
  }
}

void weigh_rows(const Words* bits, const Word* row, const Word* end, const float* weights,
                BlockSums& sums) {
  for (; row < end; ++row) {
    const Words own = bits[*row];
    const Floats weight = splat(weights[*row]);
    MASKEDNCM_UNROLL
    for (int bit = 0; bit < kBits; ++bit) {
      sums.at[bit] += (own & Word(1) << bit) != 0 ? weight : Floats{};
    }
  }
}

template <class Code>
class Screener {
 public:
  Screener(In<Code> codes, In<int64_t> sizes, In<float> weights, const Words* bits,
           const std::vector<int64_t>& starts)
      : codes_(codes),
        sizes_(sizes),
        weights_(weights),
        bits_(bits),
        starts_(starts),
        rows_(codes.size / sizes.size),
        cell_(rows_),
        sorted_(rows_ + kAhead),
        deviances_((starts.back() + kBlock - 1) / kBlock) {}

  void run(In<int64_t> family, float* surprises) {
    const int64_t states = sizes_[family[family.size - 1]], cells = sort_rows(family);
    std::fill(deviances_.begin(), deviances_.end(), BlockSums{});
    int64_t freedom = 0;
    for (int64_t first = 0; first < cells; first += states) {
      occupied_.clear();
      for (int64_t cell = first; cell < first + states; ++cell) {
        if (ends_[cell + 1] > ends_[cell]) occupied_.push_back(cell);
      }
      if (occupied_.size() < 2) continue;
      freedom += int64_t(occupied_.size()) - 1;
      add_deviances();
    }
    for (int64_t column = 0; column < sizes_.size; ++column) {
      float deviance = 0;
      for (int64_t state = starts_[column]; state < starts_[column + 1]; ++state) {
        deviance += deviances_[state / kBlock].at[state % kBits][state % kBlock / kBits];
      }
      const float own = float(freedom * (sizes_[column] - 1));
      surprises[column] = own > 0 ? (3 * deviance - own) / std::sqrt(2 * own) : 0;
    }
  }

 private:
  // The rows of cell c are then sorted_[ends_[c] : ends_[c + 1]].
  int64_t sort_rows(In<int64_t> family) {
    std::vector<int64_t> strides(family.size);
    int64_t cells = 1;
    for (int64_t i = family.size; i--; cells *= sizes_[family[i]]) strides[i] = cells;
    for (int64_t first = 0; first < rows_; first += kIndexTile) {
      const auto line = [&](int64_t column) { return &codes_[column * rows_ + first]; };
      cell_indices(line, family.data, strides.data(), family.size,
                   std::min(kIndexTile, rows_ - first), cells, &cell_[first]);
    }
    ends_.assign(cells + 2, 0);
    for (Word cell : cell_) ++ends_[cell + 2];
    for (int64_t cell = 0; cell < cells; ++cell) ends_[cell + 2] += ends_[cell + 1];
    for (int64_t row = 0; row < rows_; ++row) sorted_[ends_[cell_[row] + 1]++] = Word(row);
    return cells;
  }

  // For one value of the parents, whose rows lie in the cells `occupied_`.
  void add_deviances() {
    seen_.resize(occupied_.size());
    shares_.resize(occupied_.size());
    for (std::size_t block = 0; block < deviances_.size(); ++block) {
      const Words* bits = bits_ + block * rows_;
      BlockSums together{};
      float total = 0;
      for (std::size_t i = 0; i < occupied_.size(); ++i) {
        const Word* row = sorted_.data() + ends_[occupied_[i]];
        const Word* end = sorted_.data() + ends_[occupied_[i] + 1];
        seen_[i] = {};
        weights_.size ? weigh_rows(bits, row, end, weights_.data, seen_[i])
                      : count_rows(bits, row, end, seen_[i]);
        for (int bit = 0; bit < kBits; ++bit) together.at[bit] += seen_[i].at[bit];
        if (block == 0) {
          shares_[i] = weights_.size ? 0 : float(end - row);
          for (; weights_.size && row < end; ++row) shares_[i] += weights_[*row];
        }
        total += shares_[i];
      }
      for (std::size_t i = 0; i < occupied_.size(); ++i) {
        const float share = shares_[i];
        for (int bit = 0; bit < kBits; ++bit) {
          const Floats seen = seen_[i].at[bit], expected = together.at[bit] * (share / total);
          // The two cells' terms over one denominator, in shares of the cell so as not to overflow.
          // Its floor keeps rounding from counting when one state holds all the rows.
          const Floats gap = (seen - expected) * (1 / share);
          const Floats inside = (seen + 2 * expected) * (1 / share);
          deviances_[block].at[bit] +=
              3 * share * gap * gap / (inside * max(3 - inside, splat(1e-4f)) + 1e-30f);
        }
      }
    }
  }

  In<Code> codes_;
  In<int64_t> sizes_;
  In<float> weights_;
  const Words* bits_;
  const std::vector<int64_t>& starts_;
  int64_t rows_;
  std::vector<Word> cell_, sorted_, ends_;
  std::vector<int64_t> occupied_;
  std::vector<float> shares_;
  std::vector<BlockSums> deviances_, seen_;
};

template <class Code>
void screen_parents(In<Code> codes, In<int64_t> sizes, In<int64_t> skipped, In<float> weights,
                    In<int64_t> families, int64_t size, Out<float> surprises) {
  require(sizes.size > 0 && size > 0 && families.size % size == 0, "the families are invalid");
  const int64_t rows = codes.size / sizes.size, count = families.size / size;
  require(codes.size == rows * sizes.size && rows < INT32_MAX && skipped.size == sizes.size &&
              (weights.size == 0 || weights.size == rows) &&
              surprises.size == elements({count, sizes.size}),
          "the shapes disagree");
  require_indices(families, sizes.size, "a family names no column");
  std::vector<int64_t> starts{0};
  for (int64_t states : sizes) {
    require(states > 0 && states <= kMostCells, "a column's size is invalid");
    starts.push_back(starts.back() + states - 1);
  }
  for (int64_t i = 0, cells = 1; i < families.size; ++i) {
    cells = (i % size ? cells : 1) * sizes[families[i]];
    require(cells <= kMostCells, "a table's size is invalid");
  }

  for (int64_t column = 0; column < sizes.size; ++column) {
    require(skipped[column] >= 0 && skipped[column] < sizes[column], "a state is invalid");
  }

  const Aligned<Words> bits = as_bits(codes, skipped, starts, rows);
  std::atomic<int64_t> next{0};
  for_each_worker(std::min(workers_for(count, 1), workers_for(count * rows, 1 << 16)), [&](int) {
    Screener<Code> screener(codes, sizes, weights, bits.data(), starts);
    for (int64_t family; (family = next++) < count;) {
      screener.run({families.data + family * size, size}, &surprises[family * sizes.size]);
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<screen_parents<std::uint8_t>>("screen_parents"),
                 kernel<screen_parents<std::uint16_t>>("screen_parents"))

}  // namespace maskedncm::MASKEDNCM_ISA
