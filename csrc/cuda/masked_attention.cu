// Masked attention, forward and backward. Defined by reference.masked_attention.
//
//   out[a] = sum over keys b of softmax_b(scale * q[a] . k[b] + bias[a, b]) * v[b]
//
// q, k, v     [B, H, A, D], [B, H, K, D] and [B, H, K, E], contiguous. D and E are at most 128.
// bias        [B or 1, H or 1, A, K]. Minus infinity masks a pair out, even against NaN.
// lists       For each row of a mask, a count and then that many indices, in a row of its own so
//             that the host need not know the counts. masked_attention_plan makes them.
// Work split  `lanes` neighbouring threads share a query (or key), four coordinates each, so that
//             they load a row as one coalesced line. Scores stay in registers.
// Empty rows  Nothing to read, so the output row is zero rather than NaN.
// Repeatable  No atomics: one pass gathers for each query, and another for each key.
#include "cuda/reduce.cuh"

namespace maskedncm::cuda {
namespace {

constexpr int kThreads = 128;

template <class T>
struct Inputs {
  const T *q, *k, *v, *bias;
  int64_t slices;
  alignas(8) int heads, queries, keys, width, value_width, bias_batches, bias_heads, lanes;
  double scale;
};

// One thread's share of a row.
template <class T>
struct alignas(16) Quad {
  T at[4];

  __device__ void scale(T factor) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] *= factor;
  }
  __device__ void add(T factor, const Quad& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) at[i] = fma(factor, other.at[i], at[i]);
  }
};

// The threads that share row `row` of an array with `count` rows in each slice.
struct Group {
  int lanes, column, index;
  int64_t row, slice, mask;

  template <class T>
  __device__ Group(const Inputs<T>& in, int count)
      : lanes(in.lanes), column(4 * (threadIdx.x & (lanes - 1))) {
    row = int64_t(blockIdx.x) * (kThreads / lanes) + threadIdx.x / lanes;
    slice = row / count;
    index = int(row - slice * count);
    const int64_t batch = slice / in.heads;
    mask = (in.bias_batches > 1 ? batch * in.bias_heads : 0) +
           (in.bias_heads > 1 ? slice - batch * in.heads : 0);
  }

  template <class T>
  __device__ static bool is_aligned(const T* array, int width) {
    return width % 4 == 0 && reinterpret_cast<std::uintptr_t>(array) % 16 == 0;
  }

  template <class T>
  __device__ Quad<T> load(const T* array, int64_t row, int width) const {
    Quad<T> quad{};
    if (column >= width) return quad;
    const T* from = array + row * width + column;
    if (is_aligned(array, width)) return *reinterpret_cast<const Quad<T>*>(from);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] = column + i < width ? from[i] : T(0);
    return quad;
  }

  template <class T>
  __device__ void store(T* array, int width, const Quad<T>& quad) const {
    if (column >= width) return;
    T* to = array + row * width + column;
    if (is_aligned(array, width)) {
      *reinterpret_cast<Quad<T>*>(to) = quad;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < width) to[i] = quad.at[i];
    }
  }

  // Spelled with fma, so that every kernel rounds a score the same way.
  template <class T>
  __device__ T dot(const Quad<T>& x, const Quad<T>& y) const {
    T sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = fma(x.at[i], y.at[i], sum);
    return warp_reduce(sum, Sum{}, lanes);
  }
};

// A softmax whose scores arrive one at a time.
template <class T>
struct RunningSoftmax {
  T largest = std::numeric_limits<T>::lowest(), total = 0;

  // Returns the score's weight. Sums over earlier weights must be multiplied by `shrink`.
  __device__ T add(T score, T& shrink) {
    const T raised = fmax(largest, score), weight = exp(score - raised);
    shrink = exp(largest - raised);
    largest = raised;
    total = fma(total, shrink, weight);
    return weight;
  }
};

