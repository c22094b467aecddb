// What masked attention's two forms share: the sizes, one (batch, head) slice, and a mask's plan.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA::attention {

template <class T>
constexpr T kMaskedOut = -std::numeric_limits<T>::infinity();

struct Sizes {
  int64_t queries, keys, width, value_width;
  int64_t bias_stride;  // between queries: `keys`, or 0 when they share one row
  double scale;
};

// Queries [first, last) of one batch and head. The gradients of k, v and bias are added to.
template <class T>
struct Slice {
  int64_t first, last;
  const T *q, *k, *v, *bias;
  T* out = nullptr;
  const T* upstream = nullptr;
  T *q_grad = nullptr, *k_grad = nullptr, *v_grad = nullptr, *bias_grad = nullptr;
  // For listed pairs alone, one entry each: dropout's factors, the weights as the forward
  // pass stores them and the backward pass recalls them, and the bias's gradient.
  const T *kept = nullptr, *recalled = nullptr;
  T *stored = nullptr, *pair_grad = nullptr;
};

// How far the sparse form looks ahead in a list of keys, which is padded by as much.
constexpr int64_t kPairsAhead = 16;

// The keys that each query from `first` on reads, in CSR form, with their biases.
template <class T>
struct Readable {
  int64_t first = 0;
  std::vector<int64_t> offsets;
  std::vector<std::int32_t> keys;
  std::vector<T> biases;

  void assign(const Sizes& sizes, const T* bias, int64_t first_query, int64_t last_query) {
    first = first_query;
    offsets.assign(1, 0);
    keys.clear();
    biases.clear();
    for (int64_t a = first_query; a < last_query; ++a) {
      const T* row = bias + a * sizes.bias_stride;
      for (int64_t b = 0; b < sizes.keys; ++b) {
        if (row[b] == kMaskedOut<T>) continue;
        keys.push_back(std::int32_t(b));
        biases.push_back(row[b]);
      }
      offsets.push_back(keys.size());
    }
    keys.resize(keys.size() + kPairsAhead);
  }

  // From rising positions, at which this mask starts with `origin`. `own_biases` may be null.
  void assign(const Sizes& sizes, In<int64_t> positions, int64_t origin, const T* own_biases) {
    first = 0;
    offsets.assign(sizes.queries + 1, 0);
    keys.assign(positions.size + kPairsAhead, 0);
    for (int64_t a = 0, e = 0; a < sizes.queries; ++a, origin += sizes.keys) {
      for (; e < positions.size && positions[e] < origin + sizes.keys; ++e) {
        keys[e] = std::int32_t(positions[e] - origin);
      }
      offsets[a + 1] = e;
    }
    biases.assign(positions.size, T(0));
    if (own_biases) std::copy_n(own_biases, positions.size, biases.begin());
  }

  int64_t start(int64_t query) const { return offsets[query - first]; }
};

struct KeyRange {
  int64_t begin, end;
};

constexpr int64_t kQueryBlock = 48;

template <class T>
struct Plan {
  bool is_dense = false;
  Readable<T> readable;          // when sparse
  std::vector<KeyRange> ranges;  // when dense: what each block of queries reads, in whole vectors

  void assign(const Sizes& sizes, const T* bias) {
    int64_t pairs = 0, covered = 0;
    for (int64_t first = 0; first < sizes.queries; first += kQueryBlock) {
      const int64_t rows = std::min(kQueryBlock, sizes.queries - first);
      const int64_t distinct = sizes.bias_stride ? rows : 1;
      KeyRange range{sizes.keys, 0};
      for (int64_t a = first; a < first + distinct; ++a) {
        const T* row = bias + a * sizes.bias_stride;
        const int64_t count = count_readable(row, sizes.keys);
        if (count == 0) continue;
        pairs += count * (rows / distinct);
        int64_t begin = 0, end = sizes.keys;
        while (begin < range.begin && row[begin] == kMaskedOut<T>) ++begin;
        while (end > range.end && row[end - 1] == kMaskedOut<T>) --end;
        range = {begin, end};
      }
      range.begin = std::min(range.begin, range.end) / kLanes<T> * kLanes<T>;
      range.end = round_up(range.end, kLanes<T>);
      ranges.push_back(range);
      covered += rows * (range.end - range.begin);
    }
    // In units of one pair in a matrix product: a listed pair costs about three, and packing a
    // key about sixteen.
    is_dense = 3 * pairs > covered + 16 * sizes.keys;
    if (!is_dense) readable.assign(sizes, bias, 0, sizes.queries);
  }

 private:
  static int64_t count_readable(const T* row, int64_t keys) {
    decltype(Vec<T>{} != Vec<T>{}) counts{};
    for (int64_t b = 0; b < keys; b += kLanes<T>) {
      counts -= load_first(row + b, keys - b, kMaskedOut<T>) != kMaskedOut<T>;
    }
    return lane_sum(counts);
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA::attention
