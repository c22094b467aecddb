// Layer norms on a tile of tokens, forward and backward.
//
// Matrices hold one token a row, and have room for a whole number of vectors' worth of tokens. A
// norm's parameters are its gain, then its bias.
#pragma once

#include "cpu/attention/attention_layout.h"
#include "cpu/common/lanes.h"

namespace maskedncm::MASKEDNCM_ISA {

// What a layer norm keeps for its backward pass.
struct NormRecord {
  Floats mean, inverse_deviation, standardised, output;
  NormRecord(int64_t tokens, int64_t width)
      : mean(tokens),
        inverse_deviation(tokens),
        standardised(tokens * width),
        output(tokens * width) {}
};

// For each of a vector's worth of tokens from `first` on, the sum of term(token, column).
template <class Term>
MASKEDNCM_INLINE Vec<float> token_sums(int64_t first, int64_t width, const Term& term) {
  return lane_sums(first, [&](int64_t t) __attribute__((always_inline)) {
    Vec<float> sum = term(t, 0);
    _Pragma("GCC unroll 8") for (int64_t i = kFloats; i < width; i += kFloats) sum += term(t, i);
    return sum;
  });
}

template <class Term>
MASKEDNCM_INLINE Vec<float> token_means(int64_t first, int64_t width, const Term& term) {
  return token_sums(first, width, term) * (1.0f / float(width));
}

template <int fixed_width>
void normalise(const float* parameters, const float* x, int64_t count, int64_t width,
               NormRecord& record) {
  const int64_t d = fixed_width ? fixed_width : width;
  float *standardised = record.standardised.data(), *output = record.output.data();
  float *mean = record.mean.data(), *inverse = record.inverse_deviation.data();
  const auto entry = [=](int64_t t, int64_t i) { return load(x + t * d + i); };
  const auto squared = [=](int64_t t, int64_t i) {
    const Vec<float> centred = entry(t, i) - mean[t];
    return centred * centred;
  };
  for (int64_t t = 0; t < count; t += kFloats) store(mean + t, token_means(t, d, entry));
  for (int64_t t = 0; t < count; t += kFloats) {
    store(inverse + t, 1.0f / vector_sqrt(token_means(t, d, squared) + 1e-5f));
  }
  for (int64_t t = 0; t < count; ++t) {
    const float centre = mean[t], scale = inverse[t];
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < d; i += kFloats) {
      const Vec<float> value = (entry(t, i) - centre) * scale;
      store(standardised + t * d + i, value);
      store(output + t * d + i, value * load(parameters + i) + load(parameters + d + i));
    }
  }
}

// Adds to dx the gradient through a layer norm whose output has the gradient dy, which it spoils.
template <int fixed_width>
void normalise_backward(const float* parameters, const NormRecord& record, float* dy, int64_t count,
                        int64_t width, float* dx, float* gradient) {
  const int64_t d = fixed_width ? fixed_width : width;
  const float* standardised = record.standardised.data();
  const float* inverse = record.inverse_deviation.data();
  for (int64_t i = 0; i < d; i += kFloats) {
    const Vec<float> gain = load(parameters + i);
    Vec<float> by_gain = load(gradient + i), by_bias = load(gradient + d + i);
    _Pragma("GCC unroll 4") for (int64_t t = 0; t < count; ++t) {
      const Vec<float> own = load(dy + t * d + i);
      by_gain += own * load(standardised + t * d + i);
      by_bias += own;
      store(dy + t * d + i, own * gain * inverse[t]);
    }
    store(gradient + i, by_gain);
    store(gradient + d + i, by_bias);
  }
  for (int64_t first = 0; first < count; first += kFloats) {
    const float *own = dy + first * d, *z = standardised + first * d;
    const auto entry = [&](int64_t t, int64_t i) { return load(own + t * d + i); };
    const auto along = [&](int64_t t, int64_t i) { return entry(t, i) * load(z + t * d + i); };
    float means[kFloats], slopes[kFloats];
    store(means, token_means(0, d, entry));
    store(slopes, token_means(0, d, along));
    for (int64_t t = 0; t < std::min<int64_t>(kFloats, count - first); ++t) {
      _Pragma("GCC unroll 8") for (int64_t i = 0; i < d; i += kFloats) {
        float* to = dx + (first + t) * d + i;
        store(to, load(to) + (entry(t, i) - means[t] - slopes[t] * load(z + t * d + i)));
      }
    }
  }
}

}  // namespace maskedncm::MASKEDNCM_ISA
