// What a test of conditional independence needs from each of many tables. Defined by
// reference.independence_statistics.
//
// tables      Whole counts [strata, rows, columns], end to end.
// shapes      [tables, 3].
// statistics  [tables, 6]: the deviance G; its mean, variance and third cumulant under
//             independence; the deviance of the residuals summed over the strata; and how many
//             such sums there are.
// Method      Lancaster's partition cuts a stratum into 2 x 2 tables whose deviances add up to its
//             own. Given those before it, each is hypergeometric, so its cumulants are summed
//             exactly unless it is large enough for Williams's correction.
// Work split  Threads take whole tables.
#include <array>
#include <cmath>
#include <vector>

#include "runtime/kernel.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kStatistics = 6, kTabulated = 4096;
constexpr double kLargeVariance = 8, kNegligible = 1e-12;

// (x + 1) log(x + 1) - x log(x), for whole x.
double rise(double x) {
  static const auto table = [] {
    std::array<double, kTabulated> rises{};
    for (int i = 1; i < kTabulated; ++i) rises[i] = std::log(i + 1.0) + i * std::log1p(1.0 / i);
    return rises;
  }();
  if (x < kTabulated) return table[int(x)];
  const double middle = x + 0.5;
  return std::log(middle) + 1 - 1 / (24 * middle * middle);
}

// The margins of a 2 x 2 table: its total, and those of the row and the column of one cell.
struct Margins {
  double total, row, column;

  double expected() const { return row * column / total; }

  double variance() const {
    return expected() * (total - row) * (total - column) / (total * (total - 1));
  }

  double deviance(double cell) const {
    const double excess = cell - expected();
    const auto part = [&](double count, double product, double sign) {
      return count > 0 ? count * std::log1p(sign * excess * total / product) : 0;
    };
    const double other_row = total - row, other_column = total - column;
    return 2 * (part(cell, row * column, 1) + part(row - cell, row * other_column, -1) +
                part(column - cell, other_row * column, -1) +
                part(other_row - column + cell, other_row * other_column, 1));
  }

  // Of the deviance.
  std::array<double, 3> cumulants() const {
    if (variance() >= kLargeVariance) {
      const auto spread = [&](double margin) {
        return total / margin + total / (total - margin) - 1;
      };
      const double scale = 1 + spread(row) * spread(column) / (6 * total);
      return {scale, 2 * scale * scale, 8 * scale * scale * scale};
    }
    const double rest = total - row - column, least = std::max(-rest, 0.0);
    const double most = std::min(row, column);
    const double start = std::clamp(std::round(expected()), least, most), first = deviance(start);
    double sums[4] = {1, 0, 0, 0};  // of the powers of the deviance less `first`
    for (const bool rises : {true, false}) {
      double chance = 1, change = 0;
      for (double x = rises ? start : start - 1; x >= least && x < most && chance > kNegligible;
           x += rises ? 1 : -1) {
        // Between the cell's values x and x + 1.
        const double up = (row - x) * (column - x), down = (x + 1) * (rest + x + 1);
        const double step = rise(x) + rise(rest + x) - rise(row - x - 1) - rise(column - x - 1);
        chance *= rises ? up / down : down / up;
        change += rises ? 2 * step : -2 * step;
        double term = chance;
        for (double& sum : sums) sum += term, term *= change;
      }
    }
    const double mean = sums[1] / sums[0], square = sums[2] / sums[0], cube = sums[3] / sums[0];
    return {first + mean, square - mean * mean, cube - mean * (3 * square - 2 * mean * mean)};
  }
};

void summarise(const double* cells, const int64_t* shape, double* statistics) {
  const int64_t rows = shape[1], columns = shape[2];
  std::vector<double> above(columns), excess(rows * columns), variance(rows * columns);
  std::fill_n(statistics, kStatistics, 0.0);
  for (int64_t stratum = 0; stratum < shape[0]; ++stratum) {
    std::fill(above.begin(), above.end(), 0.0);
    for (int64_t place = 0; place < rows * columns;) {
      Margins margins{};
      for (int64_t column = 0; column < columns; ++column, ++place) {
        const double cell = std::nearbyint(*cells++);
        margins.column = above[column] += cell;
        margins.row += cell;
        margins.total += margins.column;
        if (!(std::min(margins.row, margins.column) > 0 &&
              std::max(margins.row, margins.column) < margins.total)) {
          continue;
        }
        const auto cumulants = margins.cumulants();
        statistics[0] += margins.deviance(cell);
        for (int order = 0; order < 3; ++order) statistics[1 + order] += cumulants[order];
        excess[place] += cell - margins.expected();
        variance[place] += margins.variance();
      }
    }
  }
  for (int64_t place = 0; place < rows * columns; ++place) {
    if (!(variance[place] > 0)) continue;
    // Bennett's exponent. It is the squared z-score in large tables, and is cautious in small ones.
    const double ratio = std::abs(excess[place]) / variance[place];
    statistics[4] += 2 * variance[place] * ((1 + ratio) * std::log1p(ratio) - ratio);
    statistics[5] += 1;
  }
}

void independence_statistics(In<double> tables, In<int64_t> shapes, Out<double> statistics) {
  const int64_t count = shapes.size / 3;
  require(shapes.size == 3 * count && statistics.size == kStatistics * count,
          "the shapes disagree");
  std::vector<int64_t> offsets{0};
  for (int64_t table = 0; table < count; ++table) {
    const int64_t* shape = &shapes[3 * table];
    const int64_t cells = elements({shape[1], shape[2], shape[0]});
    require(cells > 0 && cells <= tables.size - offsets.back(), "a table's shape is invalid");
    offsets.push_back(offsets.back() + cells);
  }
  require(offsets.back() == tables.size, "the tables have the wrong size");
  bool are_counts = true;
  for (double cell : tables) are_counts &= cell >= 0 && cell <= 0x1p53;
  require(are_counts, "a count is negative or too large");
  Dealer dealer(count);
  for_each_worker(workers_for(tables.size, 8192), [&](int) {
    dealer.take_each([&](int64_t table) {
      summarise(&tables[offsets[table]], &shapes[3 * table], &statistics[kStatistics * table]);
    });
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<independence_statistics>("independence_statistics"))

}  // namespace maskedncm::MASKEDNCM_ISA
