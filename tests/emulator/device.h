// What nvcc gives a kernel, for g++. It is included ahead of each file in csrc/cuda.
#pragma once

#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kBallot = -1;

// Waits for the lanes in `mask`. Returns the offer of lane `source`, or for kBallot a bit for each
// lane whose offer is not zero. As on a GPU, this does not order their accesses to memory.
std::uint64_t exchange(unsigned mask, std::uint64_t offer, int source);

void* shared_memory();

// Runs `body` as every thread of a grid.
void run_grid(int blocks, int threads, int shared_bytes, void (*body)());

}  // namespace emulator

void __syncthreads();

inline unsigned long long atomicAdd(unsigned long long* sum, unsigned long long term) {
  return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return unsigned(emulator::exchange(mask, vote, emulator::kBallot));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_bits) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulator::exchange(mask, bits, int(threadIdx.x % 32) ^ lane_bits);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

namespace maskedncm::cuda {

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

}  // namespace maskedncm::cuda
