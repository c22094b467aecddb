// Masked attention as matrix products, one block of queries against its range of keys at a time.
//
// A product would spread a masked-out NaN, as 0 * NaN. So rows that are not finite are packed as
// zeros, and the few queries that hold or read one are left to the sparse form.
#pragma once

#include "cpu/attention/masked_attention_sparse.h"
#include "cpu/common/gemm.h"

namespace maskedncm::MASKEDNCM_ISA::attention {

template <class T>
class DenseAttention {
 public:
  DenseAttention(const Sizes& sizes, bool with_gradients)
      : sizes_(sizes),
        // An odd number of cache lines, so that rows do not compete for the same cache sets.
        stride_(round_up(sizes.keys, 128 / sizeof(T)) + 64 / sizeof(T)),
        q_(kQueryBlock, sizes.width),
        k_(stride_, sizes.width),
        v_(stride_, sizes.value_width),
        block_(kQueryBlock, std::max(sizes.width, sizes.value_width)),
        k_columns_(sizes.width, stride_),
        weights_(kQueryBlock, stride_),
        careful_(sizes) {
    if (!with_gradients) return;
    upstream_ = Matrix(kQueryBlock, sizes.value_width);
    k_grad_ = Matrix(stride_, sizes.width);
    v_grad_ = Matrix(stride_, sizes.value_width);
    v_columns_ = Matrix(sizes.value_width, stride_);
    slopes_ = Matrix(kQueryBlock, stride_);
  }

  void forward(const Slice<T>& slice, const Plan<T>& plan) {
    pack_keys(slice);
    for (int64_t first = slice.first; first < slice.last; first += kQueryBlock) {
      const int64_t rows = std::min(kQueryBlock, slice.last - first);
      const KeyRange range = plan.ranges[first / kQueryBlock];
      exponentiate_scores(slice, first, rows, range);
      mix(weights_, v_, rows, range);
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t width = sizes_.value_width;
        scale_row(slice.out + (first + i) * width, inverses_[i], block_[i], width);
        if (tainted_[i]) careful_.forward(one_query(slice, first + i), readable_);
      }
    }
  }

