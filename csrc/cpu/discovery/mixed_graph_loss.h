// Equations 6 to 11 of G-ADMG-CL, with their gradient. Defined by models.mixed_graph_loss.
#pragma once

#include <array>

#include "cpu/discovery/matrix_exponential.h"

namespace maskedncm::MASKEDNCM_ISA {

class MixedGraphLoss {
 public:
  // In the order of models.MixedGraphWeights.
  enum Term { kCycle, kBow, kEntropy, kAsymmetry = 4, kSymmetry, kSparsity, kTerms = 8 };
  using Terms = std::array<double, kTerms>;

  explicit MixedGraphLoss(int64_t n)
      : n_(n), exponential_(n * n), logs_(n * n), scratch_(exp_scratch_size<float>(n)) {}

  // `matrices` is the directed [n, n] matrix, then the bidirected one. Returns the unweighted
  // terms, and adds the gradient of their weighted sum to `gradient`, laid out likewise.
  Terms operator()(const float* matrices, const Terms& weights, float* gradient) {
    const int64_t size = n_ * n_;
    Terms terms{};
    double mean_square[2] = {};
    for (int side = 0; side < 2; ++side) {
      for (int64_t i = side * size; i < (side + 1) * size; ++i) {
        mean_square[side] += matrices[i] * matrices[i];
        terms[kSparsity + side] += std::abs(matrices[i]);
      }
      mean_square[side] /= size;
    }
    terms[kBow] = mean_square[0] * mean_square[1];
    for (int side = 0; side < 2; ++side) {
      const float* m = matrices + side * size;
      const float total = std::max(float(terms[kSparsity + side]), kTiny);
      const float entropy = terms[kEntropy + side] = entropy_of(m, total);
      const float by_value = weights[kBow] * 2 * mean_square[1 - side] / size;
      const float by_sign = weights[kSparsity + side], by_log = weights[kEntropy + side] / total;
      for (int64_t i = 0; i < size; ++i) {
        gradient[side * size + i] +=
            by_value * m[i] + sign(m[i]) * (by_sign - by_log * (logs_[i] + entropy));
      }
    }
    add_pair_terms(matrices, weights, terms, gradient);
    terms[kCycle] = cycle(matrices, weights[kCycle], gradient);
    return terms;
  }

 private:
  static constexpr float kTiny = std::numeric_limits<float>::min();
  int64_t n_;
  Aligned<float> exponential_, logs_, scratch_;

  static float sign(float x) { return float(x > 0) - float(x < 0); }

  // Leaves the log of each entry's share in logs_.
  double entropy_of(const float* m, float total) {
    double entropy = 0;
    for (int64_t i = 0; i < n_ * n_; ++i) {
      const float share = std::abs(m[i]) / total;
      entropy -= share * (logs_[i] = std::log(std::max(share, kTiny)));
    }
    return entropy;
  }

  void add_pair_terms(const float* directed, const Terms& weights, Terms& terms,
                      float* gradient) const {
    const float* bidirected = directed + n_ * n_;
    const float asymmetry = 2 * weights[kAsymmetry], symmetry = 4 * weights[kSymmetry];
    double both_ways = 0, mismatch = 0;
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < n_; ++j) {
        const int64_t own = i * n_ + j, mirror = j * n_ + i;
        const float gap = bidirected[own] - bidirected[mirror];
        both_ways += std::abs(directed[own] * directed[mirror]);
        mismatch += gap * gap;
        gradient[own] += asymmetry * sign(directed[own]) * std::abs(directed[mirror]);
        gradient[n_ * n_ + own] += symmetry * gap;
      }
    }
    terms[kAsymmetry] = both_ways;
    terms[kSymmetry] = mismatch;
  }

  double cycle(const float* directed, float weight, float* gradient) {
    if (!exp_minus_identity(n_, directed, n_, exponential_.data(), n_, scratch_.data())) {
      return std::numeric_limits<double>::infinity();
    }
    double trace = 0;
    for (int64_t i = 0; i < n_; ++i) trace += exponential_[i * (n_ + 1)];
    const float slope = weight * sign(trace);
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < n_; ++j) {
        gradient[i * n_ + j] += slope * (exponential_[j * n_ + i] + (i == j));
      }
    }
    return std::abs(trace);
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA
