// A toy kernel that reverses each block's share of an array, with faults that can be switched on.
#include "cuda/reduce.cuh"

namespace maskedncm::cuda {
namespace {

enum Fault {
  kNone,
  kReadPastTheArray,
  kReadPastSharedMemory,
  kNoBarrierAfterWriting,
  kNoBarrierAfterReading,
  kBlocksCollide,
  kPartialBarrier,
  kPartialShuffle,
};

template <class T>
__global__ void faulty(const T* from, T* to, int fault) {
  T* shared = shared_memory<T>();
  const unsigned own = threadIdx.x, at = blockIdx.x * blockDim.x + own;
  if (fault == kPartialBarrier && own == 5) return;
  if (fault == kPartialShuffle && own != 5) warp_reduce(own);
  shared[own] = from[at + (fault == kReadPastTheArray)];
  if (fault != kNoBarrierAfterWriting) __syncthreads();
  const T value = shared[blockDim.x - own - (fault != kReadPastSharedMemory)];
  if (fault != kNoBarrierAfterReading) __syncthreads();
  shared[own] = 0;
  to[fault == kBlocksCollide ? own : at] = value;
}

MASKEDNCM_KERNEL(faulty);

}  // namespace
}  // namespace maskedncm::cuda
