// Stepwise choice of each variable's parents, and the search over causal orders that rests on it.
// Defined by reference.order_search.
//
//   score(variable) = log det(residual covariance) / 2 + penalty * (number of coefficients)
//
// gram             [P, P], positive definite, in the blocks that `first` and `outputs` describe.
// levels           [d, d], as [child, parent]: 0 absent, 1 linear, 2 with its curved terms.
// lowest, highest  [d, d] bounds on `levels`. A parent whose lowest level is above 0 stays earlier
//                  in the order.
// Ties             A change must gain 1e-9, and the first of equal changes wins, so rounding does
//                  not choose between equivalent graphs.
// Work split       None. A call places one variable, which leaves room for Ctrl-C.
#include <optional>
#include <vector>

#include "cpu/common/gemm.h"
#include "cpu/discovery/variable_blocks.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr double kTie = 1e-9;
constexpr int kVector = kLanes<double>;
using Levels = std::vector<std::int8_t>;
using Indices = std::vector<int64_t>;

struct Problem {
  In<double> gram;
  VariableBlocks blocks;
  double penalty;
  double least_share = -std::expm1(-2 * penalty);  // of a residual, that pays for one feature

  // How many of a variable's features a level uses.
  int64_t span(int64_t v, int level) const {
    return level == 0 ? 0 : level == 1 ? blocks.outputs[v] : blocks.width(v);
  }
  double at(int64_t a, int64_t b) const { return gram[a * blocks.features + b]; }
};

struct Change {
  double score;
  int64_t parent = -1;
  int level = 0;

  void consider(double other, int64_t its_parent, int its_level) {
    if (other < score - kTie) *this = {other, its_parent, its_level};
  }
};

