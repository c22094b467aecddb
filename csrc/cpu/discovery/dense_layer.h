// A float32 linear layer whose weights live in a flat vector, laid out as torch lays them.
#pragma once

#include "cpu/common/gemm.h"

namespace maskedncm::MASKEDNCM_ISA {

// Rows of activations. A whole vector may be read or written starting at any column.
struct PaddedRows {
  int64_t stride;
  Aligned<float> values;

  PaddedRows(int64_t rows, int64_t columns)
      : stride(round_up(columns, kLanes<float>) + kLanes<float>),
        values(elements({rows, stride})) {}
  float* operator[](int64_t row) const { return values.data() + row * stride; }
};

// The columns of some rows, from `first` on.
struct ColumnRange {
  float* data;
  int64_t stride;

  ColumnRange(const PaddedRows& rows, int64_t first = 0)
      : data(rows[0] + first), stride(rows.stride) {}
};

// Its part of the flat vector is the [outputs, inputs] weights, then the bias if it has one.
// Results are written in whole vectors, so they spill into the columns that follow.
class DenseLayer {
 public:
  // Takes the next part of the flat vector, and moves `offset` past it.
  DenseLayer(int64_t inputs, int64_t outputs, bool has_bias, int64_t& offset)
      : inputs_(inputs),
        outputs_(outputs),
        offset_(offset),
        has_bias_(has_bias),
        weights_(outputs, inputs),
        transposed_(inputs + 1, outputs) {
    offset += outputs * (inputs + has_bias);
  }

  // Reads the weights again, after they have changed.
  void refresh(const float* flat) {
    const float* own = flat + offset_;
    for (int64_t row = 0; row < outputs_; ++row) {
      std::copy_n(own + row * inputs_, inputs_, weights_[row]);
    }
    transpose(outputs_, inputs_, weights_[0], weights_.stride, transposed_[0], transposed_.stride);
    if (has_bias_) std::copy_n(own + outputs_ * inputs_, outputs_, transposed_[inputs_]);
  }

  void forward(int64_t rows, ColumnRange x, ColumnRange y) const {
    const float* bias = transposed_[inputs_];
    product(rows, padded(outputs_), inputs_, row_major<float>(x.data, x.stride), transposed_[0],
            transposed_.stride, [=](int64_t row, int64_t column, Vec<float> sum) {
              store(y.data + row * y.stride + column, sum + load(bias + column));
            });
  }

  void input_gradient(int64_t rows, ColumnRange dy, ColumnRange dx) const {
    gemm(rows, padded(inputs_), outputs_, row_major<float>(dy.data, dy.stride), weights_[0],
         weights_.stride, dx.data, dx.stride);
  }

  // Writes this layer's part of `flat`. `scratch` holds scratch_size() elements.
  void weight_gradient(int64_t rows, ColumnRange x, ColumnRange dy, float* flat,
                       float* scratch) const {
    float* own = flat + offset_;
    const int64_t width = padded(inputs_);
    gemm(outputs_, width, rows, transposed<float>(dy.data, dy.stride), x.data, x.stride,
         width == inputs_ ? own : scratch, width);
    for (int64_t row = 0; row < outputs_ && width != inputs_; ++row) {
      std::copy_n(scratch + row * width, inputs_, own + row * inputs_);
    }
    for (int64_t column = 0; column < outputs_ && has_bias_; column += kLanes<float>) {
      Vec<float> sum{};
      for (int64_t row = 0; row < rows; ++row) sum += load(dy.data + row * dy.stride + column);
      store_first(own + outputs_ * inputs_ + column, sum, outputs_ - column);
    }
  }

  int64_t scratch_size() const { return outputs_ * padded(inputs_); }
  int64_t offset() const { return offset_; }

 private:
  int64_t inputs_, outputs_, offset_;
  bool has_bias_;
  PaddedRows weights_, transposed_;  // the bias is the last row of the second

  static int64_t padded(int64_t columns) { return round_up(columns, kLanes<float>); }
};

}  // namespace maskedncm::MASKEDNCM_ISA
