// Scores every subset of a group of columns, alone and with each of some further columns.
// Defined by reference.score_subsets.
//
//   score(S) = -cell_cost * cells(S) + sum over occupied cells of (term(count) - occupied_cost)
//   term(n)  = n log n when prior is 0, or lgamma(n + a) - lgamma(a) with a = prior / cells(S)
//
// codes       [columns, rows], each under its column's entry in `sizes`.
// weights     [rows], not negative. Whole ones must sum to less than 2^31.
// bases       Each task's group, in CSR form; `extras` are its further columns.
// scores      For each task [1 + extras, 2^base], with bit i set when base column i is kept.
// Work split  Threads take whole tasks, so no sum depends on their number.
// Method      Several extras share one histogram while it stays in cache. Everything else is summed
//             out of that, and costs cells rather than rows.
#include <array>
#include <atomic>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "cpu/counting/cell_index.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kMostBase = 16, kMostCells = 1 << 24, kSharedCells = 8192, kListedTerms = 256;

struct Score {
  double prior, cell_cost, occupied_cost;
};

// Stirling's series. Unlike std::lgamma, it writes to no global.
double log_gamma(double x) {
  double shifted = 1;
  for (; x < 16; x += 1) shifted *= x;
  const double r = 1 / x, r2 = r * r;
  const double tail = r * (1. / 12 - r2 * (1. / 360 - r2 * (1. / 1260 - r2 / 1680)));
  const double whole = (x - 0.5) * std::log(x) - x + 0.91893853320467274178 + tail;
  return shifted == 1 ? whole : whole - std::log(shifted);
}

// What one cell adds to the score of a table of a given size.
class Terms {
 public:
  Terms(Score score, int64_t cells)
      : share_(score.prior / double(cells)),
        offset_(score.occupied_cost + (share_ > 0 ? log_gamma(share_) : 0)) {
    listed_.fill(kUnknown);
    listed_[0] = 0;
  }

  double operator()(double count) {
    if (!(count > 0)) return 0;
    return (share_ > 0 ? log_gamma(count + share_) : count * std::log(count)) - offset_;
  }

  MASKEDNCM_INLINE double operator()(std::uint32_t count) {
    if (count >= kListedTerms) return (*this)(double(count));
    if (listed_[count] == kUnknown) listed_[count] = (*this)(double(count));
    return listed_[count];
  }

 private:
  static constexpr double kUnknown = std::numeric_limits<double>::infinity();
  double share_, offset_;
  std::array<double, kListedTerms> listed_;
};

// to[outer, inner] = the sum of from[outer, size, inner] over its middle axis.
template <class Count>
void sum_out(const Count* __restrict from, int64_t outer, int64_t size, int64_t inner,
             Count* __restrict to) {
  for (int64_t o = 0; o < outer; ++o, to += inner) {
    for (int64_t i = 0; i < inner; ++i) to[i] = from[i];
    from += inner;
    for (int64_t state = 1; state < size; ++state, from += inner) {
      for (int64_t i = 0; i < inner; ++i) to[i] += from[i];
    }
  }
}

template <class Code, class Count>
class Scorer {
 public:
  Scorer(In<Code> codes, In<int64_t> sizes, In<Count> weights, Score score)
      : codes_(codes), sizes_(sizes), weights_(weights), score_(score) {}

  void run(In<int64_t> base, In<int64_t> extras, double* scores) {
    base_ = base;
    const int64_t subsets = int64_t(1) << base.size;
    int64_t base_cells = 1;
    for (int64_t column : base) base_cells *= sizes_[column];
    const int64_t room = std::min(kSharedCells, weights_.size / 4);
    int64_t first = 0;
    do {
      int64_t end = first, cells = base_cells;
      while (end < extras.size && (end == first || cells * sizes_[extras[end]] <= room)) {
        cells *= sizes_[extras[end++]];
      }
      count({extras.data + first, end - first}, cells);
      // The slowest extra is scored and then summed out, until only the base is left.
      for (int64_t extra = first; extra < end; ++extra) {
        const int64_t size = sizes_[extras[extra]], between = cells / size / base_cells;
        const Count* own = joint_.data();
        if (between > 1) {
          sum_out(own, size, between, base_cells, sized(single_, size * base_cells));
          own = single_.data();
        }
        descend(own, size * base_cells, size, 0, subsets - 1, scores + (1 + extra) * subsets);
        cells /= size;
        if (extra + 1 == end && first) break;
        sum_out(joint_.data(), 1, size, cells, sized(single_, cells));
        joint_.swap(single_);
      }
      if (!first) descend(joint_.data(), base_cells, 1, 0, subsets - 1, scores);
      first = end;
    } while (first < extras.size);
  }

 private:
  static Count* sized(std::vector<Count>& table, int64_t cells) {
    if (int64_t(table.size()) < cells) table.resize(cells);
    return table.data();
  }