// One variable's least-squares fit, from which the score after any one change follows cheaply.
class Regression {
 public:
  Regression(const Problem& problem, int64_t child, const Levels& levels)
      : problem_(problem), outputs_(problem.blocks.outputs[child]) {
    features_.reserve(32);
    for (int64_t v = 0; v < problem.blocks.count; ++v) {
      if (levels[v]) append(v, problem.span(v, levels[v]));
    }
    used_ = int64_t(features_.size());
    append(child, outputs_);
    const int64_t n = used_ + outputs_;
    stride_ = round_up(n, kVector);
    swept_.resize(n * stride_);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) swept(i, j) = problem.at(features_[i], features_[j]);
    }
    sweep<false>(swept_.data(), n, stride_, used_);
    start_block(0, 1);
    score_ = score_after(0, 1, used_);
  }

  double score() const { return score_; }

  // Where every variable is one feature, the shares of the residual that each would explain,
  // all from one product. Most are too small to be worth scoring.
  const std::vector<double>& explained_shares() {
    const int64_t d = problem_.blocks.features, width = round_up(d, kVector), n = used_ + 1;
    cross_.assign(n * width, 0.);
    solved_.resize(n * width);
    for (int64_t i = 0; i < n; ++i)
      std::copy_n(&problem_.gram[features_[i] * d], d, &cross_[i * width]);
    gemm(n, width, used_, row_major<double>(swept_.data(), stride_), cross_.data(), width,
         solved_.data(), width);
    shares_.resize(width);
    for (int64_t v = 0; v < d; ++v) shares_[v] = problem_.at(v, v);
    for (int64_t v = 0; v < width; v += kVector) {
      Vec<double> variance = load(&shares_[v]);
      for (int64_t i = 0; i < used_; ++i)
        variance -= load(&cross_[i * width + v]) * load(&solved_[i * width + v]);
      const Vec<double> shared =
          load(&cross_[used_ * width + v]) + load(&solved_[used_ * width + v]);
      store(&shares_[v], shared * shared / (variance * swept(used_, used_)));
    }
    return shares_;
  }

  // Offers `best` each level of this parent from `lowest` to `highest`, but the one it has `now`.
  void try_levels(int64_t parent, int now, int lowest, int highest, Change& best) {
    const int64_t held = problem_.span(parent, now);
    for (int level = lowest; level <= highest; ++level) {
      const int64_t wanted = problem_.span(parent, level);
      if (level == now || (level == 2 && wanted == problem_.span(parent, 1))) continue;
      const double score = wanted < held
                               ? without(start_of(parent) + wanted, held - wanted)
                               : with(problem_.blocks.first[parent] + held, wanted - held);
      best.consider(score, parent, level);
    }
  }

 private:
  const Problem& problem_;
  int64_t outputs_, used_, stride_, block_stride_;
  Indices features_;
  std::vector<double> swept_, block_, cross_, solved_, shares_;
  double score_;

  double& swept(int64_t i, int64_t j) { return swept_[i * stride_ + j]; }
  double& block(int64_t i, int64_t j) { return block_[i * block_stride_ + j]; }

  int64_t start_of(int64_t parent) const {
    const auto first = features_.begin();
    return std::find(first, first + used_, problem_.blocks.first[parent]) - first;
  }

  void append(int64_t v, int64_t count) {
    for (int64_t k = 0; k < count; ++k) features_.push_back(problem_.blocks.first[v] + k);
  }

  // A small matrix over `count` features and the outputs, of which the upper triangle is used.
  void start_block(int64_t count, double sign) {
    block_stride_ = round_up(count + outputs_, kVector);
    block_.assign((count + outputs_) * block_stride_, 0.);
    for (int64_t i = 0; i < outputs_; ++i) {
      for (int64_t j = i; j < outputs_; ++j) {
        block(count + i, count + j) = sign * swept(used_ + i, used_ + j);
      }
    }
  }

  // Eliminating the features leaves `sign` times the new residual covariance.
  double score_after(int64_t count, double sign, int64_t used) {
    const int64_t n = count + outputs_;
    double log_determinant = 0;
    for (int64_t k = 0; k < n; ++k) {
      if (k >= count) log_determinant += std::log(sign * block(k, k));
      const double inverse = 1 / block(k, k);
      for (int64_t i = k + 1; i < n; ++i) {
        const double factor = block(k, i) * inverse;
        for (int64_t j = i / kVector * kVector; j < n; j += kVector) {
          store(&block(i, j), load(&block(i, j)) - factor * load(&block(k, j)));
        }
      }
    }
    return log_determinant / 2 + problem_.penalty * double(used * outputs_);
  }

  double without(int64_t first, int64_t count) {
    start_block(count, -1);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(&swept(first + i, first), count, &block(i, 0));
      std::copy_n(&swept(first + i, used_), outputs_, &block(i, count));
    }
    return score_after(count, -1, used_ - count);
  }

  double with(int64_t feature, int64_t count) {
    const int64_t width = round_up(count, kVector), n = used_ + outputs_;
    cross_.assign(n * width, 0.);
    solved_.resize((n + count) * width);
    for (int64_t i = 0; i < used_; ++i) {
      for (int64_t j = 0; j < count; ++j) {
        cross_[i * width + j] = problem_.at(features_[i], feature + j);
      }
    }
    double* const explained = &solved_[n * width];
    gemm(n, width, used_, row_major<double>(swept_.data(), stride_), cross_.data(), width,
         solved_.data(), width);
    gemm(count, width, used_, transposed<double>(cross_.data(), width), solved_.data(), width,
         explained, width);
    start_block(count, 1);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = i; j < count; ++j) {
        block(i, j) = problem_.at(feature + i, feature + j) - explained[i * width + j];
      }
      for (int64_t j = used_; j < n; ++j) {
        block(i, count + j - used_) =
            problem_.at(feature + i, features_[j]) + solved_[j * width + i];
      }
    }
    return score_after(count, 1, used_ + count);
  }
};

// A variable's parents, as its possible parents come and go.
class Family {
 public:
  Levels levels;
  double score;

  Family(const Problem& problem, int64_t child, const std::int8_t* its_levels,
         const std::int8_t* lowest, const std::int8_t* highest, double its_score)
      : levels(its_levels, its_levels + problem.blocks.count),
        score(its_score),
        problem_(problem),
        child_(child),
        lowest_(lowest),
        highest_(highest),
        open_(levels.size()) {}

  void open(const int64_t* first, const int64_t* last) {
    for (; first != last; ++first) open_[*first] = true;
  }

  // Makes the best single change until none helps.
  void settle() {
    for (double promised = std::numeric_limits<double>::infinity();;) {
      // Rounding in a nearly singular fit could otherwise undo and redo one change for ever.
      if (!((score = fit().score()) < promised)) return;
      Change best{promised = score};
      const bool is_straight = problem_.blocks.features == problem_.blocks.count;
      const double* shares = is_straight ? fit().explained_shares().data() : nullptr;
      for (int64_t v = 0; v < int64_t(levels.size()); ++v) {
        if (!open_[v] || (shares && !levels[v] && shares[v] < problem_.least_share)) continue;
        fit().try_levels(v, levels[v], lowest_[v], highest_[v], best);
      }
      if (best.parent < 0) return;
      set(best.parent, best.level);
    }
  }

