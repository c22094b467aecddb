// The squared maximum mean discrepancy and its gradient, in one pass. Defined by reference.mmd.
//
//   value = mean k(x, x') - 2 mean k(x, y) + mean k(y, y'),  k(a, b) = exp(-|a - b|^2 / 2 width^2)
//
// x, y        [B, N, D] and [B, M, D]. `unbiased` leaves out each point's pair with itself.
// values      [B, tiles, splits], in double: each block's share, for the caller to sum.
// x_slopes    [splits, B, N, D] and zero, likewise to be summed, or null. So is y_slopes.
// Work split  A block owns a tile of 64 points from either sample, and pairs it with every
//             `splits`-th tile. Only one 64 x 64 tile of the kernel is ever stored.
// Accuracy    Distances and slopes come from differences, so they do not cancel far from zero.
// Repeatable  No atomics.
#include "cuda/tile.cuh"

namespace maskedncm::cuda {
namespace {

constexpr int kPoints = 64, kEach = kPoints / kSide;
constexpr int kPointStride = kSide + 1, kWeightStride = kPoints + 1;

template <class T>
struct Samples {
  const T *x, *y;
  int64_t entries;
  alignas(8) int x_count, y_count, dimensions, x_tiles, tiles;
};

// One tile of the points of x followed by those of y.
template <class T>
struct Points {
  bool in_x;
  int sample_size, count, dimensions;
  int64_t offset;
  const T* data;

  __device__ Points(const Samples<T>& samples, int64_t entry, int tile)
      : in_x(tile < samples.x_tiles),
        sample_size(in_x ? samples.x_count : samples.y_count),
        dimensions(samples.dimensions) {
    const int first = (in_x ? tile : tile - samples.x_tiles) * kPoints;
    count = sample_size - first < kPoints ? sample_size - first : kPoints;
    offset = (entry * sample_size + first) * dimensions;
    data = (in_x ? samples.x : samples.y) + offset;
  }

  // Sixteen coordinates of each point, from `first` on.
  __device__ void stage_into(T* to, int first) const {
    stage<kPoints, kSide>(to, kPointStride, [&](int point, int d) {
      return point < count && first + d < dimensions ? data[int64_t(point) * dimensions + first + d]
                                                     : T(0);
    });
  }
};

// Shared memory: two of 64 x 17, and 64 x 65.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    mmd(const Samples<T> samples, int splits, double bandwidth, int unbiased, double* values,
        T* x_slopes, T* y_slopes) {
  T *near = shared_memory<T>(), *far = near + kPoints * kPointStride;
  T* weights = far + kPoints * kPointStride;
  const int split = blockIdx.x % splits, own_tile = blockIdx.x / splits % samples.tiles;
  const int entry = blockIdx.x / splits / samples.tiles, dimensions = samples.dimensions;
  const Points<T> own(samples, entry, own_tile);
  T* slopes = own.in_x ? x_slopes : y_slopes;
  if (slopes) slopes += split * samples.entries * own.sample_size * dimensions + own.offset;
  const double precision = 1 / (bandwidth * bandwidth), size = own.sample_size;
  const double within = 1 / (size * (size - unbiased));
  const double between = -1 / (double(samples.x_count) * samples.y_count);
  const T rate = T(-precision / 2);

  double value = 0;
  for (int tile = split; tile < samples.tiles; tile += splits) {
    const Points<T> other(samples, entry, tile);
    const auto stage_both = [&](int first) {
      __syncthreads();
      own.stage_into(near, first);
      other.stage_into(far, first);
      __syncthreads();
    };
    Tile<T, kEach> distances;
    for (int first = 0; first < dimensions; first += kSide) {
      stage_both(first);
      distances.accumulate(
          dimensions - first < kSide ? dimensions - first : kSide,
          [&](int point, int d) { return near[point * kPointStride + d]; },
          [&](int d, int point) { return far[point * kPointStride + d]; },
          [](T a, T b, T sum) { return fma(a - b, a - b, sum); });
    }
    T sum = 0;
    distances.each([&](int a, int b, T distance) {
      const bool counts = a < own.count && b < other.count;
      const bool left_out = unbiased && tile == own_tile && a == b;
      const T kernel = counts && !left_out ? exp(rate * distance) : T(0);
      weights[a * kWeightStride + b] = kernel;
      sum += kernel;
    });
    const double weight = other.in_x == own.in_x ? within : between;
    value += weight * sum;

    // Now a thread holds one coordinate of four points.
    for (int first = 0; slopes && first < dimensions; first += kSide) {
      stage_both(first);
      const int d = distances.column(0);
      T here[kEach], pulls[kEach] = {};
#pragma unroll
      for (int i = 0; i < kEach; ++i) here[i] = near[distances.row(i) * kPointStride + d];
#pragma unroll 4
      for (int b = 0; b < other.count; ++b) {
        const T there = far[b * kPointStride + d];
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
          pulls[i] = fma(weights[distances.row(i) * kWeightStride + b], there - here[i], pulls[i]);
        }
      }
      const T factor = T(2 * precision * weight);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (distances.row(i) >= own.count || first + d >= dimensions) continue;
        slopes[int64_t(distances.row(i)) * dimensions + first + d] += factor * pulls[i];
      }
    }
  }
  value = block_reduce(value, shared_memory<double>());
  if (threadIdx.x == 0) values[blockIdx.x] = value;
}

MASKEDNCM_KERNEL(mmd);

}  // namespace
}  // namespace maskedncm::cuda