  void backward(const Slice<T>& slice, const Plan<T>& plan) {
    pack_keys(slice);
    transpose(sizes_.keys, sizes_.value_width, v_[0], v_.stride, v_columns_[0], stride_);
    std::fill(k_grad_[0], k_grad_[stride_], T(0));
    std::fill(v_grad_[0], v_grad_[stride_], T(0));
    for (int64_t first = slice.first; first < slice.last; first += kQueryBlock) {
      const int64_t rows = std::min(kQueryBlock, slice.last - first);
      const KeyRange range = plan.ranges[first / kQueryBlock];
      const int64_t keys = range.end - range.begin;
      exponentiate_scores(slice, first, rows, range);
      gemm(rows, keys, sizes_.value_width, row_major(upstream_[0], upstream_.stride),
           v_columns_[0] + range.begin, stride_, slopes_[0] + range.begin, stride_);
      for (int64_t i = 0; i < rows; ++i) differentiate_softmax(slice, first, i, range);
      gemm(keys, v_grad_.stride, rows, transposed(weights_[0] + range.begin, stride_), upstream_[0],
           upstream_.stride, v_grad_[range.begin], v_grad_.stride, true);
      gemm(keys, k_grad_.stride, rows, transposed(slopes_[0] + range.begin, stride_), q_[0],
           q_.stride, k_grad_[range.begin], k_grad_.stride, true);
      mix(slopes_, k_, rows, range);
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t width = sizes_.width;
        scale_row(slice.q_grad + (first + i) * width, T(sizes_.scale), block_[i], width);
        if (tainted_[i]) careful_.backward(one_query(slice, first + i), readable_);
      }
    }
    for (int64_t b = 0; b < sizes_.keys; ++b) {
      add_row(slice.k_grad + b * sizes_.width, k_grad_[b], sizes_.width);
      add_row(slice.v_grad + b * sizes_.value_width, v_grad_[b], sizes_.value_width);
    }
  }

 private:
  static constexpr int lanes = kLanes<T>;

  // Rows padded with zeros to whole vectors.
  struct Matrix {
    int64_t stride = 0;
    Aligned<T> values;

    Matrix() = default;
    Matrix(int64_t rows, int64_t columns)
        : stride(round_up(columns, lanes)), values(elements({rows, stride})) {}
    T* operator[](int64_t row) const { return values.data() + row * stride; }
  };

  // Copies factor * from, or zeros if that is not finite. Returns whether it was.
  static bool pack_row(T* to, T factor, const T* from, int64_t size) {
    Vec<T> zero_if_finite{};
    for (int64_t i = 0; i < size; i += lanes) {
      const Vec<T> values = factor * load_first(from + i, size - i);
      zero_if_finite += values * T(0);
      store(to + i, values);
    }
    if (lane_sum(zero_if_finite) == 0) return true;
    std::fill(to, to + size, T(0));
    return false;
  }

  static void scale_row(T* to, T factor, const T* from, int64_t size) {
    for (int64_t i = 0; i < size; i += lanes)
      store_first(to + i, factor * load(from + i), size - i);
  }

  static void add_row(T* to, const T* from, int64_t size) {
    for (int64_t i = 0; i < size; i += lanes) {
      store_first(to + i, load_first(to + i, size - i) + load(from + i), size - i);
    }
  }

  void pack_keys(const Slice<T>& slice) {
    const int64_t width = sizes_.width, value_width = sizes_.value_width;
    tainted_keys_.clear();
    for (int64_t b = 0; b < sizes_.keys; ++b) {
      const bool key_is_finite = pack_row(k_[b], 1, slice.k + b * width, width);
      const bool value_is_finite = pack_row(v_[b], 1, slice.v + b * value_width, value_width);
      if (!key_is_finite || !value_is_finite) tainted_keys_.push_back(b);
    }
    transpose(sizes_.keys, width, k_[0], k_.stride, k_columns_[0], stride_);
  }

  // Packs a block's queries, and fills weights_ with exp(score - the row's largest) and inverses_
  // with 1 / the row's sum. Both are zero for a query that is tainted or reads nothing.
  void exponentiate_scores(const Slice<T>& slice, int64_t first, int64_t rows, KeyRange range) {
    const int64_t width = sizes_.width, value_width = sizes_.value_width, keys = sizes_.keys;
    for (int64_t i = 0, a = first; i < rows; ++i, ++a) {
      tainted_[i] = !pack_row(q_[i], T(sizes_.scale), slice.q + a * width, width);
      if (slice.upstream) {
        tainted_[i] |= !pack_row(upstream_[i], 1, slice.upstream + a * value_width, value_width);
      }
      const T* bias = slice.bias + a * sizes_.bias_stride;
      for (int64_t b : tainted_keys_) tainted_[i] |= bias[b] != kMaskedOut<T>;
    }
    gemm(rows, range.end - range.begin, width, row_major(q_[0], q_.stride),
         k_columns_[0] + range.begin, stride_, weights_[0] + range.begin, stride_);

    const Vec<T> masked_out = splat(kMaskedOut<T>);
    T largest[kQueryBlock];
    for (int64_t i = 0; i < rows; ++i) {
      const T* bias = slice.bias + (first + i) * sizes_.bias_stride;
      T* scores = weights_[i];
      Vec<T> top = masked_out;
      for (int64_t b = range.begin; b < range.end; b += lanes) {
        const Vec<T> added = load_first(bias + b, keys - b, kMaskedOut<T>);
        const Vec<T> score = added == masked_out ? masked_out : load(scores + b) + added;
        store(scores + b, score);
        top = max(score, top);
      }
      largest[i] = lane_max(top);
    }
    for (int64_t i = 0; i < rows; ++i) {
      T* weights = weights_[i];
      Vec<T> totals{};
      for (int64_t b = range.begin; b < range.end; b += lanes) {
        const Vec<T> weight = vector_exp(load(weights + b) - largest[i]);
        store(weights + b, weight);
        totals += weight;
      }
      const T total = lane_sum(totals);
      tainted_[i] |= total != total;  // an empty row, an overflow, or NaN in the bias
      inverses_[i] = tainted_[i] || total == 0 ? 0 : 1 / total;
      if (tainted_[i]) std::fill(weights + range.begin, weights + range.end, T(0));
    }
  }

  // Normalises a row of weights_, and turns its slopes_ from the weights' into the scores'.
  void differentiate_softmax(const Slice<T>& slice, int64_t first, int64_t i, KeyRange range) {
    T *weights = weights_[i], *slopes = slopes_[i];
    const T inverse = inverses_[i];
    Vec<T> sums{};
    for (int64_t b = range.begin; b < range.end; b += lanes) {
      const Vec<T> weight = load(weights + b) * inverse;
      // A masked-out value may be large enough for its slope to have overflowed.
      const Vec<T> slope = weight == 0 ? Vec<T>{} : load(slopes + b);
      store(weights + b, weight);
      store(slopes + b, slope);
      sums += weight * slope;
    }
    const T mean = lane_sum(sums);
    for (int64_t b = range.begin; b < range.end; b += lanes) {
      const Vec<T> weight = load(weights + b);
      store(slopes + b, weight == 0 ? Vec<T>{} : weight * (load(slopes + b) - mean));
    }
    if (slice.bias_grad) {
      add_row(slice.bias_grad + (first + i) * sizes_.bias_stride + range.begin,
              slopes + range.begin, std::min(range.end, sizes_.keys) - range.begin);
    }
  }

  // block_ = left * right over a range of keys, in pieces whose share of `right` stays in cache.
  void mix(const Matrix& left, const Matrix& right, int64_t rows, KeyRange range) {
    constexpr int64_t piece = 128;
    int64_t b = range.begin;
    do {
      gemm(rows, right.stride, std::min(piece, range.end - b), row_major(left[0] + b, stride_),
           right[b], right.stride, block_[0], block_.stride, b > range.begin);
    } while ((b += piece) < range.end);
  }

  // Lists one query's keys in readable_.
  Slice<T> one_query(Slice<T> slice, int64_t query) {
    slice.first = query;
    slice.last = query + 1;
    readable_.assign(sizes_, slice.bias, slice.first, slice.last);
    return slice;
  }

  Sizes sizes_;
  int64_t stride_;
  Matrix q_, k_, v_, block_, k_columns_, weights_;
  Matrix upstream_, k_grad_, v_grad_, v_columns_, slopes_;
  T inverses_[kQueryBlock];
  bool tainted_[kQueryBlock];
  std::vector<int64_t> tainted_keys_;
  SparseAttention<T> careful_;
  Readable<T> readable_;
};

}  // namespace maskedncm::MASKEDNCM_ISA::attention
