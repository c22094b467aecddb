// Masked attention over listed pairs. It never touches what is masked out.
#pragma once

#include "cpu/attention/masked_attention_plan.h"

namespace maskedncm::MASKEDNCM_ISA::attention {

// `fixed_width` is the width of q, k and v where it is known when compiling, and 0 elsewhere.
// Rows are read in vectors of `lanes`, since a head may be narrower than the processor's.
template <class T, int fixed_width = 0, bool is_large = false,
          int lanes = fixed_width ? std::min(fixed_width, kLanes<T>) : kLanes<T>>
class SparseAttention {
 public:
  explicit SparseAttention(const Sizes& sizes) : sizes_(sizes) {}

  void forward(const Slice<T>& slice, const Readable<T>& readable) {
    const int64_t base = exponentiate_scores(slice, readable);
    const int64_t value_width = this->value_width();
    if (slice.stored) {
      std::copy_n(weights_.data(), readable.start(slice.last) - base, slice.stored + base);
    }
    for (int64_t a = slice.first; a < slice.last; ++a) {
      const int64_t start = readable.start(a), count = readable.start(a + 1) - start;
      T* weights = weights_.data() + (start - base);
      fetch_from_next(slice.v, sizes_.keys, a, value_width);
      fetch_from_next(slice.out, sizes_.queries, a, value_width);
      for (int64_t e = start; e < start + count; ++e) {
        fetch_ahead(slice.v, &readable.keys[e], value_width);
      }
      const T inverse = normaliser(weights, count);
      for (int64_t e = 0; slice.kept && e < count; ++e) weights[e] *= slice.kept[start + e];
      weighted_sum(slice.out + a * value_width, inverse, weights, readable.keys.data() + start,
                   count, slice.v, value_width);
    }
  }

  void backward(const Slice<T>& slice, const Readable<T>& readable) {
    const int64_t base =
        slice.recalled ? recall_scores(slice, readable) : exponentiate_scores(slice, readable);
    const int64_t width = this->width(), value_width = this->value_width();
    const T scale = T(sizes_.scale);
    slopes_.resize(sizes_.keys);
    T* slopes = slopes_.data();
    for (int64_t a = slice.first; a < slice.last; ++a) {
      const int64_t start = readable.start(a), count = readable.start(a + 1) - start;
      const std::int32_t* keys = readable.keys.data() + start;
      T* weights = weights_.data() + (start - base);
      const T* upstream = slice.upstream + a * value_width;
      fetch_from_next(slice.v, sizes_.keys, a, value_width);
      if (slice.recalled) fetch_from_next(slice.k, sizes_.keys, a, width);
      fetch_from_next(slice.upstream, sizes_.queries, a, value_width);
      fetch_from_next(slice.q_grad, sizes_.queries, a, width);
      fetch_from_next(slice.k_grad, sizes_.keys, a, width);
      fetch_from_next(slice.v_grad, sizes_.keys, a, value_width);
      const T inverse = normaliser(weights, count);
      T mean = 0;
      for (int64_t e = 0; e < count; ++e) {
        fetch_ahead(slice.v, keys + e, value_width);
        fetch_ahead(slice.v_grad, keys + e, value_width);
        weights[e] *= inverse;
        const T kept = slice.kept ? slice.kept[start + e] : 1;
        slopes[e] = kept * dot(upstream, slice.v + keys[e] * value_width, value_width);
        mean += weights[e] * slopes[e];
        add_scaled(slice.v_grad + keys[e] * value_width, kept * weights[e], upstream, value_width);
      }
      for (int64_t e = 0; e < count; ++e) {
        fetch_ahead(slice.k, keys + e, width);
        fetch_ahead(slice.k_grad, keys + e, width);
        slopes[e] = weights[e] * (slopes[e] - mean);
        add_scaled(slice.k_grad + keys[e] * width, slopes[e] * scale, slice.q + a * width, width);
        if (slice.bias_grad) slice.bias_grad[a * sizes_.bias_stride + keys[e]] += slopes[e];
        if (slice.pair_grad) slice.pair_grad[start + e] += slopes[e];
      }
      weighted_sum(slice.q_grad + a * width, scale, slopes, keys, count, slice.k, width);
    }
  }

 private:
  using Row = VectorOf<T, lanes * sizeof(T)>;
  using Part = typename Row::type;

  static MASKEDNCM_INLINE Part read(const T* from) {
    return *reinterpret_cast<const typename Row::unaligned*>(from);
  }
  static MASKEDNCM_INLINE void write(T* to, Part value) {
    *reinterpret_cast<typename Row::unaligned*>(to) = value;
  }

  int64_t width() const { return fixed_width ? fixed_width : sizes_.width; }
  int64_t value_width() const { return fixed_width ? fixed_width : sizes_.value_width; }

