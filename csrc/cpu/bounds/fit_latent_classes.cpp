// A latent-class model's loss and gradient, with L-BFGS around them. Defined by
// reference.latent_class_loss.
//
//   slot[0] = 0,  slot[1] = 1,  slot[2 + i] = roots[i]^2 / (the sum of its row's squares)
//   slot[to] += slot[a] * slot[b]        for each step (to, a, b), in order
//   v = slot[outputs]
//   loss = sum of  linear * v  +  stiffness * (v - target)^2 / 2  -  weight * log(v)
//
// rows        Offsets into `roots`: each row is one distribution.
// steps       [steps, 3]. A slot is read only after its last write.
// terms       [4, outputs]: linear, stiffness, target and weight.
// iterations  The most L-BFGS steps, which stop at a gain under `tolerance`. With 0, it evaluates.
// roots       In and out. `gradient`, `values` (v) and the returned loss are at the final roots.
// Work split  One thread: a search is many short calls that each depend on the last.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kMemory = 12;
constexpr int kMostHalvings = 40;
constexpr double kLeast = 1e-300;

double dot(const double* a, const double* b, int64_t size) {
  Vec<double> sums{};
  for (int64_t i = 0; i < size; i += kLanes<double>) sums += load(a + i) * load(b + i);
  double sum = 0;
  for (int lane = 0; lane < kLanes<double>; ++lane) sum += sums[lane];
  return sum;
}

// to = from + scale * direction
void move(double* to, const double* from, double scale, const double* direction, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes<double>) {
    store(to + i, load(from + i) + scale * load(direction + i));
  }
}

// A negative slot counts as a huge one. In vectors, as every call checks the whole list.
int64_t greatest_slot(In<int32_t> steps) {
  const auto* slots = reinterpret_cast<const uint32_t*>(steps.data);
  Vec<uint32_t> most{};
  for (int64_t i = 0; i < steps.size; i += kLanes<uint32_t>) {
    const Vec<uint32_t> own = load_first(slots + i, steps.size - i);
    most = own > most ? own : most;
  }
  uint32_t greatest = 0;
  for (int lane = 0; lane < kLanes<uint32_t>; ++lane) greatest = std::max(greatest, +most[lane]);
  return greatest;
}

struct Model {
  In<int64_t> rows;
  In<int32_t> steps;
  In<int64_t> outputs;
  In<double> terms;
  std::vector<double> slots, slopes;

  double evaluate(const double* roots, double* gradient) {
    std::fill(slots.begin(), slots.end(), 0.);
    std::fill(slopes.begin(), slopes.end(), 0.);
    double *slot = slots.data(), *slope = slopes.data();
    slot[1] = 1;
    for (int64_t row = 0; row + 1 < rows.size; ++row) {
      double sum = kLeast;
      for (int64_t i = rows[row]; i < rows[row + 1]; ++i) sum += roots[i] * roots[i];
      const double inverse = 1 / sum;
      for (int64_t i = rows[row]; i < rows[row + 1]; ++i) {
        slot[2 + i] = roots[i] * roots[i] * inverse;
        gradient[i] = 2 * roots[i] * inverse;
      }
    }
    for (const int32_t* step = steps.begin(); step != steps.end(); step += 3) {
      slot[step[0]] += slot[step[1]] * slot[step[2]];
    }

    const int64_t count = outputs.size;
    double loss = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double value = slot[outputs[i]], gap = value - terms[2 * count + i];
      const double linear = terms[i], stiffness = terms[count + i], weight = terms[3 * count + i];
      loss += linear * value + stiffness * gap * gap / 2;
      slope[outputs[i]] += linear + stiffness * gap;
      if (weight != 0) {
        loss -= weight * std::log(value + kLeast);
        slope[outputs[i]] -= weight / (value + kLeast);
      }
    }

    for (const int32_t* step = steps.end(); step != steps.begin();) {
      step -= 3;
      const double upstream = slope[step[0]];
      slope[step[1]] += upstream * slot[step[2]];
      slope[step[2]] += upstream * slot[step[1]];
    }
    for (int64_t row = 0; row + 1 < rows.size; ++row) {
      double mean = 0;
      for (int64_t i = rows[row]; i < rows[row + 1]; ++i) mean += slot[2 + i] * slope[2 + i];
      for (int64_t i = rows[row]; i < rows[row + 1]; ++i) gradient[i] *= slope[2 + i] - mean;
    }
    return loss;
  }
};

// The last few steps and changes of gradient, which stand in for the inverse Hessian.
class Curvature {
 public:
  explicit Curvature(int64_t size) : size_(size), pairs_(2 * kMemory * size) {}

