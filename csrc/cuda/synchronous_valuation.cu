// The synchronous valuation, forward and backward. Defined by reference.synchronous_valuation.
//
//   V(t)[i] = output_i(MLP_i(mask[:, i] * V(t - 1), noise[i]) + logit_noise[i])
//
// Work split  The plan's steps are sorted into waves, within which none reads another. One launch
//             runs a wave for every mask, intervention and sample. A block is one task (a variable
//             in that wave) and one job (a batch entry and 32 samples).
// trace       [B, rows, S]: every step's value. The backward pass takes the waves in reverse, and
//             computes the hidden layers again.
// Bad masks   The host does not read the mask in each step. Where an entry is outside [0, 1], or
//             is an edge that the plan lacks, that batch entry's values are NaN.
// Repeatable  No atomics. A step leaves its inputs' gradients in rows of its own for its parents to
//             gather, and each group of jobs has its own sums for the weights.
#include "cuda/valuation_step.cuh"

namespace maskedncm::cuda {
namespace {

using namespace valuation;

// Shared memory: 32 x 68, and 33 for each hidden unit and each column of the widest variable.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    synchronous_valuation(const Problem<T> problem, int first_task, int task_count) {
  const Step<T> step(problem, first_task + blockIdx.x % task_count, blockIdx.x / task_count);
  if (step.index < 0) return;
  if (step.action == kEvaluate) step.evaluate();
  if (step.warp > 0 || !step.present) return;
  const auto keep = [&](int c, T value) {
    problem.trace[step.in_rows(problem.rows, step.row + c)] = value;
  };
  if (step.action == kEvaluate) {
    return step.squash([&](int c, T value, T state) { keep(c, problem.rounded ? state : value); });
  }
  const T* given = step.action == kReadStart ? problem.start : problem.fixed;
  for (int c = 0; c < step.width; ++c) keep(c, given ? given[step.in_columns(c)] : T(0));
}

// Copies each job's results from the trace to `values` [B, S, C], transposing them through shared
// memory (32 x 33). `owners` [C] gives each column's variable, and `support` is [G, n, n].
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    synchronous_valuation_results(const Problem<T> problem, const int* owners, const bool* support,
                                  T* values) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp,
            first = blockIdx.x % problem.tiles * kWarp;
  const int64_t n = problem.n, entry = blockIdx.x / problem.tiles, world = problem.worlds[entry];
  int faulty = 0;
  for (int64_t i = threadIdx.x; i < n * n; i += kThreads) {
    const T share = problem.mask[entry * n * n + i];
    if (share == 0) continue;
    faulty |= !(share > 0 && share <= 1) || (!support[world * n * n + i] && i % (n + 1) != 0);
  }
  faulty = block_reduce(faulty, shared_memory<int>(), Largest{});

  T* tile = shared_memory<T>();
  const int samples = problem.samples, columns = problem.column_count;
  for (int edge = 0; edge < columns; edge += kWarp) {
    for (int c = warp; c < kWarp && edge + c < columns && first + lane < samples; c += kWarps) {
      const int owner = owners[edge + c], row = problem.results[world * n + owner];
      const int64_t at = entry * problem.rows + row + edge + c - problem.columns[owner];
      tile[c * kStride + lane] = row < 0 ? T(0) : problem.trace[at * samples + first + lane];
    }
    __syncthreads();
    for (int s = warp; s < kWarp && first + s < samples && edge + lane < columns; s += kWarps) {
      values[(entry * samples + first + s) * columns + edge + lane] =
          faulty ? std::numeric_limits<T>::quiet_NaN() : tile[lane * kStride + s];
    }
    __syncthreads();
  }
}

// Each gradient starts at zero, or is null when it is not wanted.
template <class T>
struct Gradients {
  const T* upstream;
  const int *edge_rows, *reader_offsets, *readers;
  T* edges;  // [B, edge_row_count, S]: the gradients of scaled parents, on their way to them
  T *noise, *start, *fixed, *logit_noise;
  T* mask;  // [jobs, parents in the plan]
  // Each is the start of its part of [groups, group_size]. `first` has a row for each input.
  T *first, *hidden, *last, *biases, *last_bias;
  int64_t group_size;
  alignas(8) int edge_row_count, edge_count, jobs, groups;
};

template <class T>
struct BackwardStep : Step<T> {
  using Base = Step<T>;
  using Base::inputs, Base::lane, Base::layer, Base::logits, Base::own, Base::present;
  using Base::problem, Base::sources, Base::staging, Base::variable, Base::warp, Base::width;

  const Gradients<T>& grads;
  int64_t sums;  // where this block's group keeps its sums

  __device__ BackwardStep(const Problem<T>& problem, const Gradients<T>& grads, int task, int job)
      : Base(problem, task, job), grads(grads), sums(job % grads.groups * grads.group_size) {}

  __device__ T& edge(int row) const {
    return grads.edges[Base::in_rows(grads.edge_row_count, row)];
  }

  // The gradient of this step's value: from the result, and from each step that read it.
  __device__ T gather(int c) const {
    if (!present) return 0;
    const bool is_result =
        problem.results[int64_t(Base::world) * problem.n + variable] == Base::row;
    T sum = is_result ? grads.upstream[Base::in_columns(c)] : T(0);
    const int end = grads.reader_offsets[Base::index + 1];
    for (int64_t i = grads.reader_offsets[Base::index]; i < end; ++i) {
      sum =
          fma(edge(grads.readers[2 * i] + c), Base::share(variable, grads.readers[2 * i + 1]), sum);
    }
    return sum;
  }

