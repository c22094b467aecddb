// Contingency tables for many groups of columns, in one pass. Defined by reference.count_cells.
//
// codes       A line for each column, every code under that column's entry in `sizes`.
// groups      The columns of each table, in CSR form. The last column varies fastest.
// weights     [rows], or empty for ones.
// counts      The tables, end to end.
// Work split  Threads take tiles of rows, which stay in cache for every table.
// Method      A small unweighted table is counted 64 rows at a time, by intersecting bit sets.
//             Tables that share columns share those intersections. Any other table is a histogram.
//             Intersecting one tile's sets hides the wait for the next tile's codes.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cpu/counting/cell_index.h"
#include "cpu/counting/row_sets.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kMostBitSetCells = kVectorBytes >= 64 ? 256 : 128;
constexpr int64_t kMostDepth = 8, kNoTile = -1;
// One core fills the memory bus only with several columns, and many rows of each, on their way.
constexpr int64_t kStreams = 4, kRowsAhead = 2048;
// How much of the next tile is fetched early, so that it stays in the second level of cache.
constexpr int64_t kEarlyColumns = 48, kBytesPerFetch = 1024;

struct Group {
  std::vector<int64_t> columns, strides;  // without columns of one state
  int64_t cells, offset;
  bool by_bits;
};

// The distinct intersections that the small tables need, each after the one that it narrows.
// State 0 has no set: in a table it stands for "any state" until the end.
struct Intersections {
  // The rows in which this column has this state.
  struct Set {
    int64_t column, state;
  };
  struct Step {
    int32_t set, depth;
    bool is_narrowed;  // by the next step
  };
  struct Cell {
    std::array<int32_t, kMostDepth> sets;  // rising, and then -1
    int64_t place;                         // among all the tables
    int32_t depth, step;
  };

  std::vector<Set> sets;
  std::vector<Step> steps;
  std::vector<Cell> cells;

  Intersections(In<int64_t> sizes, const std::vector<Group>& groups) {
    std::vector<int64_t> first_set(sizes.size, -1);
    for (const Group& group : groups) {
      if (!group.by_bits) continue;
      std::vector<std::array<int64_t, 3>> axes;  // first set, size and stride
      for (std::size_t axis = 0; axis < group.columns.size(); ++axis) {
        const int64_t column = group.columns[axis];
        if (first_set[column] < 0) {
          first_set[column] = int64_t(sets.size());
          for (int64_t state = 1; state < sizes[column]; ++state) sets.push_back({column, state});
        }
        axes.push_back({first_set[column], sizes[column], group.strides[axis]});
      }
      std::sort(axes.begin(), axes.end());
      Cell any{{}, group.offset, -1, 0};
      any.sets.fill(-1);
      add_cells(axes, 0, any);
    }
    std::sort(cells.begin(), cells.end(), [](auto& a, auto& b) { return a.sets < b.sets; });
    for (std::size_t i = 0; i < cells.size(); ++i) {
      Cell& cell = cells[i];
      if (!i || cell.sets != cells[i - 1].sets) {
        if (i) steps.back().is_narrowed = cell.depth > steps.back().depth;
        steps.push_back({cell.sets[cell.depth], cell.depth, false});
      }
      cell.step = int32_t(steps.size()) - 1;
    }
  }

 private:
  // Each way to narrow `cell` by states of the axes from `from` on.
  void add_cells(const std::vector<std::array<int64_t, 3>>& axes, std::size_t from, Cell cell) {
    const int64_t place = cell.place;
    ++cell.depth;
    for (std::size_t axis = from; axis < axes.size(); ++axis) {
      const auto [first_set, size, stride] = axes[axis];
      for (int64_t state = 1; state < size; ++state) {
        cell.sets[cell.depth] = int32_t(first_set + state - 1);
        cell.place = place + state * stride;
        cells.push_back(cell);
        add_cells(axes, axis + 1, cell);
      }
    }
  }
};

// Counts whole tiles by bit sets.
template <class Code>
class BitCounter {
 public:
  BitCounter(Lines<Code> codes, const Intersections& plan)
      : plan_(plan), counts_(plan.steps.size()), scratch_(kMostDepth * kWords) {
    for (const auto [column, state] : plan.sets) {
      sources_.push_back({codes[column], Code(state)});
      if (state == 1 && int64_t(early_columns_.size()) < kEarlyColumns) {
        early_columns_.push_back(codes[column]);
      }
    }
    sets_ = Aligned<Word>(int64_t(sources_.size()) * kWords, false);
  }

  // `next_tile` is the whole tile that will be read after this one, or kNoTile.
  void read_tile(int64_t tile, int64_t next_tile) {
    const int64_t sets = int64_t(sources_.size());
    int64_t set = 0;
    for (; set + kStreams <= sets; set += kStreams) read_sets<kStreams>(set, tile * kTile);
    for (; set < sets; ++set) read_sets<1>(set, tile * kTile);
    next_row_ = next_tile * kTile;
    fetched_rows_ = next_tile == kNoTile ? early_columns_.size() * kTile : 0;
    rows_ += kTile;
    intersect_sets();
  }