  bool empty() const { return kept_ == 0; }
  void forget() { kept_ = 0; }

  void remember(const double* from, const double* to, const double* old_gradient,
                const double* gradient) {
    kept_ = std::min(kept_, kMemory - 1);
    move(step(next_), to, -1, from, size_);
    move(change(next_), gradient, -1, old_gradient, size_);
    const double bend = dot(step(next_), change(next_), size_);
    const double squares = dot(change(next_), change(next_), size_);
    if (!(bend > 1e-12 * squares)) return;
    inverse_bend_[next_] = 1 / bend;
    scale_ = bend / squares;
    next_ = (next_ + 1) % kMemory;
    ++kept_;
  }

  // The two-loop recursion. The step to take is minus `direction`.
  void apply(const double* gradient, double* direction) {
    std::copy_n(gradient, size_, direction);
    double weights[kMemory];
    for (int age = 1; age <= kept_; ++age) {
      const int k = (next_ + kMemory - age) % kMemory;
      weights[k] = inverse_bend_[k] * dot(step(k), direction, size_);
      move(direction, direction, -weights[k], change(k), size_);
    }
    const double scale = kept_ ? scale_ : 1 / (1 + std::sqrt(dot(gradient, gradient, size_)));
    for (int64_t i = 0; i < size_; ++i) direction[i] *= scale;
    for (int age = kept_; age >= 1; --age) {
      const int k = (next_ + kMemory - age) % kMemory;
      const double back = inverse_bend_[k] * dot(change(k), direction, size_);
      move(direction, direction, weights[k] - back, step(k), size_);
    }
  }

 private:
  double* step(int k) { return pairs_.data() + 2 * k * size_; }
  double* change(int k) { return step(k) + size_; }

  int64_t size_;
  std::vector<double> pairs_;
  double inverse_bend_[kMemory] = {}, scale_ = 1;
  int next_ = 0, kept_ = 0;
};

void descend(Model& model, int64_t iterations, double tolerance, Out<double> roots) {
  const int64_t size = round_up(roots.size, kLanes<double>);
  std::vector<double> point(size), gradient(size), trial(size), trial_gradient(size);
  std::vector<double> direction(size);
  std::copy(roots.begin(), roots.end(), point.begin());
  Curvature curvature(size);
  double loss = model.evaluate(point.data(), gradient.data());
  int slow_steps = 0;
  for (int64_t iteration = 0; iteration < iterations && slow_steps < 5; ++iteration) {
    curvature.apply(gradient.data(), direction.data());
    const double slope = dot(gradient.data(), direction.data(), size);
    double length = 1, reached = loss;
    bool is_lower = false;
    for (int halving = 0; halving < kMostHalvings && slope > 0 && !is_lower; ++halving) {
      move(trial.data(), point.data(), -length, direction.data(), size);
      reached = model.evaluate(trial.data(), trial_gradient.data());
      is_lower = reached <= loss - 1e-4 * length * slope;
      length /= 2;
    }
    if (!is_lower) {
      if (curvature.empty()) break;
      curvature.forget();
      continue;
    }
    curvature.remember(point.data(), trial.data(), gradient.data(), trial_gradient.data());
    slow_steps = loss - reached < tolerance ? slow_steps + 1 : 0;
    loss = reached;
    point.swap(trial);
    gradient.swap(trial_gradient);
  }
  std::copy_n(point.begin(), roots.size, roots.begin());
}

double fit_latent_classes(In<int64_t> rows, In<int32_t> steps, int64_t slots, In<int64_t> outputs,
                          In<double> terms, int64_t iterations, double tolerance, Out<double> roots,
                          Out<double> gradient, Out<double> values) {
  require(steps.size % 3 == 0 && terms.size == elements({4, outputs.size}) &&
              gradient.size == roots.size && values.size == outputs.size &&
              slots >= 2 + roots.size && slots <= 2 + roots.size + steps.size,
          "the shapes disagree");
  require_offsets(rows, roots.size, "the rows do not cover the roots");
  require(greatest_slot(steps) < std::min<int64_t>(slots, INT32_MAX),
          "a step's slot is out of range");
  require_indices(outputs, slots, "an output's slot is out of range");

  Model model{rows, steps, outputs, terms, std::vector<double>(slots), std::vector<double>(slots)};
  if (iterations > 0) descend(model, iterations, tolerance, roots);
  const double loss = model.evaluate(roots.data, gradient.data);
  for (int64_t i = 0; i < outputs.size; ++i) values[i] = model.slots[outputs[i]];
  return loss;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<fit_latent_classes>("fit_latent_classes"))

}  // namespace maskedncm::MASKEDNCM_ISA
