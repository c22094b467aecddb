// A tile of tokens attending, each to itself and to a list of value tokens, forward and backward.
//
// Heads are interleaved: column i belongs to head i % heads. So one vector product scores every
// head, and a vector of the heads' weights multiplies a value as it is. `fixed_heads` is the number
// of heads where that divides a vector, or 0 to take the heads one by one.
#pragma once

#include <cmath>

#include "cpu/attention/attention_layout.h"
#include "cpu/common/lanes.h"

namespace maskedncm::MASKEDNCM_ISA {

struct Reads {
  int64_t count;
  const In<int64_t>* lists;
  const float* qkv;       // [tokens, query then key then value]
  const float* others;    // [value tokens, key then value]
  float* weights;         // in the order token, itself and then each that it reads, head
  float* inverse_totals;  // [tokens, heads], which turn the weights into shares
  float* mixed;           // [tokens, width]
};

template <int fixed_width, int fixed_heads>
class Attending {
 public:
  explicit Attending(const AttentionLayout& m)
      : width_(m.width), heads_(m.heads), scale_(1 / std::sqrt(float(m.width / m.heads))) {}

  void forward(const Reads reads) const {
    const int64_t d = width(), h = heads();
    const float* end = for_each_token(reads, [&](int64_t t, int64_t g, In<int64_t> list,
                                                 float* w) __attribute__((always_inline)) {
      const float* query = reads.qkv + 3 * t * d + g;
      Part largest = dot(query, query + d);
      put_heads(w, largest);
      for (int64_t e = 0; e < list.size; ++e) {
        const Part score = dot(query, reads.others + 2 * list[e] * d + g);
        put_heads(w + (e + 1) * h, score);
        largest = max(largest, score);
      }
      for (int64_t e = 0; e <= list.size; ++e) {
        Narrow score, most;
        std::memcpy(&score, w + e * h, sizeof(Narrow));
        std::memcpy(&most, &largest, sizeof(Narrow));
        score -= most;
        std::memcpy(w + e * h, &score, sizeof(Narrow));
      }
    });
    for (float* w = reads.weights; w < end; w += kFloats) store(w, vector_exp(load(w) * scale_));
    for_each_token(reads, [&](int64_t t, int64_t g, In<int64_t> list,
                              float* w) __attribute__((always_inline)) {
      for (int64_t i = g; i < d; i += kParts * stride()) {
        Part total = get_heads(w), sums[kParts];
        each_part([&](int j, int64_t at) {
          sums[j] = total * get(reads.qkv + (3 * t + 2) * d + i + at);
        });
        for (int64_t e = 0; e < list.size; ++e) {
          const Part weight = get_heads(w + (e + 1) * h);
          const float* value = reads.others + (2 * list[e] + 1) * d + i;
          total += weight;
          each_part([&](int j, int64_t at) { sums[j] += weight * get(value + at); });
        }
        const Part inverse = 1.0f / total;
        each_part([&](int j, int64_t at) { put(reads.mixed + t * d + i + at, sums[j] * inverse); });
        put_heads(reads.inverse_totals + t * h + g, inverse);
      }
    });
  }

