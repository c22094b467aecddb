// The Gaussian likelihood of a fixed mixed graph, by iterative conditional fitting: each equation
// in turn is refitted with the others held. Defined by reference.fit_mixed_graph.
//
//   loss = (tr(noise^-1 scatter) + log det noise) / 2
//   scatter = residuals gram residuals' + diag(the sum over each row of ridge residuals^2)
//
// gram       [P, P], positive definite.
// targets    [T]: the feature that each equation explains.
// ridge      [T, P]: positive for the features that explain it, and zero for the rest.
// linked     [T, T], symmetric: which entries of `noise` off the diagonal are free.
// residuals  [T, P]: each residual in terms of the features. Read as the start, and written.
// noise      [T, T]: their covariance. Read as the start, and written. The start is positive
//            definite, and zero where not `linked`.
// Stopping   After `sweeps` passes, or once a pass gains less than `tolerance`.
#include <vector>

#include "cpu/common/gemm.h"
#include "cpu/discovery/variable_blocks.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

// Keeps a spouse's regressor apart from features that it may equal.
constexpr double kSpouseRidge = 1e-4;
using Indices = std::vector<int64_t>;

template <class T>
Indices where(const T* flags, int64_t count, int64_t except) {
  Indices found;
  for (int64_t i = 0; i < count; ++i) {
    if (flags[i] > T{} && i != except) found.push_back(i);
  }
  return found;
}

// What stays fixed in one equation: its features, swept out of the Gram matrix with its target.
struct Equation {
  Indices features, spouses;
  Padded<double> swept;
};

class Fit {
 public:
  Fit(In<double> gram, int64_t p, In<int64_t> targets, In<double> ridge, In<bool> linked,
      Out<double> residuals, Out<double> noise)
      : gram_(gram), targets_(targets), ridge_(ridge), residuals_(residuals), noise_(noise), p_(p) {
    for (int64_t j = 0; j < t_; ++j) {
      Indices features = where(&ridge[j * p], p, targets[j]);
      const int64_t k = int64_t(features.size());
      Padded<double> swept(k + 1, k + 1);
      features.push_back(targets[j]);
      for (int64_t a = 0; a <= k; ++a) {
        for (int64_t b = 0; b <= k; ++b) swept[a][b] = gram[features[a] * p + features[b]];
        if (a < k) swept[a][a] += ridge[j * p + features[a]];
      }
      sweep(swept[0], k + 1, swept.stride, k);
      features.pop_back();
      equations_.push_back({std::move(features), where(&linked[j * t_], t_, j), std::move(swept)});
    }
    for (int64_t j = 0; j < t_; ++j) update_moments(j);
  }

  // Also renews the precision matrix, so that rounding in its updates does not build up.
  double loss() {
    for (int64_t j = 0; j < t_; ++j) std::copy_n(&noise_[j * t_], t_, precision_[j]);
    double deviance = sweep(precision_[0], t_, precision_.stride, t_);
    for (int64_t j = 0; j < t_; ++j) {
      deviance += dot(precision_[j], scatter_[j], t_);
      for (int64_t f : equations_[j].features) {
        const double weight = residuals_[j * p_ + f];
        deviance += precision_[j][j] * ridge_[j * p_ + f] * weight * weight;
      }
    }
    return deviance / 2;
  }

