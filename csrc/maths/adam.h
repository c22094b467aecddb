// Adam with decoupled weight decay, as torch.optim.AdamW computes it. Every training kernel uses
// it.
#pragma once

#include <cmath>
#include <cstdint>

#include "maths/shared.h"

namespace maskedncm {

struct AdamSettings {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
};

// The factors of one step, which are the same for every parameter.
template <class T>
struct AdamStep {
  T beta1, beta2, fresh1, fresh2, stride, floor, kept;

  // The first step has the number 1.
  MASKEDNCM_SHARED AdamStep(const AdamSettings& settings, double rate, std::int64_t number) {
    const double root = sqrt(1 - pow(settings.beta2, double(number)));
    beta1 = T(settings.beta1), fresh1 = T(1 - settings.beta1);
    beta2 = T(settings.beta2), fresh2 = T(1 - settings.beta2);
    stride = T(rate * root / (1 - pow(settings.beta1, double(number))));
    floor = T(settings.epsilon * root);
    kept = T(1 - rate * settings.weight_decay);
  }

  // V is a number or a vector of them, and `square_root` takes its root.
  template <class V, class SquareRoot>
  MASKEDNCM_SHARED void apply(V gradient, V& value, V& mean, V& square,
                              SquareRoot square_root) const {
    mean = beta1 * mean + fresh1 * gradient;
    square = beta2 * square + fresh2 * gradient * gradient;
    value = kept * value - stride * mean / (square_root(square) + floor);
  }
};

}  // namespace maskedncm
