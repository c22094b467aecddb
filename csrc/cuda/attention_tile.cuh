// Layers on a tile of tokens, one token a row, which all the threads of a block compute together.
// Every width is a multiple of 16. The caller places the barriers.
#pragma once

#include "cuda/reduce.cuh"

namespace maskedncm::cuda {

// Gradients are summed in fixed point. Unlike floats, integers give the same bits in any order.
using FixedSum = unsigned long long;
constexpr float kFixedOne = 0x1p40f;

__device__ __forceinline__ void add_to(FixedSum* sum, float term) {
  atomicAdd(sum, FixedSum(llrintf(term * kFixedOne)));
}

// Leaves the sum at zero, for the next step.
__device__ __forceinline__ float take(FixedSum* sum) {
  const float total = float(static_cast<long long>(*sum)) * (1 / kFixedOne);
  *sum = 0;
  return total;
}

struct alignas(16) Four {
  float at[4];
};

__device__ __forceinline__ Four four_at(const float* from) {
  return *reinterpret_cast<const Four*>(from);
}

// Calls work(row, column) for this thread's share of a matrix. Neighbours get neighbouring columns.
template <class Work>
__device__ __forceinline__ void for_cells(int rows, int columns, const Work& work) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * columns; i += blockDim.x) work(i / columns, i % columns);
}

// y = finish(index, column, x * w), for x [count, inputs] and w [inputs, outputs]. A thread keeps
// four columns of four tokens in registers.
template <class Finish>
__device__ __forceinline__ void product(const float* x, const float* w, int count, int inputs,
                                        int outputs, float* y, const Finish& finish) {
  for_cells((count + 3) / 4, outputs / 4, [&](int group, int quarter) {
    const int first = 4 * group, column = 4 * quarter;
    Four sums[4] = {};
#pragma unroll 2
    for (int k = 0; k < inputs; k += 4) {
      Four right[4];
#pragma unroll
      for (int p = 0; p < 4; ++p) right[p] = four_at(w + (k + p) * outputs + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Four left = four_at(x + (first + i < count ? first + i : first) * inputs + k);
#pragma unroll
        for (int p = 0; p < 4; ++p) {
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[i].at[j] += left.at[p] * right[p].at[j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i >= count) break;
      const int index = (first + i) * outputs + column;
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i].at[j] = finish(index + j, column + j, sums[i].at[j]);
      *reinterpret_cast<Four*>(y + index) = sums[i];
    }
  });
}

// How many ways to split the tokens, so that every thread has one of `items` sums to take.
__device__ __forceinline__ int slices_for(int items) {
  return items < int(blockDim.x) ? int(blockDim.x) / items : 1;
}

// The gradients of w and, unless it is null, of b, for y = x * w + b. A thread takes sixteen rows
// of one column.
__device__ __forceinline__ void add_weight_gradients(const float* x, const float* dy, int count,
                                                     int inputs, int outputs, FixedSum* d_weight,
                                                     FixedSum* d_bias) {
  const int bands = inputs / 16, slices = slices_for(bands * outputs);
  for_cells(slices * bands, outputs, [&](int part, int column) {
    const int row = part % bands * 16;
    float sums[16] = {}, total = 0;
#pragma unroll 2
    for (int t = part / bands; t < count; t += slices) {
      const float slope = dy[t * outputs + column];
      total += slope;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Four left = four_at(x + t * inputs + row + 4 * i);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[4 * i + j] += left.at[j] * slope;
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) add_to(d_weight + (row + i) * outputs + column, sums[i]);
    if (d_bias && row == 0) add_to(d_bias + column, total);
  });
}

// What a layer norm keeps for its backward pass. Its parameters are its gain, then its bias.
struct NormRecord {
  float *output, *standardised, *inverse_deviation;
};

constexpr int kNormLanes = 8;  // which share a token

__device__ __forceinline__ void normalise(const float* x, const float* parameters, int count, int d,
                                          NormRecord record) {
  for_cells(count, kNormLanes, [&](int t, int lane) {
    const float* own = x + t * d;
    float sum = 0, squares = 0;
    for (int i = lane; i < d; i += kNormLanes) sum += own[i];
    const float mean = warp_reduce(sum, Sum{}, kNormLanes) / float(d);
    for (int i = lane; i < d; i += kNormLanes) squares += (own[i] - mean) * (own[i] - mean);
    const float inverse = 1 / sqrtf(warp_reduce(squares, Sum{}, kNormLanes) / float(d) + 1e-5f);
    for (int i = lane; i < d; i += kNormLanes) {
      const float value = (own[i] - mean) * inverse;
      record.standardised[t * d + i] = value;
      record.output[t * d + i] = value * parameters[i] + parameters[d + i];
    }
    if (lane == 0) record.inverse_deviation[t] = inverse;
  });
}

// Adds to dx the gradient through a layer norm whose output has the gradient dy.
__device__ __forceinline__ void normalise_backward(const float* dy, const float* gain, int count,
                                                   int d, NormRecord record, float* dx,
                                                   FixedSum* gradient) {
  const int slices = slices_for(d);
  for_cells(slices, d, [&](int slice, int i) {
    float by_gain = 0, by_bias = 0;
    for (int t = slice; t < count; t += slices) {
      by_gain += dy[t * d + i] * record.standardised[t * d + i];
      by_bias += dy[t * d + i];
    }
    add_to(gradient + i, by_gain);
    add_to(gradient + d + i, by_bias);
  });
  for_cells(count, kNormLanes, [&](int t, int lane) {
    const float *own = dy + t * d, *z = record.standardised + t * d;
    float sum = 0, along = 0;
    for (int i = lane; i < d; i += kNormLanes) {
      sum += own[i] * gain[i];
      along += own[i] * gain[i] * z[i];
    }
    const float mean = warp_reduce(sum, Sum{}, kNormLanes) / float(d);
    const float slope = warp_reduce(along, Sum{}, kNormLanes) / float(d);
    for (int i = lane; i < d; i += kNormLanes) {
      dx[t * d + i] += (own[i] * gain[i] - mean - slope * z[i]) * record.inverse_deviation[t];
    }
  });
}

__device__ __forceinline__ float dot(const float* a, const float* b, int length) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < length; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace maskedncm::cuda
