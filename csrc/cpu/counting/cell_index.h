// Where each row of a table of codes falls in a contingency or conditional table.
#pragma once

#include <algorithm>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

constexpr int64_t kIndexTile = 1024;

template <class Index, class Line>
MASKEDNCM_INLINE void sum_strides(const Line& line, const int64_t* columns, const int64_t* strides,
                                  int64_t column_count, int64_t rows, Index last,
                                  std::uint32_t* __restrict cells) {
  alignas(64) Index sums[kIndexTile];
  for (int64_t row = 0; row < rows; ++row) sums[row] = 0;
  for (int64_t i = 0; i < column_count; ++i) {
    const auto* __restrict column = line(columns[i]);
    const Index stride = Index(strides[i]);
    if (stride == 1) {
      for (int64_t row = 0; row < rows; ++row) sums[row] += Index(column[row]);
    } else {
      for (int64_t row = 0; row < rows; ++row)
        sums[row] += Index(std::uint32_t(column[row]) * stride);
    }
  }
  // A code out of range gives a wrong cell, but never one outside the table.
  for (int64_t row = 0; row < rows; ++row) cells[row] = std::min(sums[row], last);
}

// cells[row] = the sum over i of line(columns[i])[row] * strides[i], for up to kIndexTile rows.
template <class Line>
void cell_indices(const Line& line, const int64_t* columns, const int64_t* strides,
                  int64_t column_count, int64_t rows, int64_t cell_count, std::uint32_t* cells) {
  // Narrow sums fill a vector better.
  if (rows == kIndexTile && cell_count <= 1 << 8 && sizeof(*line(0)) == 1) {
    sum_strides(line, columns, strides, column_count, kIndexTile, std::uint8_t(cell_count - 1),
                cells);
  } else if (rows == kIndexTile && cell_count <= 1 << 16) {
    sum_strides(line, columns, strides, column_count, kIndexTile, std::uint16_t(cell_count - 1),
                cells);
  } else {
    sum_strides(line, columns, strides, column_count, rows, std::uint32_t(cell_count - 1), cells);
  }
}

}  // namespace maskedncm::MASKEDNCM_ISA