// One warp lists the open entries in a row of a mask. Rows from `row_count` on are its columns.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    masked_attention_plan(const T* __restrict__ bias, int* __restrict__ key_lists,
                          int* __restrict__ query_lists, int64_t row_count, int64_t column_count,
                          int queries, int keys) {
  int64_t line = int64_t(blockIdx.x) * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (line >= row_count + column_count) return;
  const bool is_row = line < row_count;
  if (!is_row) line -= row_count;
  const int length = is_row ? keys : queries, lane = threadIdx.x % kWarp;
  const int64_t stride = is_row ? 1 : keys;
  const T* entries = bias + (is_row ? line * keys : line / keys * queries * keys + line % keys);
  int* list = (is_row ? key_lists : query_lists) + line * (length + 1);
  int count = 0;
  for (int first = 0; first < length; first += kWarp) {
    const int index = first + lane;
    const bool open = index < length && entries[index * stride] != -kInfinity<T>;
    const unsigned votes = __ballot_sync(kWholeWarp, open);
    if (open) list[1 + count + __popc(votes & ((1u << lane) - 1))] = index;
    count += __popc(votes);
  }
  if (lane == 0) list[0] = count;
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    masked_attention(const Inputs<T> in, const int* __restrict__ lists, T* __restrict__ out) {
  const Group group(in, in.queries);
  const int queries = in.queries, keys = in.keys, width = in.width, value_width = in.value_width;
  if (group.slice >= in.slices) return;
  const int64_t mask_row = group.mask * queries + group.index;
  const int* list = lists + mask_row * (keys + 1);
  const int count = list[0];
  const Quad<T> query = group.load(in.q, group.row, width);
  RunningSoftmax<T> softmax;
  Quad<T> sum{};
  for (int e = 1; e <= count; ++e) {
    const int64_t key_row = group.slice * keys + list[e];
    const Quad<T> key = group.load(in.k, key_row, width),
                  value = group.load(in.v, key_row, value_width);
    T shrink;
    const T score = fma(T(in.scale), group.dot(query, key), in.bias[mask_row * keys + list[e]]);
    const T weight = softmax.add(score, shrink);
    sum.scale(shrink);
    sum.add(weight, value);
  }
  if (count > 0) sum.scale(1 / softmax.total);
  group.store(out, value_width, sum);
}

// Writes the gradient of q and, for the keys' pass, each query's `statistics`: its largest score,
// 1 / its total weight, and its mean slope. `score_grad` is [B, H, A, K] and zero, or null.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    masked_attention_query_grad(const Inputs<T> in, const int* __restrict__ lists,
                                const T* __restrict__ upstream, T* __restrict__ statistics,
                                T* __restrict__ q_grad, T* __restrict__ score_grad) {
  const Group group(in, in.queries);
  const int queries = in.queries, keys = in.keys, width = in.width, value_width = in.value_width;
  if (group.slice >= in.slices) return;
  const int64_t mask_row = group.mask * queries + group.index;
  const int* list = lists + mask_row * (keys + 1);
  const int count = list[0];
  const Quad<T> query = group.load(in.q, group.row, width);
  const Quad<T> pull = group.load(upstream, group.row, value_width);
  Quad<T> key, sum{};
  T score, slope;
  const auto read = [&](int b) {
    const int64_t key_row = group.slice * keys + b;
    const Quad<T> value = group.load(in.v, key_row, value_width);
    key = group.load(in.k, key_row, width);
    score = fma(T(in.scale), group.dot(query, key), in.bias[mask_row * keys + b]);
    slope = group.dot(pull, value);
  };

  RunningSoftmax<T> softmax;
  T mean = 0;
  for (int e = 1; e <= count; ++e) {
    read(list[e]);
    T shrink;
    const T weight = softmax.add(score, shrink);
    mean = fma(mean, shrink, weight * slope);
  }
  const T inverse = count > 0 ? 1 / softmax.total : T(0);
  mean *= inverse;
  for (int e = 1; e <= count; ++e) {
    read(list[e]);
    const T grad = exp(score - softmax.largest) * inverse * (slope - mean);
    sum.add(grad * T(in.scale), key);
    if (score_grad && group.column == 0) score_grad[group.row * keys + list[e]] = grad;
  }
  group.store(q_grad, width, sum);
  if (group.column == 0) group.store(statistics, 4, Quad<T>{{softmax.largest, inverse, mean, 0}});
}

// Here `lists` holds the queries that read each key.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    masked_attention_key_grad(const Inputs<T> in, const int* __restrict__ lists,
                              const T* __restrict__ upstream, const T* __restrict__ statistics,
                              T* __restrict__ k_grad, T* __restrict__ v_grad) {
  const Group group(in, in.keys);
  const int queries = in.queries, keys = in.keys, width = in.width, value_width = in.value_width;
  if (group.slice >= in.slices) return;
  const int* list = lists + (group.mask * keys + group.index) * (queries + 1);
  const T* column = in.bias + group.mask * queries * keys + group.index;
  const int count = list[0];
  const Quad<T> key = group.load(in.k, group.row, width);
  const Quad<T> value = group.load(in.v, group.row, value_width);
  Quad<T> key_sum{}, value_sum{};
  for (int e = 1; e <= count; ++e) {
    const int64_t a = list[e], row = group.slice * queries + a;
    const Quad<T> query = group.load(in.q, row, width),
                  pull = group.load(upstream, row, value_width);
    const T largest = statistics[4 * row], inverse = statistics[4 * row + 1];
    const T mean = statistics[4 * row + 2];
    const T score = fma(T(in.scale), group.dot(query, key), column[a * keys]);
    const T weight = exp(score - largest) * inverse;
    value_sum.add(weight, pull);
    key_sum.add(weight * (group.dot(pull, value) - mean) * T(in.scale), query);
  }
  group.store(k_grad, width, key_sum);
  group.store(v_grad, value_width, value_sum);
}

MASKEDNCM_KERNEL(masked_attention_plan);
MASKEDNCM_KERNEL(masked_attention);
MASKEDNCM_KERNEL(masked_attention_query_grad);
MASKEDNCM_KERNEL(masked_attention_key_grad);

}  // namespace
}  // namespace maskedncm::cuda
