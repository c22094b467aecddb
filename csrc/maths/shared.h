// Marks a function that both the CPU and the CUDA kernels call. It is always inlined, so that the
// linker cannot hand one instruction set a copy compiled for another.
#pragma once

#ifdef __CUDACC__
#define MASKEDNCM_SHARED __host__ __device__ __forceinline__
#else
#define MASKEDNCM_SHARED inline __attribute__((always_inline))
#endif