  void refit(int64_t j) {
    const auto& [features, spouses, swept] = equations_[j];
    const int64_t k = int64_t(features.size()), s = int64_t(spouses.size());
    // The precision of the other residuals, with zeros in row and column j.
    std::copy_n(precision_[j], t_, line_.data());
    add_outer(-1 / line_[j]);

    // Each spouse adds a regressor: its row of that precision, applied to the residuals.
    Padded<double> rows(s, t_), moments(t_, k + 1), spread(s, t_), cross(s, k + 1),
        solved(s, k + 1);
    for (int64_t a = 0; a < s; ++a) std::copy_n(precision_[spouses[a]], t_, rows[a]);
    for (int64_t i = 0; i < t_ && s > 0; ++i) {
      for (int64_t f = 0; f < k; ++f) moments[i][f] = moments_[i][features[f]];
      moments[i][k] = moments_[i][targets_[j]];
    }
    multiply(rows, t_, moments, cross);
    multiply(rows, t_, scatter_, spread);
    multiply(cross, k, swept, solved);
    Padded<double> normal(s + 1, s + 1);
    for (int64_t a = 0; a < s; ++a) {
      for (int64_t b = 0; b < s; ++b) {
        normal[a][b] = dot(spread[a], rows[b], t_) - dot(solved[a], cross[b], k);
      }
      normal[a][a] += kSpouseRidge * dot(spread[a], rows[a], t_);
      normal[a][s] = normal[s][a] = cross[a][k] - solved[a][k];
    }
    normal[s][s] = swept[k][k];
    sweep(normal[0], s + 1, normal.stride, s);

    double* const residual = &residuals_[j * p_];
    std::fill_n(residual, p_, 0.);
    residual[targets_[j]] = 1;
    for (int64_t f = 0; f < k; ++f) {
      double weight = swept[f][k];
      for (int64_t a = 0; a < s; ++a) weight -= normal[a][s] * solved[a][f];
      residual[features[f]] = -weight;
    }
    update_moments(j);

    std::fill_n(line_.data(), t_, 0.);
    for (int64_t a = 0; a < s; ++a) {
      noise_[j * t_ + spouses[a]] = noise_[spouses[a] * t_ + j] = normal[a][s];
      add_scaled(normal[a][s], rows[a], line_.data(), t_);
    }
    line_[j] = 0;
    noise_[j * t_ + j] = normal[s][s] + dot(line_.data(), &noise_[j * t_], t_);
    line_[j] = -1;
    add_outer(1 / normal[s][s]);
  }

 private:
  In<double> gram_;
  In<int64_t> targets_;
  In<double> ridge_;
  Out<double> residuals_, noise_;
  const int64_t p_, t_ = targets_.size;
  std::vector<Equation> equations_;
  // The residuals' covariance with each feature, and with each other.
  Padded<double> moments_{t_, p_}, scatter_{t_, t_}, precision_{t_, t_};
  std::vector<double> line_ = std::vector<double>(t_);

  static double dot(const double* a, const double* b, int64_t n) {
    Vec<double> sums{};
    int64_t i = 0;
    for (; i + kLanes<double> <= n; i += kLanes<double>) sums += load(a + i) * load(b + i);
    double sum = lane_sum(sums);
    for (; i < n; ++i) sum += a[i] * b[i];
    return sum;
  }

  static void add_scaled(double factor, const double* from, double* to, int64_t n) {
    int64_t i = 0;
    for (; i + kLanes<double> <= n; i += kLanes<double>) {
      store(to + i, load(to + i) + factor * load(from + i));
    }
    for (; i < n; ++i) to[i] += factor * from[i];
  }

  static void multiply(const Padded<double>& a, int64_t k, const Padded<double>& b,
                       Padded<double>& c) {
    gemm(a.rows, c.stride, k, a.left(), b[0], b.stride, c[0], c.stride);
  }

  void add_outer(double factor) {
    for (int64_t i = 0; i < t_; ++i) add_scaled(factor * line_[i], line_.data(), precision_[i], t_);
  }

  void update_moments(int64_t j) {
    std::fill_n(moments_[j], p_, 0.);
    for (int64_t f = 0; f < p_; ++f) {
      if (const double weight = residuals_[j * p_ + f]; weight != 0) {
        add_scaled(weight, &gram_[f * p_], moments_[j], p_);
      }
    }
    for (int64_t i = 0; i < t_; ++i) {
      scatter_[i][j] = scatter_[j][i] = dot(moments_[j], &residuals_[i * p_], p_);
    }
  }
};

double fit_mixed_graph(In<double> gram, In<int64_t> targets, In<double> ridge, In<bool> linked,
                       int64_t sweeps, double tolerance, Out<double> residuals, Out<double> noise) {
  const int64_t t = targets.size, p = t ? ridge.size / t : 0;
  require(t > 0 && p > 0 && gram.size == elements({p, p}) && ridge.size == t * p &&
              linked.size == elements({t, t}) && residuals.size == ridge.size &&
              noise.size == linked.size,
          "the shapes disagree");
  require_indices(targets, p, "a target is not one of the features");
  Fit fit(gram, p, targets, ridge, linked, residuals, noise);
  double loss = fit.loss();
  for (int64_t pass = 0; pass < sweeps; ++pass) {
    for (int64_t j = 0; j < t; ++j) fit.refit(j);
    const double before = std::exchange(loss, fit.loss());
    if (pass > 0 && !(before - loss >= tolerance)) break;
  }
  return loss;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<fit_mixed_graph>("fit_mixed_graph"))

}  // namespace maskedncm::MASKEDNCM_ISA