  // Fills the small tables, which hold zeros.
  void finish(const std::vector<Group>& groups, In<int64_t> sizes, double* tables) const {
    for (const auto& cell : plan_.cells) tables[cell.place] = double(counts_[cell.step]);
    for (const Group& group : groups) {
      if (!group.by_bits) continue;
      double* table = tables + group.offset;
      table[0] = double(rows_);
      for (std::size_t axis = 0; axis < group.columns.size(); ++axis) {
        const int64_t stride = group.strides[axis], size = sizes[group.columns[axis]];
        for (int64_t cell = 0; cell < group.cells; ++cell) {
          const int64_t state = cell / stride % size;
          if (state) table[cell - state * stride] -= table[cell];
        }
      }
    }
  }

 private:
  struct Source {
    const Code* column;
    Code state;
  };

  template <int streams>
  void read_sets(int64_t first_set, int64_t first_row) {
    constexpr int64_t rows_per_vector = 8 * kVectorBytes;
    const int64_t last_set = int64_t(sources_.size()) - 1;
    const Code *own[streams], *next[streams];
    Code states[streams];
    for (int i = 0; i < streams; ++i) {
      own[i] = sources_[first_set + i].column + first_row;
      next[i] = sources_[std::min(first_set + streams + i, last_set)].column + first_row;
      states[i] = sources_[first_set + i].state;
    }
    Word* words = &sets_[first_set * kWords];
    for (int64_t row = 0; row < kTile; row += rows_per_vector) {
      // The next columns are far away, where the processor's own prefetcher will not look.
      const Code* const* coming = row + kRowsAhead < kTile ? own : next;
      MASKEDNCM_UNROLL
      for (int i = 0; i < streams; ++i) {
        prefetch<1>(coming[i], (row + kRowsAhead) % kTile, rows_per_vector);
        store(words + i * kWords + row / 64, matches(own[i] + row, states[i]));
      }
    }
  }

  MASKEDNCM_INLINE void fetch_early() {
    const std::size_t column = fetched_rows_ / kTile;
    if (column >= early_columns_.size()) return;
    constexpr int64_t rows = kBytesPerFetch / sizeof(Code);
    prefetch<2>(early_columns_[column], next_row_ + fetched_rows_ % kTile, rows);
    fetched_rows_ += rows;
  }

  void intersect_sets() {
    const auto& steps = plan_.steps;
    const Word* rows[kMostDepth];
    for (std::size_t i = 0; i < steps.size();) {
      const auto [set, depth, is_narrowed] = steps[i];
      const Word* own = &sets_[set * kWords];
      Word* both = &scratch_[depth * kWords];
      const Word* wider = depth ? rows[depth - 1] : own;
      const int64_t count = depth && is_narrowed ? intersect<true>(wider, own, both)
                                                 : intersect<false>(wider, own, both);
      rows[depth] = depth ? both : own;
      fetch_early();
      counts_[i++] += count;
      while (!count && i < steps.size() && steps[i].depth > depth) ++i;
    }
  }

  const Intersections& plan_;
  std::vector<Source> sources_;
  std::vector<int64_t> counts_;  // by step
  int64_t rows_ = 0;
  Aligned<Word> sets_, scratch_;
  std::vector<const Code*> early_columns_;
  int64_t next_row_ = 0;
  std::size_t fetched_rows_ = 0;  // of the early columns, end to end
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
                               bool allows_bits, int64_t total_cells) {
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
    group.by_bits = allows_bits && group.cells <= kMostBitSetCells;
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
  const auto groups = plan_groups(sizes, group_offsets, group_columns,
                                  weights.empty() && rows >= kTile, counts.size);
  const Intersections intersections(sizes, groups);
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
    BitCounter<Code> bits(codes, intersections);
    bool has_last_rows = false;
    int64_t held = kNoTile;
    // A tile is held until the one after it is known.
    const auto count_held = [&](int64_t next) {
      const int64_t tile = std::exchange(held, next);
      if (tile == kNoTile) return;
      bits.read_tile(tile, next);
      for (const Group& group : groups) {
        if (!group.by_bits) by_histogram(group, tile * kTile);
      }
    };
    const auto take = [&](int64_t tile) {
      const bool is_whole = (tile + 1) * kTile <= rows;
      has_last_rows |= !is_whole;
      if (is_whole) count_held(tile);
    };
    if (weights.empty()) {
      dealer.take_each(take);
    } else {
      // Weights may be fractions, whose sum depends on their order.
      for (int64_t tile = worker; tile < tiles; tile += workers) take(tile);
    }
    count_held(kNoTile);
    bits.finish(groups, sizes, tables);
    for (const Group& group : groups) {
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
