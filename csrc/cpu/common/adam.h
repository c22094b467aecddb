// One step of Adam on a vector's worth of parameters in memory.
#pragma once

#include "cpu/common/simd.h"
#include "maths/adam.h"

namespace maskedncm::MASKEDNCM_ISA {

// Updates the first `count` lanes of the parameters at `values` and of their two moments.
template <class T>
MASKEDNCM_INLINE void adam_update(const AdamStep<T>& step, Vec<T> gradient, T* values, T* means,
                                  T* squares, int64_t count = kLanes<T>) {
  Vec<T> value = load_first(values, count), mean = load_first(means, count);
  Vec<T> square = load_first(squares, count);
  step.apply(gradient, value, mean, square, [](Vec<T> x) { return vector_sqrt(x); });
  store_first(values, value, count);
  store_first(means, mean, count);
  store_first(squares, square, count);
}

}  // namespace maskedncm::MASKEDNCM_ISA
