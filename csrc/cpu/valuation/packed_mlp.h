// How the fused feed-forward kernels lay out one variable's MLP. Its layers follow each other as
// [inputs + 1, outputs], with the bias last and the outputs padded with zeros to a multiple of 16.
#pragma once

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

inline int64_t mlp_size(int64_t inputs, int64_t outputs, int64_t units, int64_t layers) {
  return elements({inputs + 1, units}) + elements({layers - 1, units + 1, units}) +
         elements({units + 1, round_up(outputs, 16)});
}

// Layer 0 reads the inputs.
inline int64_t layer_start(int64_t inputs, int64_t units, int64_t layer) {
  return layer ? (inputs + 1 + (layer - 1) * (units + 1)) * units : 0;
}

}  // namespace maskedncm::MASKEDNCM_ISA