  // Turns `logits` into their gradient.
  __device__ __forceinline__ void through_output() const {
    T *gathered = logits + problem.widest * kStride, mean = 0;
    Base::squash([&](int c, T value, T) {
      logits[own(c)] = value;
      gathered[own(c)] = gather(c);
      mean = fma(value, gathered[own(c)], mean);
    });
    for (int c = 0; c < width; ++c) {
      const T grad =
          logit_gradient(problem.outputs[variable], logits[own(c)], gathered[own(c)], mean);
      logits[own(c)] = present ? grad : T(0);
      if (grads.logit_noise && present) grads.logit_noise[Base::in_columns(c)] += grad;
    }
  }

  __device__ void add_row_sums(const T* rows, int count, T* to) const {
    for (int row = threadIdx.x; row < count; row += kThreads) {
      T sum = 0;
      for (int s = 0; s < kWarp; ++s) sum += rows[row * kStride + s];
      to[sums + row] += sum;
    }
  }

  // to[row, unit] += the sum over samples of left(row) * right[unit]. Here the lanes are units.
  template <class Left>
  __device__ __forceinline__ void add_outer_products(int rows, Left left, const T* right,
                                                     T* to) const {
    const int units = problem.units;
    for (int first = 0; first < units; first += kWarp) {
      const int unit = first + lane;
      product<true>(
          staging, rows, kWarp, [&](int row, int) { return left(row); },
          [&](int s) { return unit < units ? right[unit * kStride + s] : T(0); },
          [&](int row, T sum) {
            if (unit < units) to[sums + int64_t(row) * units + unit] += sum;
          });
    }
  }

  // Turns hidden layer `depth` into the gradient before its activation, from the next layer's.
  __device__ __forceinline__ void through_layer(int depth) const {
    const bool last = Base::is_last(depth);
    const int units = problem.units, outputs = last ? width : units;
    const T *next = layer(depth + 1), *weights = Base::weights_after(depth);
    T* here = layer(depth);
    if (grads.last) {
      add_outer_products(
          outputs, [&](int out) { return next[own(out)]; }, here,
          (last ? grads.last : grads.hidden) + Base::weights_offset(depth));
      add_row_sums(
          next, outputs,
          last ? grads.last_bias + Base::column : grads.biases + Base::bias_offset(depth + 1));
    }
    product<false>(
        staging, units, outputs, [&](int unit, int out) { return weights[out * units + unit]; },
        [&](int out) { return next[own(out)]; },
        [&](int unit, T sum) {
          T& y = here[own(unit)];
          y = problem.activation == kHiddenTanh ? sum * (1 - y * y) : y <= 0 ? T(0) : sum;
        });
  }

  __device__ __forceinline__ void through_inputs(int job) const {
    const T* grad = layer(0);
    const int* edge_rows = grads.edge_rows + (sources - problem.sources);
    __syncthreads();
    if (grads.last) {
      add_outer_products(
          Base::input_count, [&](int i) { return Base::input(i); }, grad,
          grads.first + int64_t(problem.input_offsets[variable]) * problem.units);
      add_row_sums(grad, problem.units, grads.biases + Base::bias_offset(0));
    }
    product<false>(
        staging, Base::input_count - (grads.noise ? 0 : problem.noise_width), problem.units,
        [&](int i, int unit) { return Base::first_weight(unit, i); },
        [&](int unit) { return grad[own(unit)]; },
        [&](int i, T sum) {
          const int parent = inputs[3 * i + 1], place = inputs[3 * i + 2];
          if (present && parent < 0) grads.noise[Base::in_noise(i)] += sum;
          if (!present || parent < 0 || sources[place] < 0) return;
          edge(edge_rows[place] + inputs[3 * i] - problem.columns[parent]) = sum;
        });
    if (!grads.mask) return;
    __syncthreads();
    const int first = problem.parent_offsets[variable], end = problem.parent_offsets[variable + 1];
    for (int place = warp; first + place < end; place += kWarps) {
      if (sources[place] < 0) continue;
      const int* span = problem.columns + problem.parents[first + place];
      T sum = 0;
      for (int c = 0; present && c < span[1] - span[0]; ++c) {
        const T value = problem.trace[Base::in_rows(problem.rows, sources[place] + c)];
        sum = fma(value, edge(edge_rows[place] + c), sum);
      }
      sum = warp_reduce(sum);
      if (lane == 0) grads.mask[int64_t(job) * grads.edge_count + first + place] += sum;
    }
  }
};

// Here a block is one task and one group of jobs. It needs 33 more for each of the widest's
// columns.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    synchronous_valuation_backward(const Problem<T> problem, const Gradients<T> grads,
                                   int first_task, int task_count) {
  for (int job = blockIdx.x / task_count; job < grads.jobs; job += grads.groups) {
    const BackwardStep<T> step(problem, grads, first_task + blockIdx.x % task_count, job);
    if (step.index < 0) continue;
    if (step.action != kEvaluate) {
      T* given = step.action == kReadStart ? grads.start : grads.fixed;
      for (int c = step.warp; given && step.present && c < step.width; c += kWarps) {
        given[step.in_columns(c)] += step.gather(c);
      }
      continue;
    }
    step.evaluate();
    if (step.warp == 0) step.through_output();
    for (int depth = problem.layers - 1; depth >= 0; --depth) step.through_layer(depth);
    step.through_inputs(job);
  }
}

MASKEDNCM_KERNEL(synchronous_valuation);
MASKEDNCM_KERNEL(synchronous_valuation_results);
MASKEDNCM_KERNEL(synchronous_valuation_backward);

}  // namespace
}  // namespace maskedncm::cuda
