// The series that a family's mean and scale are regressed on, and their moments.
#pragma once

#include "cpu/discovery/stepwise.h"

namespace maskedncm::MASKEDNCM_ISA::rows {

// Centred series of n rows, in a block for each variable, with their covariances.
struct Table {
  In<double> values, gram;
  In<int64_t> first;
  int64_t n;

  void check(int64_t variables) const {
    require(first.size == variables + 1, "the blocks' shapes disagree");
    require_offsets(first, size(), "the blocks' offsets are not in order");
    require(values.size == elements({size(), n}) && gram.size == elements({size(), size()}),
            "the shapes disagree");
  }
  int64_t size() const { return first[first.size - 1]; }
  int64_t width(int64_t v) const { return first[v + 1] - first[v]; }
  const double* row(int64_t v, int64_t k) const { return &values[(first[v] + k) * n]; }
};

// Groups of series to regress on. Each belongs to no candidate, to one, or to a pair.
struct Terms {
  Design design;
  std::vector<int64_t> known;  // the rows of a Table's Gram matrix, for the leading series
  std::vector<Group> groups;
  std::vector<std::vector<int64_t>> owners;
  Series weights;

  void add(const Table& table, int64_t v, int64_t width, double price, int64_t owner,
           int64_t size) {
    groups.push_back({int64_t(design.size()), width, price, std::min(size, width)});
    owners.push_back({owner});
    for (int64_t k = 0; k < width; ++k) {
      design.push_back(table.row(v, k));
      known.push_back(table.first[v] + k);
    }
  }

  void add(const Design& series, double price, std::vector<int64_t> its_owners) {
    groups.push_back({int64_t(design.size()), int64_t(series.size()), price});
    owners.push_back(std::move(its_owners));
    design.insert(design.end(), series.begin(), series.end());
  }

  // The covariances of the series, which are centred.
  Padded<double> moments(const Table& table) const {
    Padded<double> result(design.size(), design.size());
    for (std::size_t a = 0; a < design.size(); ++a) {
      for (std::size_t b = 0; b <= a; ++b) {
        result[a][b] = result[b][a] = a < known.size()
                                          ? table.gram[known[a] * table.size() + known[b]]
                                          : mean_product(table.n, design[a], design[b]);
      }
      if (a >= known.size()) result[a][a] += kRidge;
    }
    return result;
  }

  // Those, and then a centred target's.
  Padded<double> with_target(const Padded<double>& moments, const Series& target) const {
    const int64_t last = design.size(), n = target.size();
    Padded<double> result(last + 1, last + 1);
    for (int64_t a = 0; a < last; ++a) {
      std::copy_n(moments[a], last, result[a]);
      result[a][last] = result[last][a] = mean_product(n, design[a], target.data());
    }
    result[last][last] = mean_product(n, target.data(), target.data()) + kRidge;
    return result;
  }

  // The same, under weights.
  Padded<double> moments(const Series& target, const Series& row_weights) const {
    const Series ones(target.size(), 1.);
    Design all = design;
    all.insert(all.end(), {target.data(), ones.data()});
    Padded<double> result = weighted_moments(all, row_weights);
    const int64_t last = all.size() - 1;
    const double total = result[last][last];
    for (int64_t a = 0; a < last; ++a) {
      for (int64_t b = 0; b < last; ++b) {
        result[a][b] = (result[a][b] - result[last][a] * result[last][b] / total) / total;
      }
      result[a][a] += kRidge;
    }
    return result;
  }

  void select(Padded<double> moments, double penalty) {
    weights = Stepwise(std::move(moments), design.size(), penalty).select(groups);
  }

  std::vector<int64_t> used() const {
    std::vector<int64_t> terms;
    for (const Group& group : groups) {
      for (int64_t k = 0; k < group.size; ++k) terms.push_back(group.start + k);
    }
    return terms;
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA::rows
