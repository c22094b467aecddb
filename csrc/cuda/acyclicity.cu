// The acyclicity penalty and its gradient. Defined by reference.acyclicity.
//
//   value = tr(exp(m)) - n,   gradient = the transpose of exp(m)
//
// m, gradient  [batch, n, n], contiguous. A null `gradient` asks for the value alone.
// Method       With s squarings, `total` starts as m, takes nine steps of Horner's rule and then s
//              of F <- 2 F + F F, and ends as exp(m) - I. Each step is one matrix product.
// Not finite   NaN anywhere gives NaN. An entry that overflows is held at the largest number, so
//              that it still vanishes against an exact zero. It makes the gradient infinite, and
//              the value too if it lies on a cycle.
// Work split   Small matrices: one block each, wholly in shared memory, in one launch. Large ones:
//              a launch for each step and a block for each 64 x 64 tile. The host does not know s,
//              so surplus launches return at once, and the last kernel does any steps left over.
// Repeatable   No atomics.
#include "cuda/tile.cuh"
#include "maths/squarings.h"

namespace maskedncm::cuda {
namespace {

constexpr int kSeriesSteps = 9, kHoldsNan = -1;
constexpr int kLargeTile = 64, kDepth = 16;

template <class T>
constexpr T kOverflowed = std::numeric_limits<T>::max();

template <class T>
__device__ bool has_overflowed(T x) {
  return fabs(x) >= kOverflowed<T>;
}

template <class T>
__device__ T saturate(T x) {
  return has_overflowed(x) ? kOverflowed<T> : x;
}

// total <- base + (base / 2^halvings) total / divisor, where `base` is m in the series.
template <class T>
struct Step {
  bool in_series;
  T first_half, second_half, share;