  void offer(int64_t parent) {
    open_[parent] = true;
    Change best{score};
    fit().try_levels(parent, levels[parent], lowest_[parent], highest_[parent], best);
    if (best.parent < 0) return;
    set(parent, best.level);
    settle();
  }

  void withdraw(int64_t parent) {
    open_[parent] = false;
    if (levels[parent] == 0) return;
    set(parent, 0);
    settle();
  }

 private:
  const Problem& problem_;
  int64_t child_;
  const std::int8_t *lowest_, *highest_;
  std::vector<char> open_;
  std::optional<Regression> fit_;

  Regression& fit() { return fit_ ? *fit_ : fit_.emplace(problem_, child_, levels); }
  void set(int64_t parent, int level) {
    levels[parent] = std::int8_t(level);
    fit_.reset();
  }
};

void require_levels(int64_t size, In<std::int8_t> lowest, In<std::int8_t> highest,
                    Out<std::int8_t> levels) {
  require(lowest.size == size && highest.size == size && levels.size == size,
          "the shapes disagree");
  require_indices(lowest, 3, "a level is not 0, 1 or 2");
  require_indices(highest, 3, "a level is not 0, 1 or 2");
  require_indices(levels, 3, "a level is not 0, 1 or 2");
}

// Improves one row of `levels`, within one row of each bound, and returns its score.
double select_parents(In<double> gram, In<int64_t> first, In<int64_t> outputs, double penalty,
                      int64_t child, In<std::int8_t> lowest, In<std::int8_t> highest,
                      Out<std::int8_t> levels) {
  const Problem problem{gram, {first, outputs, gram.size}, penalty};
  require(child >= 0 && child < problem.blocks.count, "the variable is out of range");
  require_levels(problem.blocks.count, lowest, highest, levels);
  Family family(problem, child, levels.data, lowest.data, highest.data, 0);
  for (int64_t v = 0; v < levels.size; ++v) {
    if (v != child) family.open(&v, &v + 1);
  }
  family.settle();
  std::copy(family.levels.begin(), family.levels.end(), levels.data);
  return family.score;
}

// Moves `variable` to its best place, updating `order`, `levels` and `scores`. Returns the gain.
double place_variable(In<double> gram, In<int64_t> first, In<int64_t> outputs, double penalty,
                      int64_t variable, In<std::int8_t> lowest, In<std::int8_t> highest,
                      Out<int64_t> order, Out<std::int8_t> levels, Out<double> scores) {
  const Problem problem{gram, {first, outputs, gram.size}, penalty};
  const int64_t d = problem.blocks.count;
  require_levels(d * d, lowest, highest, levels);
  require(order.size == d && scores.size == d, "the shapes disagree");
  require_indices(order, d, "the order names a variable that is out of range");
  const int64_t home = std::find(order.begin(), order.end(), variable) - order.begin();
  require(home < d, "the variable is not in the order");

  const auto family_at = [&](int64_t place) {
    const int64_t v = order[place];
    Family family(problem, v, &levels[v * d], &lowest[v * d], &highest[v * d], scores[v]);
    family.open(order.data, order.data + place);
    return family;
  };
  // By place: the family of the variable there once it is passed, and the mover's on arriving.
  std::vector<std::pair<Levels, double>> passed(d), arrived(d);
  Change best{0, home};
  for (const int64_t direction : {-1, 1}) {
    Family mover = family_at(home);
    double others = 0;
    for (int64_t place = home + direction; place >= 0 && place < d; place += direction) {
      const int64_t other = order[place];
      if (lowest[direction < 0 ? variable * d + other : other * d + variable] > 0) break;
      Family family = family_at(place);
      (direction < 0 ? mover : family).withdraw(direction < 0 ? other : variable);
      (direction < 0 ? family : mover).offer(direction < 0 ? variable : other);
      others += family.score - scores[other];
      passed[place] = {family.levels, family.score};
      arrived[place] = {mover.levels, mover.score};
      best.consider(others + mover.score - scores[variable], place, 0);
    }
  }

  const auto keep = [&](int64_t place, int64_t v, const std::pair<Levels, double>& family) {
    order[place] = v;
    std::copy(family.first.begin(), family.first.end(), &levels[v * d]);
    scores[v] = family.second;
  };
  const int64_t target = best.parent, direction = target < home ? -1 : 1;
  for (int64_t place = home; place != target; place += direction) {
    keep(place, order[place + direction], passed[place + direction]);
  }
  if (target != home) keep(target, variable, arrived[target]);
  return -best.score;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<select_parents>("select_parents"), kernel<place_variable>("place_variable"))

}  // namespace maskedncm::MASKEDNCM_ISA