  // Writes d_qkv, and adds to d_others.
  void backward(const Reads reads, const float* d_mixed, float* d_qkv, float* d_others) const {
    const int64_t d = width(), h = heads();
    for_each_token(reads, [&](int64_t t, int64_t g, In<int64_t> list,
                              float* w) __attribute__((always_inline)) {
      const float *qkv = reads.qkv + 3 * t * d, *slope = d_mixed + t * d;
      const Part mean = dot(slope + g, reads.mixed + t * d + g);
      const Part inverse = get_heads(reads.inverse_totals + t * h + g);
      for (int64_t i = g; i < d; i += kParts * stride()) {
        Part weight = get_heads(w) * inverse, query[kParts], upstream[kParts], d_query[kParts];
        Part d_score = weight * scale_ * (dot(slope + g, qkv + 2 * d + g) - mean);
        each_part([&](int j, int64_t at) {
          query[j] = get(qkv + i + at), upstream[j] = get(slope + i + at);
          d_query[j] = d_score * get(qkv + d + i + at);
          put(d_qkv + (3 * t + 1) * d + i + at, d_score * query[j]);
          put(d_qkv + (3 * t + 2) * d + i + at, weight * upstream[j]);
        });
        for (int64_t e = 0; e < list.size; ++e) {
          const float* key = reads.others + 2 * list[e] * d;
          float* d_key = d_others + 2 * list[e] * d + i;
          weight = get_heads(w + (e + 1) * h) * inverse;
          d_score = weight * scale_ * (dot(slope + g, key + d + g) - mean);
          each_part([&](int j, int64_t at) {
            d_query[j] += d_score * get(key + i + at);
            put(d_key + at, get(d_key + at) + d_score * query[j]);
            put(d_key + d + at, get(d_key + d + at) + weight * upstream[j]);
          });
        }
        each_part([&](int j, int64_t at) { put(d_qkv + 3 * t * d + i + at, d_query[j]); });
      }
    });
  }

 private:
  using Part = std::conditional_t<fixed_heads != 0, Vec<float>, float>;
  static constexpr int kHeadsAtOnce = fixed_heads ? fixed_heads : 1;
  using Narrow = typename VectorOf<float, 4 * kHeadsAtOnce>::type;
  // How many parts of a token stay in registers. Every width is a multiple of 16.
  static constexpr int kParts = fixed_heads ? (fixed_width ? fixed_width : 16) / kFloats : 1;

  int64_t width() const { return fixed_width ? fixed_width : width_; }
  int64_t heads() const { return fixed_heads ? fixed_heads : heads_; }
  int64_t stride() const { return fixed_heads ? kFloats : heads_; }

  static MASKEDNCM_INLINE Part get(const float* from) {
    if constexpr (fixed_heads != 0)
      return load(from);
    else
      return *from;
  }
  static MASKEDNCM_INLINE void put(float* to, Part part) {
    if constexpr (fixed_heads != 0)
      store(to, part);
    else
      *to = part;
  }
  static MASKEDNCM_INLINE Part get_heads(const float* from) {
    if constexpr (fixed_heads != 0)
      return repeated<fixed_heads>(load(from), FloatLanes{});
    else
      return *from;
  }
  static MASKEDNCM_INLINE void put_heads(float* to, Part part) {
    std::memcpy(to, &part, kHeadsAtOnce * sizeof(float));
  }

  // Each head's dot product.
  MASKEDNCM_INLINE Part dot(const float* a, const float* b) const {
    Part sum = get(a) * get(b);
    const int64_t d = width(), step = stride();
    _Pragma("GCC unroll 8") for (int64_t i = step; i < d; i += step) {
      sum += get(a + i) * get(b + i);
    }
    if constexpr (fixed_heads != 0) sum = periodic_sums<fixed_heads>(sum, FloatLanes{});
    return sum;
  }

  template <class Work>
  MASKEDNCM_INLINE void each_part(const Work& work) const {
    MASKEDNCM_UNROLL
    for (int j = 0; j < kParts; ++j) work(j, j * stride());
  }

  // Calls work(token, first head, what it reads, its weights), and returns the weights' end.
  template <class Work>
  MASKEDNCM_INLINE float* for_each_token(const Reads& reads, const Work& work) const {
    float* weights = reads.weights;
    for (int64_t t = 0; t < reads.count; ++t) {
      const In<int64_t> list = reads.lists[t];
      for (int64_t head = 0; head < heads(); head += kHeadsAtOnce)
        work(t, head, list, weights + head);
      weights += (list.size + 1) * heads();
    }
    return weights;
  }

  const int64_t width_, heads_;
  const float scale_;
};

}  // namespace maskedncm::MASKEDNCM_ISA