  __device__ Step(int step, int squarings) : in_series(step < kSeriesSteps) {
    const int halvings = in_series ? squarings : squarings + kSeriesSteps + 1 - step;
    // In two parts, since 2^-halvings may itself underflow.
    first_half = ldexp(T(1), -(halvings / 2));
    second_half = halvings % 2 ? first_half / 2 : first_half;
    share = in_series ? T(1) / T(kSeriesSteps + 1 - step) : T(1);
  }
  __device__ T halved(T base) const { return saturate(base) * first_half * second_half; }
  __device__ T next(T base, T total, T product) const {
    return has_overflowed(total) ? total : saturate(fma(product, share, base));
  }
};

// The number of squarings for m, or kHoldsNan. Each warp sums a row at a time.
template <class T>
__device__ int count_squarings(const T* m, int n) {
  T norm = 0;
  bool holds_nan = false;
  for (int row = threadIdx.x / kWarp; row < n; row += kTileThreads / kWarp) {
    T sum = 0;
    for (int column = threadIdx.x % kWarp; column < n; column += kWarp) {
      const T entry = m[int64_t(row) * n + column];
      holds_nan |= entry != entry;
      if (fabs(entry) < kOverflowed<T>) sum += fabs(entry);
    }
    norm = fmax(norm, saturate(warp_reduce(sum)));
  }
  norm = block_reduce(holds_nan ? kInfinity<T> : norm, shared_memory<T>(), Largest{});
  // One thread works it out, since most cards are slow in double precision.
  int squarings = kHoldsNan;
  if (threadIdx.x == 0 && norm < kInfinity<T>) squarings = squarings_for<T>(n, norm);
  return block_reduce(squarings, shared_memory<int>(), Largest{});
}

// Writes the results from total = exp(m) - I, which must not overlap the scratch of a reduction.
template <class T>
__device__ void conclude(const T* total, int64_t stride, int n, bool holds_nan, T* value,
                         T* gradient) {
  double trace = 0;
  int overflows = 0;
  for (int row = threadIdx.x / kWarp; row < n && !holds_nan; row += kTileThreads / kWarp) {
    for (int column = threadIdx.x % kWarp; column < n; column += kWarp) {
      const T entry = total[row * stride + column];
      if (row == column) trace += entry;
      if (!has_overflowed(entry)) continue;
      overflows = 1;
      if (total[column * stride + row] != 0) trace = kInfinity<double>;
    }
  }
  trace = block_reduce(trace, shared_memory<double>());
  overflows = block_reduce(overflows, shared_memory<int>(), Largest{});
  const T fault = holds_nan ? std::numeric_limits<T>::quiet_NaN() : kInfinity<T>;
  if (threadIdx.x == 0) value[blockIdx.x] = holds_nan ? fault : T(trace);
  if (!gradient) return;
  gradient += int64_t(blockIdx.x) * n * n;
  for (int row = threadIdx.x / kWarp; row < n; row += kTileThreads / kWarp) {
    for (int column = threadIdx.x % kWarp; column < n; column += kWarp) {
      gradient[int64_t(row) * n + column] =
          holds_nan || overflows ? fault : total[column * stride + row] + T(row == column);
    }
  }
}

// Each thread keeps its entries of m in registers. `left` and `total` are padded with zeros.
template <class T, int size>
__device__ void exponentiate_in_place(const T* m, int n, int squarings, T* left, T* total) {
  constexpr int stride = size * kSide + 1;
  Tile<T, size> base;
  base.each([&](int row, int column, T& entry) {
    if (row < n && column < n) entry = saturate(m[row * n + column]);
    total[row * stride + column] = entry;
  });
  for (int index = 0; index < kSeriesSteps + squarings; ++index) {
    const Step<T> step(index, squarings);
    base.each([&](int row, int column, T& entry) {
      if (!step.in_series) entry = total[row * stride + column];
      left[row * stride + column] = step.halved(entry);
    });
    __syncthreads();
    Tile<T, size> product;
    product.accumulate(
        n, [&](int row, int p) { return left[row * stride + p]; },
        [&](int p, int column) { return total[p * stride + column]; }, MultiplyAdd{});
    __syncthreads();
#pragma unroll
    for (int i = 0; i < size; ++i) {
#pragma unroll
      for (int j = 0; j < size; ++j) {
        T& entry = total[base.row(i) * stride + base.column(j)];
        entry = step.next(base.at[i][j], entry, product.at[i][j]);
      }
    }
  }
  __syncthreads();
}

// Shared memory: two matrices of `extent` x (`extent` + 1), where `extent` is n rounded up to 16.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    acyclicity_small(const T* __restrict__ m, int n, T* __restrict__ value,
                     T* __restrict__ gradient) {
  m += int64_t(blockIdx.x) * n * n;
  const int size = (n + kSide - 1) / kSide, stride = size * kSide + 1;
  T *left = shared_memory<T>(), *total = left + size * kSide * stride;
  const int squarings = count_squarings(m, n);
  if (squarings != kHoldsNan) {
    if (size == 1) exponentiate_in_place<T, 1>(m, n, squarings, left, total);
    if (size == 2) exponentiate_in_place<T, 2>(m, n, squarings, left, total);
    if (size == 3) exponentiate_in_place<T, 3>(m, n, squarings, left, total);
    if constexpr (sizeof(T) == 4) {
      if (size == 4) exponentiate_in_place<T, 4>(m, n, squarings, left, total);
    }
  }
  conclude(total, stride, n, squarings == kHoldsNan, value, gradient);
}

// Where a large matrix's `total` is after so many steps. `totals` is [batch, 2, n, n].
template <class T>
__device__ T* total_after(int steps, T* totals, int64_t matrix, int n) {
  return totals + (2 * matrix + steps % 2) * n * n;
}

// One step on one tile. Shared memory: 64 x 17 and 16 x 64.
template <class T>
__device__ __forceinline__ void step_tile(const T* m, T* totals, int64_t matrix, int n, int tile,
                                          int index, int squarings) {
  const Step<T> step(index, squarings);
  m += matrix * n * n;
  const T* total = index ? total_after(index, totals, matrix, n) : m;
  const T* base = step.in_series ? m : total;
  const int across = (n + kLargeTile - 1) / kLargeTile;
  const int top = tile / across * kLargeTile, edge = tile % across * kLargeTile;
  const auto read = [n](const T* from, int row, int column) {
    return row < n && column < n ? saturate(from[int64_t(row) * n + column]) : T(0);
  };
  T *left = shared_memory<T>(), *right = left + kLargeTile * (kDepth + 1);
  Tile<T, kLargeTile / kSide> product;
  for (int first = 0; first < n; first += kDepth) {
    stage<kLargeTile, kDepth>(left, kDepth + 1, [&](int row, int p) {
      return step.halved(read(base, top + row, first + p));
    });
    stage<kDepth, kLargeTile>(right, kLargeTile, [&](int p, int column) {
      return read(total, first + p, edge + column);
    });
    __syncthreads();
    product.accumulate(
        kDepth, [&](int row, int p) { return left[row * (kDepth + 1) + p]; },
        [&](int p, int column) { return right[p * kLargeTile + column]; }, MultiplyAdd{});
    __syncthreads();
  }
  T* next = total_after(index + 1, totals, matrix, n);
  product.each([&](int row, int column, T sum) {
    if (top + row >= n || edge + column >= n) return;
    const int64_t at = int64_t(top + row) * n + edge + column;
    next[at] = step.next(saturate(base[at]), saturate(total[at]), sum);
  });
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    acyclicity_plan(const T* __restrict__ m, int n, int* __restrict__ squarings) {
  const int count = count_squarings(m + int64_t(blockIdx.x) * n * n, n);
  if (threadIdx.x == 0) squarings[blockIdx.x] = count;
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    acyclicity_step(const T* m, int n, const int* squarings, T* totals, int tiles, int index) {
  const int matrix = blockIdx.x / tiles, count = squarings[matrix];
  if (count == kHoldsNan || index >= kSeriesSteps + count) return;
  step_tile(m, totals, matrix, n, blockIdx.x % tiles, index, count);
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    acyclicity_finish(const T* m, int n, const int* squarings, T* totals, int tiles, int launched,
                      T* value, T* gradient) {
  const int count = squarings[blockIdx.x], steps = count == kHoldsNan ? 0 : kSeriesSteps + count;
  for (int index = launched; index < steps; ++index) {
    for (int tile = 0; tile < tiles; ++tile)
      step_tile(m, totals, blockIdx.x, n, tile, index, count);
    __syncthreads();
  }
  conclude(total_after(steps, totals, blockIdx.x, n), n, n, count == kHoldsNan, value, gradient);
}

MASKEDNCM_KERNEL(acyclicity_small);
MASKEDNCM_KERNEL(acyclicity_plan);
MASKEDNCM_KERNEL(acyclicity_step);
MASKEDNCM_KERNEL(acyclicity_finish);

}  // namespace
}  // namespace maskedncm::cuda
