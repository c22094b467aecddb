// The squared maximum mean discrepancy and its gradient, in one pass. Defined by reference.mmd.
//
//   value = mean k(x, x') - 2 mean k(x, y) + mean k(y, y'),  k(a, b) = exp(-|a - b|^2 / 2 width^2)
//
// x, y            [B, N, D] and [B, M, D]. `unbiased` leaves out each point's pair with itself.
// value           [B], in double. It and the gradients are added to, so that a long job can be
//                 done as `parts` calls.
// x_slope         d value / d x, shaped as x, or empty when it is not wanted. Likewise y_slope.
// Work split      Square tiles of pairs, dealt to the workers in turn. Only one tile is ever
//                 stored, and a tile within one sample also stands for its mirror image. Tiles
//                 that add to no gradient go last, to whichever worker is free.
// Accuracy        Distances come from products only while every point is within a few bandwidths of
//                 x's mean. Otherwise they come from differences, which do not cancel.
// Repeatable      The same inputs and thread count give the same bits.
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/common/gemm.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kTile = 64, kTileStride = kTile + 16;

// How far from the centre, as an exponent of the kernel, a point may be for products to be as
// accurate as differences.
constexpr double kFarthestForProducts = 4;

// A sample, about a centre and with a last coordinate of one, whose kernel-weighted sum is the
// sum of the kernel. It is padded with zeros to whole tiles.
template <class T>
struct Points {
  const T* data;
  int64_t count, dimensions, tiles, row_stride;
  Aligned<T> rows;     // [points, row_stride]
  Aligned<T> columns;  // [tiles, dimensions + 1, kTile]
  Aligned<T> halves;   // of each point's squared length
  Aligned<T> exact;    // as `columns`, but not centred, once keep_exact() has run

  Points(const T* data, int64_t count, int64_t dimensions)
      : data(data),
        count(count),
        dimensions(dimensions),
        tiles(round_up(count, kTile) / kTile),
        row_stride(round_up(dimensions + 1, kLanes<T>)),
        rows(tiles * kTile * row_stride, false),
        columns(column_size(), false),
        halves(tiles * kTile, false) {}

  void fill_tile(int64_t tile, const T* __restrict centre) const {
    const int64_t first = tile * kTile, in_fours = dimensions / 4 * 4;
    T* own = &rows[first * row_stride];
    std::fill_n(own, kTile * row_stride, 0);
    for (int64_t point = 0; point < size_of(tile); ++point) {
      T* __restrict row = own + point * row_stride;
      const T* __restrict given = data + (first + point) * dimensions;
      for (int64_t d = 0; d < dimensions; ++d) row[d] = given[d] - centre[d];
      row[dimensions] = 1;
    }
    T* turned = &columns[at(first, 0)];
    transpose(kTile, in_fours, own, row_stride, turned, kTile);
    transpose(kTile, dimensions + 1 - in_fours, own + in_fours, row_stride,
              turned + in_fours * kTile, kTile);
    for (int64_t point = 0; point < kTile; point += kLanes<T>) {
      Vec<T> sum{};
      for (const T* line = turned + point; line < turned + dimensions * kTile; line += kTile) {
        sum += load(line) * load(line);
      }
      store(&halves[first + point], sum / 2);
    }
  }

  // False too if any is NaN.
  bool lie_within(T limit) const {
    return std::all_of(&halves[0], &halves[count], [=](T half) { return half <= limit; });
  }

  void keep_exact() {
    exact = Aligned<T>(column_size());
    for (int64_t tile = 0; tile < tiles; ++tile) {
      transpose(size_of(tile), dimensions, data + tile * kTile * dimensions, dimensions,
                &exact[at(tile * kTile, 0)], kTile);
    }
  }

  int64_t column_size() const { return tiles * (dimensions + 1) * kTile; }
  int64_t at(int64_t point, int64_t d) const {
    return (point / kTile * (dimensions + 1) + d) * kTile + point % kTile;
  }
  int64_t size_of(int64_t tile) const { return std::min(kTile, count - tile * kTile); }
};

// For each point, the kernel-weighted sum of the points that it was paired with, in both layouts.
template <class T>
struct Pull {
  Aligned<T> rows, columns;
  bool wanted = false;

  Pull() = default;
  Pull(const Points<T>& points, bool wanted)
      : rows(wanted ? points.tiles * kTile * points.row_stride : 0),
        columns(wanted ? points.column_size() : 0),
        wanted(wanted) {}
};

template <class T>
void tile_distances(const T* a, const T* b, int64_t dimensions, T* tile) {
  constexpr int rows = 4, vectors = 2;
  for (int64_t column = 0; column < kTile; column += vectors * kLanes<T>) {
    for (int64_t row = 0; row < kTile; row += rows) {
      Vec<T> sums[rows][vectors] = {};
      for (int64_t d = 0; d < dimensions; ++d) {
        MASKEDNCM_UNROLL
        for (int i = 0; i < rows; ++i) {
          MASKEDNCM_UNROLL
          for (int j = 0; j < vectors; ++j) {
            const Vec<T> gap =
                load(b + d * kTile + column + j * kLanes<T>) - a[d * kTile + row + i];
            sums[i][j] += gap * gap;
          }
        }
      }
      MASKEDNCM_UNROLL
      for (int i = 0; i < rows; ++i) {
        MASKEDNCM_UNROLL
        for (int j = 0; j < vectors; ++j) {
          store(tile + (row + i) * kTileStride + column + j * kLanes<T>, sums[i][j]);
        }
      }
    }
  }
}