  // Keys are read in the mask's order, which the processor cannot foresee, and there is too little
  // arithmetic to hide the wait. So a small slice asks for the one that follows it, row by row.
  static MASKEDNCM_INLINE void fetch_from_next(const T* own, int64_t rows, int64_t row,
                                               int64_t width) {
    if constexpr (!is_large) prefetch<2>(own, (rows + row) * width, width);
  }

  // That would push a large slice out of the cache, so it asks for a later pair's row instead.
  static MASKEDNCM_INLINE void fetch_ahead(const T* rows, const std::int32_t* key, int64_t width) {
    if constexpr (is_large) prefetch<1>(rows, key[kPairsAhead] * width, width);
  }

  // As exponentiate_scores, from what the forward pass kept.
  int64_t recall_scores(const Slice<T>& slice, const Readable<T>& readable) {
    const int64_t base = readable.start(slice.first);
    weights_.assign(slice.recalled + base, slice.recalled + readable.start(slice.last));
    return base;
  }

  // Fills weights_ with exp(score - the row's largest), and returns the first pair's position.
  // Rows are shorter than a vector, so the exponential runs along all of them at once.
  int64_t exponentiate_scores(const Slice<T>& slice, const Readable<T>& readable) {
    const int64_t base = readable.start(slice.first), width = this->width();
    const int64_t pairs = readable.start(slice.last) - base;
    weights_.resize(round_up(pairs, kLanes<T>));
    T* scores = weights_.data();
    const std::int32_t* keys = readable.keys.data() + base;
    const T* biases = readable.biases.data() + base;
    const T scale = T(sizes_.scale);
    for (int64_t a = slice.first; a < slice.last; ++a) {
      const int64_t start = readable.start(a) - base, end = readable.start(a + 1) - base;
      fetch_from_next(slice.q, sizes_.queries, a, width);
      fetch_from_next(slice.k, sizes_.keys, a, width);
      T largest = kMaskedOut<T>;
      for (int64_t e = start; e < end; ++e) {
        fetch_ahead(slice.k, keys + e, width);
        scores[e] = scale * dot(slice.q + a * width, slice.k + keys[e] * width, width) + biases[e];
        largest = max(scores[e], largest);
      }
      for (int64_t e = start; e < end; ++e) scores[e] -= largest;
    }
    for (int64_t e = 0; e < pairs; e += kLanes<T>) store(scores + e, vector_exp(load(scores + e)));
    return base;
  }

  static MASKEDNCM_INLINE T normaliser(const T* weights, int64_t count) {
    T total = 0;
    for (int64_t e = 0; e < count; ++e) total += weights[e];
    return count ? 1 / total : 0;
  }

  static MASKEDNCM_INLINE T dot(const T* x, const T* y, int64_t size) {
    Part sums{};
    int64_t i = 0;
    _Pragma("GCC unroll 4") for (; i + lanes <= size; i += lanes) sums += read(x + i) * read(y + i);
    T sum = lane_sum(sums);
    for (; i < size; ++i) sum += x[i] * y[i];
    return sum;
  }

  static MASKEDNCM_INLINE void add_scaled(T* to, T factor, const T* from, int64_t size) {
    int64_t i = 0;
    _Pragma("GCC unroll 4") for (; i + lanes <= size; i += lanes) {
      write(to + i, read(to + i) + factor * read(from + i));
    }
    for (; i < size; ++i) to[i] += factor * from[i];
  }

  // to = factor * the sum over e of weights[e] * rows[keys[e]].
  static MASKEDNCM_INLINE void weighted_sum(T* to, T factor, const T* weights,
                                            const std::int32_t* keys, int64_t count, const T* rows,
                                            int64_t size) {
    int64_t i = 0;
    const auto sum_vectors = [&](auto constant) {
      constexpr int vectors = decltype(constant)::value;
      for (; i + vectors * lanes <= size; i += vectors * lanes) {
        Part sums[vectors] = {};
        for (int64_t e = 0; e < count; ++e) {
          const T* row = rows + keys[e] * size + i;
          MASKEDNCM_UNROLL
          for (int j = 0; j < vectors; ++j) sums[j] += weights[e] * read(row + j * lanes);
        }
        MASKEDNCM_UNROLL
        for (int j = 0; j < vectors; ++j) write(to + i + j * lanes, factor * sums[j]);
      }
    };
    sum_vectors(std::integral_constant<int, 4>{});
    sum_vectors(std::integral_constant<int, 2>{});
    sum_vectors(std::integral_constant<int, 1>{});
    for (; i < size; ++i) {
      T sum = 0;
      for (int64_t e = 0; e < count; ++e) sum += weights[e] * rows[keys[e] * size + i];
      to[i] = factor * sum;
    }
  }

  Sizes sizes_;
  std::vector<T> weights_, slopes_;
};

}  // namespace maskedncm::MASKEDNCM_ISA::attention
