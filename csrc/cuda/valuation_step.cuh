// One step of a valuation, which is one variable's network on 32 samples, as a block runs it.
//
// Each lane is a sample, and the four warps share out a layer's units. Activations stay in shared
// memory, one row for each unit. csrc/cpu/synchronous_valuation.cpp gives the arrays' shapes.
#pragma once

#include "cuda/reduce.cuh"
#include "maths/valuation.h"

namespace maskedncm::cuda::valuation {

constexpr int kWarps = 4, kThreads = kWarps * kWarp, kRowsEach = kWarp / kWarps;
constexpr int kStride = kWarp + 1;      // rows can be read down or across without bank conflicts
constexpr int kLeftStride = kWarp + 4;  // a warp's eight rows load as aligned vectors

template <class T>
struct Problem {
  const T *noise, *mask, *start, *fixed, *logit_noise, *first, *hidden, *last, *biases, *last_bias;
  const int *columns, *outputs, *parent_offsets, *parents, *steps, *sources, *results, *worlds;
  // ops/_cuda/valuation_waves.py describes these four.
  const int *task_variables, *task_steps, *input_offsets, *inputs;
  T* trace;
  alignas(8) int n, column_count, samples, tiles, noise_width, units, layers, widest, rows, tasks;
  alignas(8) int activation, rounded;
};

// finish(row, sum over p of left(row, p) * right(p)) for each row, where `right` and the sum differ
// from lane to lane. Both operands pass through shared memory, 32 x 32 at a time. `along_depth`
// says which way `left` lies in memory, so that its loads coalesce; the lane that calls it is then
// p, modulo 32. Unless `depth` is zero, it begins with a barrier.
template <bool along_depth, class T, class Left, class Right, class Finish>
__device__ __forceinline__ void product(T* staging, int rows, int depth, Left left, Right right,
                                        Finish finish) {
  struct alignas(16) Factors {
    T at[kRowsEach];
  };
  T *lefts = staging, *rights = staging + kWarp * kLeftStride;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  for (int top = 0; top < rows; top += kWarp) {
    T sums[kRowsEach] = {};
    const int own = top + warp * kRowsEach;
    for (int first = 0; first < depth; first += kWarp) {
      const int count = depth - first < kWarp ? depth - first : kWarp;
      __syncthreads();
      // All of a thread's loads of `left` are in flight before it stores the first.
      T held[kRowsEach];
#pragma unroll
      for (int j = 0; j < kRowsEach; ++j) {
        const int i = warp + j * kWarps, row = along_depth ? i : lane, p = along_depth ? lane : i;
        held[j] = p < count && top + row < rows ? left(top + row, first + p) : T(0);
      }
#pragma unroll 2
      for (int p = warp; p < count; p += kWarps) rights[p * kWarp + lane] = right(first + p);
#pragma unroll
      for (int j = 0; j < kRowsEach; ++j) {
        const int i = warp + j * kWarps;
        lefts[along_depth ? lane * kLeftStride + i : i * kLeftStride + lane] = held[j];
      }
      __syncthreads();
#pragma unroll 4
      for (int p = 0; p < (own < rows ? count : 0); ++p) {
        const Factors factors = *reinterpret_cast<Factors*>(lefts + p * kLeftStride + own - top);
        const T value = rights[p * kWarp + lane];
#pragma unroll
        for (int i = 0; i < kRowsEach; ++i) sums[i] = fma(factors.at[i], value, sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (own + i < rows) finish(own + i, sums[i]);
    }
  }
}

template <class T>
struct Step {
  const Problem<T>& problem;
  int lane, warp, variable, column, width, input_count;
  int index, action, row;  // in the plan's steps; `index` is -1 where this entry's mask has none
  int world, sample;
  int64_t entry;
  bool present;  // whether this lane has a sample
  const int *sources, *inputs;
  T *staging, *activations, *logits;

  __device__ Step(const Problem<T>& problem, int task, int job) : problem(problem) {
    lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    entry = job / problem.tiles;
    sample = job % problem.tiles * kWarp + lane;
    present = sample < problem.samples;
    world = problem.worlds[entry];
    index = problem.task_steps[int64_t(world) * problem.tasks + task];
    variable = problem.task_variables[task];
    column = problem.columns[variable];
    width = problem.columns[variable + 1] - column;
    inputs = problem.inputs + 3 * int64_t(problem.input_offsets[variable]);
    input_count = problem.input_offsets[variable + 1] - problem.input_offsets[variable];
    const int* fields = problem.steps + 4 * int64_t(index < 0 ? 0 : index);
    action = fields[1], row = fields[2], sources = problem.sources + fields[3];
    staging = shared_memory<T>();
    activations = staging + kWarp * (kLeftStride + kWarp);
    logits = layer(problem.layers);
  }

  __device__ T* layer(int depth) const { return activations + depth * problem.units * kStride; }
  __device__ int own(int unit) const { return unit * kStride + lane; }

  // This lane's place in a [B, rows, S] array, and in a [B, S, C] one.
  __device__ int64_t in_rows(int64_t rows, int at) const {
    return (entry * rows + at) * problem.samples + sample;
  }
  __device__ int64_t in_columns(int c) const {
    return (entry * problem.samples + sample) * problem.column_count + column + c;
  }
  __device__ int64_t in_noise(int input) const {
    return ((entry * problem.samples + sample) * problem.n + variable) * problem.noise_width +
           inputs[3 * input] - problem.column_count;
  }
  __device__ T share(int parent, int child) const {
    return problem.mask[(entry * problem.n + parent) * problem.n + child];
  }

  // One input of the first layer: a parent's column, scaled by the mask, or a number of noise.
  __device__ T input(int i) const {
    if (!present) return 0;
    const int parent = inputs[3 * i + 1], place = inputs[3 * i + 2];
    if (parent < 0) return problem.noise[in_noise(i)];
    if (sources[place] < 0) return 0;
    const int at = sources[place] + inputs[3 * i] - problem.columns[parent];
    return problem.trace[in_rows(problem.rows, at)] * share(parent, variable);
  }

  __device__ T first_weight(int unit, int i) const {
    const int64_t stride = problem.column_count + problem.noise_width;
    return problem.first[(int64_t(variable) * problem.units + unit) * stride + inputs[3 * i]];
  }

  // Where the [outputs, units] weights after hidden layer `depth` start, in `hidden` or `last`.
  __device__ int64_t weights_offset(int depth) const {
    const int64_t units = problem.units;
    return is_last(depth) ? column * units
                          : (int64_t(depth) * problem.n + variable) * units * units;
  }
  __device__ int64_t bias_offset(int depth) const {
    return (int64_t(depth) * problem.n + variable) * problem.units;
  }
  __device__ bool is_last(int depth) const { return depth == problem.layers - 1; }
  __device__ const T* weights_after(int depth) const {
    return (is_last(depth) ? problem.last : problem.hidden) + weights_offset(depth);
  }

  // Fills every hidden layer, and then `logits`.
  __device__ __forceinline__ void evaluate() const {
    const int units = problem.units;
    const auto activate = [&](int depth, int unit, T sum) {
      const T x = sum + problem.biases[bias_offset(depth) + unit];
      layer(depth)[own(unit)] = problem.activation == kHiddenTanh ? tanh(x) : x < 0 ? T(0) : x;
    };
    // A variable may have no inputs, and then no barrier would part this step from the one before.
    __syncthreads();
    product<true>(
        staging, units, input_count, [&](int unit, int i) { return first_weight(unit, i); },
        [&](int i) { return input(i); }, [&](int unit, T sum) { activate(0, unit, sum); });
    for (int depth = 0; depth < problem.layers; ++depth) {
      const T* weights = weights_after(depth);
      product<true>(
          staging, is_last(depth) ? width : units, units,
          [&](int out, int unit) { return weights[out * units + unit]; },
          [&](int unit) { return layer(depth)[own(unit)]; },
          [&](int out, T sum) {
            if (!is_last(depth)) return activate(depth + 1, out, sum);
            const bool noisy = problem.logit_noise && present;
            logits[own(out)] = sum + problem.last_bias[column + out] +
                               (noisy ? problem.logit_noise[in_columns(out)] : T(0));
          });
    }
    __syncthreads();
  }

  // Calls visit(c, value, nearest state) for each column. The caller is one warp.
  template <class Visit>
  __device__ __forceinline__ void squash(Visit visit) const {
    const int output = problem.outputs[variable];
    int best = 0;
    T largest = logits[own(0)], total = 0;
    if (output == kSoftmax) {
      for (int c = 1; c < width; ++c) {
        if (logits[own(c)] > largest) largest = logits[own(best = c)];
      }
      for (int c = 0; c < width; ++c) total += exp(logits[own(c)] - largest);
    }
    for (int c = 0; c < width; ++c) {
      const T x = logits[own(c)];
      T value = x, state = x;
      if (output == kSigmoid) value = 1 / (1 + exp(-x)), state = x > 0;
      if (output == kTanh) value = tanh(x), state = x > 0 ? 1 : -1;
      if (output == kSoftmax) value = exp(x - largest) / total, state = c == best;
      visit(c, value, value == value ? state : value);
    }
  }
};

}  // namespace maskedncm::cuda::valuation