// The same distances from one matrix product, which takes half the arithmetic.
template <class T>
void tile_distances_by_product(const Points<T>& a, int64_t i, const Points<T>& b, int64_t j,
                               T* tile) {
  const T *a_halves = &a.halves[i * kTile], *b_halves = &b.halves[j * kTile];
  product(a.size_of(i), kTile, a.dimensions,
          row_major<T>(&a.rows[i * kTile * a.row_stride], a.row_stride),
          &b.columns[b.at(j * kTile, 0)], kTile, [=](int64_t row, int64_t column, Vec<T> sum) {
            store(tile + row * kTileStride + column,
                  2 * (load(b_halves + column) + a_halves[row] - sum));
          });
}

// Turns squared distances into weight * kernel, zero in the padding. Returns the kernel's sum, and
// adds each column's to `masses` if that is given.
template <bool are_near, class T>
double tile_kernel(int64_t rows, const T* present, T rate, T weight, T* tile, T* masses) {
  double total = 0;
  for (int64_t column = 0; column < kTile; column += kLanes<T>) {
    const Vec<T> factor = load(present + column) * weight;
    Vec<T> sum{};
    _Pragma("GCC unroll 4") for (int64_t row = 0; row < rows; ++row) {
      T* entry = tile + row * kTileStride + column;
      const Vec<T> kernel = vector_exp<are_near>(load(entry) * rate);
      store(entry, kernel * factor);
      sum += kernel;
    }
    total += lane_sum(sum * load(present + column));
    if (masses) store(masses + column, load(masses + column) + sum * factor);
  }
  return total;
}

template <class T>
struct alignas(128) Worker {
  Pull<T> pulls[2];
  Aligned<T> tile{kTile * kTileStride};

  // The value of the pairs between tile i of a and tile j of b, each counted twice with this
  // weight.
  double add_tile(const Points<T>& a, int64_t i, Pull<T>& a_pull, const Points<T>& b, int64_t j,
                  Pull<T>& b_pull, T rate, double weight) {
    const int64_t dimensions = a.dimensions, rows = a.size_of(i), columns = b.size_of(j);
    const int64_t a_first = a.at(i * kTile, 0), b_first = b.at(j * kTile, 0);
    const bool diagonal = &a == &b && i == j, are_near = !a.exact.data();
    are_near ? tile_distances_by_product(a, i, b, j, tile.data())
             : tile_distances(&a.exact[a_first], &b.exact[b_first], dimensions, tile.data());
    for (int64_t row = 0; diagonal && row < rows; ++row) {
      tile[row * kTileStride + row] = std::numeric_limits<T>::infinity();
    }
    const T* present = &b.columns[b_first + dimensions * kTile];
    const auto kernel = are_near && !diagonal ? tile_kernel<true, T> : tile_kernel<false, T>;
    T* masses = b_pull.wanted ? &b_pull.columns[b_first + dimensions * kTile] : nullptr;
    const double sum = kernel(rows, present, rate, T(weight), tile.data(), masses);
    if (b_pull.wanted) {
      gemm(dimensions, kTile, rows, row_major(&a.columns[a_first], kTile), tile.data(), kTileStride,
           &b_pull.columns[b_first], kTile, true);
    }
    if (a_pull.wanted && !diagonal) {
      const int64_t stride = a.row_stride;
      gemm(rows, stride, columns, row_major(tile.data(), kTileStride), &b.rows[j * kTile * stride],
           stride, &a_pull.rows[i * kTile * stride], stride, true);
    }
    return (diagonal ? 1 : 2) * weight * sum;
  }
};

template <class T>
void add_slope(const Points<T>& points, int64_t tile, const Pull<T>& pull, T factor, T* slope) {
  const int64_t dimensions = points.dimensions, end = tile * kTile + points.size_of(tile);
  for (int64_t point = tile * kTile; pull.wanted && point < end; ++point) {
    const int64_t row = point * points.row_stride;
    const T* column = &pull.columns[points.at(point, 0)];
    const T mass = pull.rows[row + dimensions] + column[dimensions * kTile];
    for (int64_t d = 0; d < dimensions; ++d) {
      const T towards = pull.rows[row + d] + column[d * kTile];
      slope[point * dimensions + d] += factor * (towards - mass * points.rows[row + d]);
    }
  }
}

struct Settings {
  int64_t x_count, y_count, dimensions, part, parts;
  double bandwidth;
  bool unbiased;
};

