// How the structural model's Gram matrix is laid out, and the elimination that its kernels share.
#pragma once

#include <cmath>

#include "cpu/common/gemm.h"

namespace maskedncm::MASKEDNCM_ISA {

// Variable v owns the features [first[v], first[v + 1]). The leading outputs[v] of them stand for
// the variable itself, and the rest are its curved terms.
struct VariableBlocks {
  In<int64_t> first, outputs;
  int64_t count, features;

  VariableBlocks(In<int64_t> first, In<int64_t> outputs, int64_t gram_size)
      : first(first), outputs(outputs), count(outputs.size) {
    require(count > 0 && first.size == count + 1, "the blocks' shapes disagree");
    features = first[count];
    require_offsets(first, features, "the blocks' offsets are not in order");
    require(gram_size == elements({features, features}), "the Gram matrix has the wrong size");
    for (int64_t v = 0; v < count; ++v) {
      require(outputs[v] > 0 && outputs[v] <= width(v), "a block's outputs do not fit in it");
    }
  }

  int64_t width(int64_t v) const { return first[v + 1] - first[v]; }
};

// A matrix of zeros whose rows are padded to whole vectors.
template <class T>
struct Padded {
  int64_t rows, stride;
  Aligned<T> cells;

  Padded(int64_t rows, int64_t columns)
      : rows(rows), stride(round_up(columns, kLanes<T>)), cells(elements({rows, stride})) {}
  T* operator[](int64_t row) const { return cells.data() + row * stride; }
  int64_t size() const { return rows * stride; }
  Strided<T> left() const { return row_major<T>(cells.data(), stride); }
};

// Gauss-Jordan elimination of the first `pivots` unknowns of a positive definite [n, n] matrix,
// whose rows are padded to whole vectors. Returns the log determinant of that block, A, and turns
//
//   | A   B |   into   |  A^-1      A^-1 B        |
//   | B'  C |          | -B' A^-1   C - B' A^-1 B |
template <bool with_determinant = true, class T>
double sweep(T* matrix, int64_t n, int64_t stride, int64_t pivots) {
  double log_determinant = 0;
  for (int64_t k = 0; k < pivots; ++k) {
    T* const line = matrix + k * stride;
    const T pivot = line[k], inverse = 1 / pivot;
    if (with_determinant) log_determinant += std::log(pivot);
    line[k] = 1;
    for (int64_t j = 0; j < n; j += kLanes<T>) store(line + j, load(line + j) * inverse);
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      T* const row = matrix + i * stride;
      const T factor = row[k];
      for (int64_t j = 0; j < n; j += kLanes<T>) {
        store(row + j, load(row + j) - factor * load(line + j));
      }
      row[k] = -factor * inverse;
    }
  }
  return log_determinant;
}

}  // namespace maskedncm::MASKEDNCM_ISA
