// Reductions across a warp and a block. Their order is fixed, so results repeat to the bit.
#pragma once

#include "cuda/kernel.cuh"

namespace maskedncm::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Every lane of an aligned group of `lanes`, a power of two, gets the group's result.
template <class T, class Combine = Sum>
__device__ __forceinline__ T warp_reduce(T value, Combine combine = {}, int lanes = kWarp) {
  const unsigned group = kWholeWarp >> (kWarp - lanes) << (threadIdx.x % kWarp & -lanes);
  for (int step = lanes / 2; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(group, value, step));
  }
  return value;
}

// Every thread gets the block's result. `scratch` is shared memory, one element a warp. Barriers
// come before and after its use, so it may overlay other data that is no longer needed.
template <class T, class Combine = Sum>
__device__ __forceinline__ T block_reduce(T value, T* scratch, Combine combine = {}) {
  value = warp_reduce(value, combine);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = scratch[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, scratch[warp]);
  __syncthreads();
  return value;
}

}  // namespace maskedncm::cuda
