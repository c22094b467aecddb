// The log-det acyclicity penalty and its gradient. Defined by reference.log_det_acyclicity.
//
//   value = -log det(I - m / s),   gradient = the transpose of (s I - m)^-1
//
// m, gradient  [batch, n, n], contiguous. A null `gradient` asks for the value alone.
// Method       Gauss-Jordan elimination as a sum over walks (maths/walks.h). It needs no pivoting.
// Not finite   NaN or a negative entry gives NaN. A spectral radius of s or more gives infinity.
//              Either fills the gradient too.
// Work split   Up to n = 64: one block a matrix, in registers, in one launch. Beyond: a launch for
//              each panel of 32 nodes and a block for each 64 x 64 tile. Every block eliminates the
//              panel itself, which saves a launch, and writes to a second copy of the matrix.
// Repeatable   No atomics.
#include "cuda/tile.cuh"
#include "maths/walks.h"

namespace maskedncm::cuda {
namespace {

constexpr int kPanel = 32, kTile = 64;

// Eliminates a tile's first `count` nodes, and returns the loops that this thread's node had in its
// turn. `lines` is shared memory for a row and a column twice over: they take turns, so that one
// barrier a node is enough.
template <class T, int size>
__device__ __forceinline__ T eliminate(Tile<T, size>& walks, int count, T* lines) {
  constexpr int extent = size * kSide;
  T own_loops = 0;
  for (int k = 0; k < count; ++k) {
    T *leaving = lines + k % 2 * 2 * extent, *entering = leaving + extent;
    walks.each([&](int row, int column, T entry) {
      if (row == k) leaving[column] = entry;
      if (column == k) entering[row] = entry;
    });
    __syncthreads();
    if (k == int(threadIdx.x)) own_loops = leaving[k];
    const T factor = any_number_of(leaving[k]);
    walks.accumulate(
        1, [&](int row, int) { return entering[row]; },
        [&](int, int column) { return capped_walks(factor * leaving[column]); },
        [](T a, T b, T sum) { return capped_walks(fma(a, b, sum)); });
  }
  return own_loops;
}

template <class T, int size>
__device__ __forceinline__ void whole_matrix(const T* m, int n, T s, T* value, T* gradient) {
  Tile<T, size> walks;
  walks.each([&](int row, int column, T& entry) {
    if (row < n && column < n) entry = as_walk(m[row * n + column], s);
  });
  const T loops = eliminate(walks, n, shared_memory<T>());
  const T total = block_reduce(log_det_term(loops), shared_memory<T>());
  if (threadIdx.x == 0) *value = total;
  if (!gradient) return;
  walks.each([&](int row, int column, T entry) {
    if (row >= n || column >= n) return;
    gradient[column * n + row] = walk_gradient(entry, row == column, s, total);
  });
}

// Shared memory: 4 x 64.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    log_det_small(const T* __restrict__ m, int n, double s, T* __restrict__ value,
                  T* __restrict__ gradient) {
  m += int64_t(blockIdx.x) * n * n;
  if (gradient) gradient += int64_t(blockIdx.x) * n * n;
  const int size = (n + kSide - 1) / kSide;
  if (size == 1) whole_matrix<T, 1>(m, n, T(s), value + blockIdx.x, gradient);
  if (size == 2) whole_matrix<T, 2>(m, n, T(s), value + blockIdx.x, gradient);
  if (size == 3) whole_matrix<T, 3>(m, n, T(s), value + blockIdx.x, gradient);
  if (size == 4) whole_matrix<T, 4>(m, n, T(s), value + blockIdx.x, gradient);
}

// This block's matrix and the corner of its tile.
struct Place {
  int64_t matrix;
  int top, edge;

  __device__ explicit Place(int n) {
    const int across = (n + kTile - 1) / kTile, tile = blockIdx.x % (across * across);
    matrix = blockIdx.x / (across * across);
    top = tile / across * kTile;
    edge = tile % across * kTile;
  }

  // Where `walks` is after so many panels. `copies` is [batch, 2, n, n].
  template <class T>
  __device__ T* after(int panels, T* copies, int n) const {
    return copies + (2 * matrix + panels % 2) * n * n;
  }
};

// `terms` is [batch, n]. Shared memory: 32 x 64 and 64 x 33.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    log_det_panel(const T* m, int n, double s, T* copies, T* terms, int panel) {
  const Place place(n);
  const int first = panel * kPanel, count = n - first < kPanel ? n - first : kPanel;
  const T* before = panel ? place.after(panel, copies, n) : m + place.matrix * n * n;
  const auto read = [&](int row, int column) {
    if (row >= n || column >= n) return T(0);
    const T entry = before[int64_t(row) * n + column];
    return panel ? entry : as_walk(entry, T(s));
  };
  T *right = shared_memory<T>(), *left = right + kPanel * kTile;
  const auto from_left = [&](int row, int p) { return left[row * (kPanel + 1) + p]; };

  Tile<T, kPanel / kSide> within;
  within.each([&](int row, int column, T& entry) { entry = read(first + row, first + column); });
  const T loops = eliminate(within, count, right);
  if (place.top == 0 && place.edge == 0 && int(threadIdx.x) < count) {
    terms[place.matrix * n + first + threadIdx.x] = log_det_term(loops);
  }
  __syncthreads();

  // right = (I + within) times the panel's rows, in two halves.
  within.each([&](int row, int column, T entry) { left[row * (kPanel + 1) + column] = entry; });
  stage<kPanel, kTile>(right, kTile,
                       [&](int p, int column) { return read(first + p, place.edge + column); });
  __syncthreads();
#pragma unroll 1
  for (T* half = right; half < right + kTile; half += kPanel) {
    Tile<T, kPanel / kSide> leaving;
    leaving.accumulate(
        count, from_left, [&](int p, int column) { return half[p * kTile + column]; },
        MultiplyAdd{});
    __syncthreads();
    leaving.each([&](int p, int column, T sum) {
      half[p * kTile + column] = capped_walks(half[p * kTile + column] + sum);
    });
  }

  stage<kTile, kPanel>(left, kPanel + 1,
                       [&](int row, int p) { return read(place.top + row, first + p); });
  __syncthreads();
  Tile<T, kTile / kSide> through;
  through.accumulate(
      count, from_left, [&](int p, int column) { return right[p * kTile + column]; },
      MultiplyAdd{});
  T* next = place.after(panel + 1, copies, n);
  through.each([&](int i, int j, T sum) {
    const int row = place.top + i, column = place.edge + j;
    if (row >= n || column >= n) return;
    next[int64_t(row) * n + column] = capped_walks(read(row, column) + sum);
  });
}

// Shared memory: 64 x 65, through which a tile is transposed.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    log_det_finish(const T* copies, int n, double s, const T* terms, int panels, T* value,
                   T* gradient) {
  const Place place(n);
  T* tile = shared_memory<T>();
  T total = 0;
  for (int k = threadIdx.x; k < n; k += kTileThreads) total += terms[place.matrix * n + k];
  total = block_reduce(total, tile);
  if (place.top == 0 && place.edge == 0 && threadIdx.x == 0) value[place.matrix] = total;
  if (!gradient) return;

  const T* walks = place.after(panels, copies, n);
  stage<kTile, kTile>(tile, kTile + 1, [&](int i, int j) {
    const int row = place.edge + i, column = place.top + j;
    return row < n && column < n ? walks[int64_t(row) * n + column] : T(0);
  });
  __syncthreads();
  for (int at = threadIdx.x; at < kTile * kTile; at += kTileThreads) {
    const int i = at / kTile, j = at % kTile, row = place.top + i, column = place.edge + j;
    if (row >= n || column >= n) continue;
    gradient[(place.matrix * n + row) * n + column] =
        walk_gradient(tile[j * (kTile + 1) + i], row == column, T(s), total);
  }
}

MASKEDNCM_KERNEL(log_det_small);
MASKEDNCM_KERNEL(log_det_panel);
MASKEDNCM_KERNEL(log_det_finish);

}  // namespace
}  // namespace maskedncm::cuda
