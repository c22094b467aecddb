// A block of 16 x 16 threads that works on a square tile, each thread on its own few entries.
#pragma once

#include "cuda/reduce.cuh"

namespace maskedncm::cuda {

constexpr int kSide = 16, kTileThreads = kSide * kSide;

// A thread holds the entries (row(i), column(j)). Neighbours hold neighbouring columns, so their
// global accesses coalesce, and their shared ones fall in different banks or are broadcast.
template <class T, int size>
struct Tile {
  static constexpr int kExtent = size * kSide;
  T at[size][size] = {};

  __device__ static int row(int i) { return threadIdx.x / kSide + i * kSide; }
  __device__ static int column(int j) { return threadIdx.x % kSide + j * kSide; }

  // Calls visit(row, column, entry) on each of this thread's entries.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < size; ++i) {
#pragma unroll
      for (int j = 0; j < size; ++j) visit(row(i), column(j), at[i][j]);
    }
  }

  // entry = combine(left(row, p), right(p, column), entry) for each p in [0, depth). Each value
  // read serves `size` entries.
  template <class Left, class Right, class Combine>
  __device__ __forceinline__ void accumulate(int depth, Left left, Right right, Combine combine) {
#pragma unroll 2
    for (int p = 0; p < depth; ++p) {
      T line[size];
#pragma unroll
      for (int j = 0; j < size; ++j) line[j] = right(p, column(j));
#pragma unroll
      for (int i = 0; i < size; ++i) {
        const T factor = left(row(i), p);
#pragma unroll
        for (int j = 0; j < size; ++j) at[i][j] = combine(factor, line[j], at[i][j]);
      }
    }
  }
};

struct MultiplyAdd {
  template <class T>
  __device__ T operator()(T a, T b, T sum) const {
    return fma(a, b, sum);
  }
};

// to[row * stride + column] = read(row, column), with neighbouring threads along each row.
template <int rows, int columns, class T, class Read>
__device__ __forceinline__ void stage(T* to, int stride, Read read) {
#pragma unroll 4
  for (int i = threadIdx.x; i < rows * columns; i += kTileThreads) {
    to[i / columns * stride + i % columns] = read(i / columns, i % columns);
  }
}

}  // namespace maskedncm::cuda
