// Negative log-likelihoods per row, of continuous noise and of ordered classes.
// Defined by reference.noise_losses.
#pragma once

#include <cmath>

#include "cpu/discovery/row_maths.h"

namespace maskedncm::MASKEDNCM_ISA::rows {

// The entropy of centred noise, from the spacings of its quantiles at `shares`, which rise from 0
// to 1. They are read from a fine histogram, on a scale that tames long tails.
inline double spacing_entropy(const Series& noise, In<double> shares) {
  constexpr int kBins = 2048;
  constexpr double kReach = 7, kWidth = 2 * kReach / kBins;
  const int64_t n = noise.size(), cells = shares.size - 1;
  const double scale = mean(n, [](V x) { return absolute(x); }, noise.data()) + 1e-12;
  Series places(n), stretch(n);
  const auto cosh = [=](V x) { return vector_sqrt(x * x * (1 / scale / scale) + 1); };
  map(stretch.data(), n, cosh, noise.data());
  const auto place = [=](V x, V root) {
    const V size = min(logarithm(absolute(x) * (1 / scale) + root), splat(kReach - kWidth / 2));
    return ((x < 0 ? -size : size) + kReach) * (1 / kWidth);
  };
  map(places.data(), n, place, noise.data(), stretch.data());
  int counts[kBins] = {};
  for (double at : places) ++counts[int(at)];

  Series quantiles(shares.size);
  int64_t bin = 0, before = 0;
  for (int64_t j = 0; j <= cells; ++j) {
    const double rank = shares[j] * double(n);
    while (!counts[bin] || double(before + counts[bin]) < rank) before += counts[bin++];
    quantiles[j] = kWidth * (double(bin) + (rank - double(before)) / counts[bin]);
  }
  double entropy = std::log(scale) + mean(n, [](V x) { return logarithm(x); }, stretch.data());
  for (int64_t j = 0; j < cells; ++j) {
    const int64_t low = std::max<int64_t>(j - 1, 0), high = std::min(j + 2, cells);
    const double slope = (quantiles[high] - quantiles[low]) / (shares[high] - shares[low]);
    entropy += (shares[j + 1] - shares[j]) * std::log(slope);
  }
  return entropy;
}

// P(class <= k) = logistic(threshold[k] - design . slopes), fitted by Newton's method.
class OrderedLogit {
 public:
  // Every class from 0 to shares.size() - 1 occurs in `codes`, with these shares.
  OrderedLogit(const double* codes, int64_t n, const Series& shares, const Design& design)
      : codes_(codes), n_(n), shares_(shares), design_(design) {}

  double fit() {
    Series now(size_);
    double below = 0;
    for (int64_t k = 0; k < cuts_; ++k) {
      below += shares_[k];
      now[terms_ + k] = std::log(below / (1 - below));
    }
    double loss = loss_at(now);
    for (int round = 0; terms_ && round < kRounds; ++round) {
      const Series step = newton_step(now);
      const double before = loss;
      Series next(size_);
      for (double length = 1; length > 0.01; length /= 2) {
        for (int64_t k = 0; k < size_; ++k) next[k] = now[k] - length * step[k];
        if ((loss = loss_at(next)) < before) break;
      }
      if (!(loss < before)) return before;
      if (before - loss < kEnough) break;
      now = next;
    }
    return loss;
  }

 private:
  static constexpr int kRounds = 12;
  // The shrinkage keeps the slopes finite where they separate the classes.
  static constexpr double kEnough = 1e-4, kShrinkage = 1e-6, kFar = 300;
  const double* codes_;
  const int64_t n_;
  const Series& shares_;
  const Design& design_;
  const int64_t terms_ = design_.size(), cuts_ = shares_.size() - 1, size_ = terms_ + cuts_;
  // The chances of a class above a row's own, and below it, at the latest parameters.
  Series above_ = Series(n_), under_ = Series(n_), work_ = Series(n_);

  double loss_at(const Series& at) {
    std::fill(work_.begin(), work_.end(), 0.);
    add_terms(work_, design_, at);
    Series edges(cuts_ + 2, -1e6);
    std::copy(at.begin() + terms_, at.end(), edges.begin() + 1);
    edges.back() = 1e6;
    for (int64_t i = 0; i < n_; ++i) {
      above_[i] = work_[i] - edges[int(codes_[i]) + 1];
      under_[i] = edges[int(codes_[i])] - work_[i];
    }
    const auto odds = [](V x) { return vector_exp<true>(min(max(x, splat(-kFar)), splat(kFar))); };
    for (Series* side : {&above_, &under_}) map(side->data(), n_, odds, side->data());
    const auto surprise = [](V a, V b) { return logarithm((1 + a) * (1 + b)); };
    double loss = mean(n_, surprise, above_.data(), under_.data());
    for (Series* side : {&above_, &under_}) {
      map(side->data(), n_, [](V x) { return x / (1 + x); }, side->data());
    }
    for (int64_t k = 1; k < cuts_; ++k) {
      loss -= shares_[k] * std::log(-std::expm1(edges[k] - edges[k + 1]));
    }
    for (int64_t k = 0; k < terms_; ++k) loss += kShrinkage / 2 * at[k] * at[k];
    return loss;
  }

  Series newton_step(const Series& at) {
    const double *above = above_.data(), *under = under_.data();
    double* const work = work_.data();
    map(work, n_, [](V a, V b) { return a * (1 - a) + b * (1 - b); }, above, under);
    const Padded<double> moments = weighted_moments(design_, work_);
    Padded<double> system(size_ + 1, size_ + 1);  // the Hessian, with the gradient beside it
    map(work, n_, [](V a, V b) { return a - b; }, above, under);
    for (int64_t j = 0; j < terms_; ++j) {
      std::copy_n(moments[j], terms_, system[j]);
      system[j][j] += kShrinkage;
      system[j][size_] = mean_product(n_, work, design_[j]) + kShrinkage * at[j];
    }
    for (int64_t k = 0, row = terms_; k < cuts_; ++k, ++row) {
      const auto touching = [cut = double(k)](V code, V own, V next) {
        return code == cut ? own : (code == cut + 1 ? next : V{});
      };
      const auto slope = [&](V code, V a, V b) { return touching(code, -a, b); };
      const auto bend = [&](V code, V a, V b) { return touching(code, a * (1 - a), b * (1 - b)); };
      system[row][size_] = mean(n_, slope, codes_, above, under);
      map(work, n_, bend, codes_, above, under);
      system[row][row] = mean_of(n_, work) + kRidge;
      for (int64_t j = 0; j < terms_; ++j) {
        system[row][j] = system[j][row] = -mean_product(n_, work, design_[j]);
      }
      if (k == 0) continue;
      const double odds = 1 / std::expm1(at[row] - at[row - 1]);
      const double pull = shares_[k] * odds, stiffness = pull * (1 + odds);
      system[row][size_] -= pull;
      system[row - 1][size_] += pull;
      system[row][row] += stiffness;
      system[row - 1][row - 1] += stiffness;
      system[row][row - 1] = system[row - 1][row] = -stiffness;
    }
    sweep(system[0], size_ + 1, system.stride, size_);
    Series step(size_);
    for (int64_t k = 0; k < size_; ++k) step[k] = system[k][size_];
    return step;
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA::rows