  // The table over the extras and then the base, the last column varying fastest.
  void count(In<int64_t> extras, int64_t cells) {
    std::vector<int64_t> columns(extras.begin(), extras.end()), strides;
    columns.insert(columns.end(), base_.begin(), base_.end());
    int64_t stride = cells;
    for (int64_t column : columns) strides.push_back(stride /= sizes_[column]);
    Count* __restrict table = sized(joint_, cells);
    std::fill_n(table, cells, Count(0));
    alignas(64) std::uint32_t where[kIndexTile];
    for (int64_t first = 0; first < weights_.size; first += kIndexTile) {
      const int64_t rows = std::min(kIndexTile, weights_.size - first);
      const auto line = [&](int64_t column) { return &codes_[column * weights_.size + first]; };
      cell_indices(line, columns.data(), strides.data(), int64_t(columns.size()), rows, cells,
                   where);
      const Count* __restrict own = weights_.data + first;
      _Pragma("GCC unroll 8") for (int64_t row = 0; row < rows; ++row) {
        table[where[row]] += own[row];
      }
    }
  }

  // Scores `table`, and each way to sum out base columns from `from` on. `outer` cells precede it.
  void descend(const Count* table, int64_t cells, int64_t outer, int64_t from, int64_t kept,
               double* scores) {
    Terms& term = terms_.try_emplace(score_.prior > 0 ? cells : 1, score_, cells).first->second;
    double sums[2] = {-score_.cell_cost * double(cells), cells % 2 ? term(table[cells - 1]) : 0};
    for (int64_t cell = 0; cell + 1 < cells; cell += 2) {
      sums[0] += term(table[cell]);
      sums[1] += term(table[cell + 1]);
    }
    scores[kept] = sums[0] + sums[1];
    for (int64_t axis = from; axis < base_.size; ++axis) {
      const int64_t size = sizes_[base_[axis]];
      Count* smaller = sized(smaller_[axis], cells / size);
      sum_out(table, outer, size, cells / size / outer, smaller);
      descend(smaller, cells / size, outer, axis + 1, kept ^ int64_t(1) << axis, scores);
      outer *= size;
    }
  }

  In<Code> codes_;
  In<int64_t> sizes_, base_;
  In<Count> weights_;
  Score score_;
  std::unordered_map<int64_t, Terms> terms_;
  std::vector<Count> joint_, single_, smaller_[kMostBase];
};

template <class Code, class Count>
void score_subsets(In<Code> codes, In<int64_t> sizes, In<Count> weights, In<int64_t> base_offsets,
                   In<int64_t> bases, In<int64_t> extra_offsets, In<int64_t> extras, double prior,
                   double cell_cost, double occupied_cost, Out<double> scores) {
  require(codes.size == elements({sizes.size, weights.size}), "the shapes disagree");
  require(base_offsets.size == extra_offsets.size && prior >= 0, "the tasks are invalid");
  require_offsets(base_offsets, bases.size, "the bases' offsets are invalid");
  require_offsets(extra_offsets, extras.size, "the extras' offsets are invalid");
  require_indices(bases, sizes.size, "a base names no column");
  require_indices(extras, sizes.size, "an extra names no column");
  const auto list = [](In<int64_t> offsets, In<int64_t> items, int64_t task) {
    return In<int64_t>{items.data + offsets[task], offsets[task + 1] - offsets[task]};
  };
  const auto widened = [&](int64_t cells, int64_t column) {
    cells = elements({cells, sizes[column]});
    require(cells > 0 && cells <= kMostCells, "a table's size is invalid");
    return cells;
  };
  const int64_t tasks = base_offsets.size - 1;
  std::vector<int64_t> starts{0};
  for (int64_t task = 0; task < tasks; ++task) {
    const auto base = list(base_offsets, bases, task), own = list(extra_offsets, extras, task);
    require(base.size <= kMostBase, "a base has too many columns");
    int64_t cells = 1;
    for (int64_t column : base) cells = widened(cells, column);
    for (int64_t column : own) widened(cells, column);
    starts.push_back(starts.back() + ((1 + own.size) << base.size));
  }
  require(starts.back() == scores.size, "the scores have the wrong size");

  std::atomic<int64_t> next{0};
  const int64_t work = elements({tasks + extras.size, weights.size});
  for_each_worker(std::min(workers_for(tasks, 1), workers_for(work, 1 << 19)), [&](int) {
    Scorer<Code, Count> scorer(codes, sizes, weights, {prior, cell_cost, occupied_cost});
    for (int64_t task; (task = next++) < tasks;) {
      scorer.run(list(base_offsets, bases, task), list(extra_offsets, extras, task),
                 &scores[starts[task]]);
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<score_subsets<std::uint8_t, std::uint32_t>>("score_subsets"),
                 kernel<score_subsets<std::uint16_t, std::uint32_t>>("score_subsets"),
                 kernel<score_subsets<std::uint8_t, double>>("score_subsets"),
                 kernel<score_subsets<std::uint16_t, double>>("score_subsets"))

}  // namespace maskedncm::MASKEDNCM_ISA
