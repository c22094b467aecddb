// The codes in a valuation's plan, and the slopes that the CPU and CUDA kernels share.
#pragma once

#include <cstdint>

#include "maths/shared.h"

namespace maskedncm {

enum Action : std::int32_t { kEvaluate, kReadStart, kReadFixed };
enum Output : std::int32_t { kSigmoid, kTanh, kSoftmax, kIdentity };
enum Activation : std::int64_t { kHiddenRelu, kHiddenTanh };

// A logit's gradient, from its value y and that value's `grad`. `mean` is the sum of y * grad over
// the variable's columns. V is a number or a vector of them.
template <class V>
MASKEDNCM_SHARED V logit_gradient(std::int32_t output, V y, V grad, V mean) {
  return output == kSigmoid   ? grad * y * (1 - y)
         : output == kTanh    ? grad * (1 - y * y)
         : output == kSoftmax ? y * (grad - mean)
                              : grad;
}

}  // namespace maskedncm