template <class T>
double discrepancy(const Settings& s, const T* x, const T* y, T* x_slope, T* y_slope) {
  std::vector<T> centre(s.dimensions);
  const T share = T(1) / T(s.x_count);
  for (int64_t point = 0; point < s.x_count; ++point) {
    for (int64_t d = 0; d < s.dimensions; ++d) centre[d] += x[point * s.dimensions + d] * share;
  }
  Points<T> samples[2] = {{x, s.x_count, s.dimensions}, {y, s.y_count, s.dimensions}};
  const double n = s.x_count, m = s.y_count, precision = 1 / (s.bandwidth * s.bandwidth);
  const double weights[3] = {1 / (n * (n - s.unbiased)), -1 / (n * m), 1 / (m * (m - s.unbiased))};

  const int64_t tiles = samples[0].tiles + samples[1].tiles;
  std::vector<Worker<T>> workers(workers_for(tiles * tiles / (2 * s.parts), 8));
  const int64_t shares = s.parts * workers.size();
  const auto for_each_tile = [&](const auto& work) {
    for_each_worker(workers.size(), [&](int index) {
      for (int side = 0; side < 2; ++side) {
        for (int64_t tile = index; tile < samples[side].tiles; tile += workers.size()) {
          work(side, tile);
        }
      }
    });
  };
  for_each_tile([&](int side, int64_t tile) { samples[side].fill_tile(tile, centre.data()); });
  const T limit = T(kFarthestForProducts / precision);
  if (!samples[0].lie_within(limit) || !samples[1].lie_within(limit)) {
    for (Points<T>& sample : samples) sample.keep_exact();
  }

  // A sum for each worker, and then one for each row of tiles within a sample that has no gradient.
  const int64_t free_rows[2] = {x_slope ? 0 : samples[0].tiles, y_slope ? 0 : samples[1].tiles};
  std::vector<double> sums(workers.size() + free_rows[0] + free_rows[1]);
  Dealer dealer(free_rows[0] + free_rows[1]);
  for_each_worker(workers.size(), [&](int index) {
    Worker<T>& worker = workers[index];
    worker.pulls[0] = {samples[0], x_slope != nullptr};
    worker.pulls[1] = {samples[1], y_slope != nullptr};
    const auto add_tile = [&](int a, int64_t i, int b, int64_t j) {
      return worker.add_tile(samples[a], i, worker.pulls[a], samples[b], j, worker.pulls[b],
                             T(-precision / 2), weights[a + b]);
    };
    double sum = 0;
    int64_t turn = s.part * workers.size() + index;
    for (int a = 0; a < 2; ++a) {
      for (int b = 0; b < a + !free_rows[a]; ++b) {
        for (int64_t i = 0; i < samples[a].tiles; ++i) {
          const int64_t end = a == b ? i + 1 : samples[b].tiles;
          for (; turn < end; turn += shares) sum += add_tile(a, i, b, turn);
          turn -= end;
        }
      }
    }
    sums[index] = sum;
    dealer.take_each([&](int64_t item) {
      const int side = item >= free_rows[0];
      const int64_t i = free_rows[0] + side * free_rows[1] - 1 - item;  // the longest first
      double own = 0;
      for (int64_t j = (s.part + item) % s.parts; j <= i; j += s.parts)
        own += add_tile(side, i, side, j);
      sums[workers.size() + item] = own;
    });
  });

  for_each_tile([&](int side, int64_t tile) {
    T* slope = side ? y_slope : x_slope;
    for (const Worker<T>& worker : workers) {
      add_slope(samples[side], tile, worker.pulls[side], T(2 * precision), slope);
    }
  });
  return std::accumulate(sums.begin(), sums.end(), s.unbiased || s.part > 0 ? 0 : 1 / n + 1 / m);
}

template <class T>
void mmd(In<T> x, In<T> y, int64_t x_count, int64_t y_count, int64_t dimensions, double bandwidth,
         bool unbiased, int64_t part, int64_t parts, Out<double> value, Out<T> x_slope,
         Out<T> y_slope) {
  require(x_count > unbiased && y_count > unbiased && dimensions > 0, "a sample is too small");
  require(x.size == elements({value.size, x_count, dimensions}) &&
              y.size == elements({value.size, y_count, dimensions}) &&
              (x_slope.empty() || x_slope.size == x.size) &&
              (y_slope.empty() || y_slope.size == y.size),
          "the shapes disagree");
  require(0 <= part && part < parts && parts < (1 << 30), "the part is out of range");
  const Settings settings{x_count, y_count, dimensions, part, parts, bandwidth, unbiased};
  const auto run = [&](int64_t begin, int64_t end, int) {
    for (int64_t b = begin; b < end; ++b) {
      const int64_t x_first = b * x_count * dimensions, y_first = b * y_count * dimensions;
      value[b] += discrepancy(settings, &x[x_first], &y[y_first],
                              x_slope.empty() ? nullptr : &x_slope[x_first],
                              y_slope.empty() ? nullptr : &y_slope[y_first]);
    }
  };
  if (value.size >= 4 * thread_count()) return parallel_for(value.size, 1, run);
  run(0, value.size, 0);
}

}  // namespace

MASKEDNCM_EXPORT(kernel<mmd<float>>("mmd"), kernel<mmd<double>>("mmd"))

}  // namespace maskedncm::MASKEDNCM_ISA
