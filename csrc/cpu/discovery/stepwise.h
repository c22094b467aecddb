// Stepwise least squares among groups of terms, each of which enters as a leading part of itself.
// Defined by reference.stepwise.
//
//   cost = log(residual variance) / 2 + penalty * (terms used) + (prices of the groups used)
#pragma once

#include <cmath>

#include "cpu/discovery/row_maths.h"

namespace maskedncm::MASKEDNCM_ISA::rows {

struct Group {
  int64_t start, width;
  double price;
  int64_t size = 0;  // how many of its terms are used
};

class Stepwise {
 public:
  // `moments` holds the terms' covariances, with the target at `target`, after them all.
  Stepwise(Padded<double> moments, int64_t target, double penalty)
      : swept_(std::move(moments)), target_(target), penalty_(penalty) {}

  // Starts from each group's size, and makes the best change to one group until none helps.
  // Returns the coefficient of every term.
  Series select(std::vector<Group>& groups) {
    for (const Group& group : groups) {
      for (int64_t k = 0; k < group.size; ++k) toggle(group.start + k);
    }
    // Rounding in a nearly singular fit could otherwise undo and redo one change for ever.
    for (std::size_t changes = 0; changes < 8 * groups.size(); ++changes) {
      Change best;
      for (Group& group : groups) {
        consider(group, -1, best);
        consider(group, 1, best);
      }
      if (!best.group) break;
      Group& group = *best.group;
      while (group.size < best.size) toggle(group.start + group.size++);
      while (group.size > best.size) toggle(group.start + --group.size);
    }
    Series weights(target_);
    for (const Group& group : groups) {
      std::copy_n(swept_[target_] + group.start, group.size, weights.begin() + group.start);
    }
    return weights;
  }

 private:
  static constexpr double kTie = 1e-9;
  struct Change {
    double cost = 0;
    Group* group = nullptr;
    int64_t size = 0;
  };

  Padded<double> swept_;
  int64_t target_;
  double penalty_;
  Series block_;

  // The symmetric sweep, under which a used term has a negative pivot.
  void toggle(int64_t k) {
    double* const line = swept_[k];
    const double pivot = line[k], inverse = 1 / pivot, scale = std::abs(inverse);
    for (int64_t i = 0; i <= target_; ++i) {
      if (i == k) continue;
      double* const row = swept_[i];
      const double own = line[i], factor = own * inverse;
      for (int64_t j = 0; j <= target_; j += kStep) {
        store(row + j, load(row + j) - factor * load(line + j));
      }
      row[k] = own * scale;
    }
    for (int64_t j = 0; j <= target_; ++j) line[j] *= scale;
    line[k] = -inverse;
  }

  // Offers `best` each larger or each smaller size, by eliminating within a copy of the block.
  void consider(Group& group, int direction, Change& best) {
    const int64_t count = direction > 0 ? group.width - group.size : group.size, n = count + 1;
    const auto term = [&](int64_t k) {
      return k == count ? target_ : group.start + group.size + (direction > 0 ? k : -1 - k);
    };
    block_.resize(n * n);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = i; j < n; ++j) block_[i * n + j] = swept_[term(i)][term(j)];
    }
    for (int64_t k = 0; k < count; ++k) {
      const double inverse = 1 / block_[k * n + k];
      for (int64_t i = k + 1; i < n; ++i) {
        const double factor = block_[k * n + i] * inverse;
        for (int64_t j = i; j < n; ++j) block_[i * n + j] -= factor * block_[k * n + j];
      }
      const int64_t size = group.size + direction * (k + 1);
      const double cost = std::log(block_.back() / swept_[target_][target_]) / 2 +
                          penalty_ * double(size - group.size) +
                          group.price * ((size > 0) - (group.size > 0));
      if (cost < best.cost - kTie) best = {cost, &group, size};
    }
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA::rows
