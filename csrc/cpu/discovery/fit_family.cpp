// One variable's best model among candidate parents, by penalised likelihood. Returns its loss
// per row. Defined by reference.fit_family.
//
//   target = mean(parents) + exp(log_scale(parents)) * noise, or an ordered logit in the mean
//
// features  [P, n], centred, in the blocks that `first` describes, smoothest first. `gram` holds
//           their covariances. The leading lines[v] of a block are the straight terms.
// scores    [Q, n], with `score_gram` and `score_first`: bounded functions of each variable.
// prices    Of making each of the `candidates` a parent. Each coefficient costs `penalty` more.
// interacts Whether each candidate may enter the scale, and products.
// classes   0 for a continuous target. Otherwise it holds every code from 0 to classes - 1.
// shares    Where the noise's quantiles are read. A shape that is not Gaussian costs `shape_price`.
// curved    False keeps the mean straight and the scale constant.
// uses      [candidates, 3]: the terms that each has in the mean, in the scale and in products.
// noise     [n]: the residuals, divided by their scale. With classes, those of least squares.
// Method    Terms are chosen by stepwise least squares, in up to three models: straight, curved,
//           and with products and a scale. The one with the least full loss is kept.
#include <array>
#include <deque>
#include <numeric>

#include "cpu/discovery/family_terms.h"
#include "cpu/discovery/noise_losses.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {
using namespace rows;

constexpr double kLogRootTwoPiE = 1.4189385332046727;
// The features of two parents that are multiplied, in the order in which they enter.
constexpr int kFactors[][2] = {{0, 0}, {0, 1}, {1, 0}, {1, 1}, {0, 2},
                               {2, 0}, {1, 2}, {2, 1}, {2, 2}};
constexpr int kScreened = 4;
constexpr std::size_t kMostPairs = 8;
constexpr int kScaleRounds = 4;
constexpr double kMargins[] = {0.02, 0.3};  // beyond the fitted mean's ends, in its deviations
constexpr double kFarthest = 5;  // a residual counts as at most this many times the usual size
enum Use { kMean, kScale, kProduct, kUses };

struct Model {
  Terms mean, scale;
  Series residual, log_scale;  // the second is centred, and empty when it is constant
  Series noise;
  std::vector<int64_t> uses;
  double loss = 0;
};

class Family {
 public:
  Table features, scores;
  In<int64_t> lines, candidates;
  In<double> prices;
  In<bool> interacts;
  In<double> target;
  Series class_shares;
  double penalty;
  In<double> shares;
  double shape_price;
  // The rest follows from those.
  int64_t n = target.size, count = candidates.size;
  Series centred = Series(target.begin(), target.end());
  std::deque<Series> made = {};  // products and the like, which a Design points into
  std::vector<char> in_index = std::vector<char>(count);
  Design powers = {}, bounds[2] = {};

  Model best(bool curved) {
    if (!class_shares.empty()) score_classes();
    centre(centred);
    Model best = additive(false);
    weigh(best);
    if (!curved || !count) return best;
    Model model = additive(true);
    tally(model);
    if (model.uses != best.uses) {
      weigh(model);
      if (model.loss < best.loss) best = model;
    }
    if (enrich(model)) {
      weigh(model);
      if (model.loss < best.loss) best = std::move(model);
    }
    return best;
  }

 private:
  // Least squares sees each class at about its place on the logit's own scale.
  void score_classes() {
    Series places;
    double below = 0;
    for (double share : class_shares) {
      const double middle = below + share / 2;
      places.push_back(std::log(middle / (1 - middle)));
      below += share;
    }
    for (double& value : centred) value = places[int(value)];
  }

  Model additive(bool curved) const {
    Model model;
    for (int64_t c = 0; c < count; ++c) {
      const int64_t v = candidates[c];
      model.mean.add(features, v, curved ? features.width(v) : lines[v], prices[c], c, 1);
    }
    model.mean.select(model.mean.with_target(model.mean.moments(features), centred), penalty);
    set_residual(model);
    return model;
  }

  void set_residual(Model& model) const {
    model.residual.assign(n, 0.);
    add_terms(model.residual, model.mean.design, model.mean.weights);
    for (int64_t i = 0; i < n; ++i) model.residual[i] = centred[i] - model.residual[i];
  }

  // Adds a scale and products to an additive model, if the residuals call for either.
  bool enrich(Model& model) {
    make_index(model);
    Series row_weights(n, 1.);
    if (class_shares.empty()) fit_scale(model);
    const bool has_scale = !model.log_scale.empty();
    if (has_scale) {
      const auto precision = [](V s) { return vector_exp(-2 * s); };
      map(row_weights.data(), n, precision, model.log_scale.data());
    }
    tally(model);
    Terms terms;
    for (int64_t c = 0; c < count; ++c) {
      const int64_t v = candidates[c], size = model.mean.groups[c].size;
      const double price = model.uses[c * kUses + kScale] ? 0 : prices[c];
      terms.add(features, v, std::min(features.width(v), size + 2), price, c, size);
    }
    if (!add_products(terms, model, row_weights) && !has_scale) return false;
    terms.select(terms.moments(centred, row_weights), penalty);
    model.mean = std::move(terms);
    set_residual(model);
    const double shift =
        mean_product(n, model.residual.data(), row_weights.data()) / mean_of(n, row_weights.data());
    for (double& value : model.residual) value -= shift;
    if (class_shares.empty()) fit_scale(model);
    return true;
  }

  // Functions of the fitted mean, through which several parents can act as one.
  void make_index(const Model& model) {
    Series fitted(n), weights = model.mean.weights;
    for (int64_t c = 0; c < count; ++c) {
      const Group& group = model.mean.groups[c];
      in_index[c] = interacts[c] && group.size;
      if (!in_index[c]) std::fill_n(&weights[group.start], group.width, 0.);
    }
    if (!std::count(in_index.begin(), in_index.end(), true)) return;
    add_terms(fitted, model.mean.design, weights);
    const double inverse = 1 / std::sqrt(mean_product(n, fitted.data(), fitted.data()) + kRidge);
    for (double& value : fitted) value *= inverse;
    const auto make = [&](auto f, auto... series) {
      Series& term = made.emplace_back(n);
      map(term.data(), n, f, fitted.data(), series...);
      return term.data();
    };
    const double* const tamed = make([](V x) { return x / vector_sqrt(1 + x * x / 4); });
    powers = {tamed, make([](V, V t) { return t * t; }, tamed),
              make([](V, V t) { return t * t * t; }, tamed)};
    // Noise that multiplies, or that passes through a saturating curve, vanishes at a bound.
    const auto [least, most] = std::minmax_element(fitted.begin(), fitted.end());
    for (const double margin : kMargins) {
      bounds[0].push_back(make([edge = *least - margin](V x) { return logarithm(x - edge); }));
      bounds[1].push_back(make([edge = *most + margin](V x) { return logarithm(edge - x); }));
    }
    for (Series& term : made) centre(term);
  }

  // Fisher scoring on the residuals' sizes, with the terms chosen again in each round.
  void fit_scale(Model& model) const {
    model.scale = {};
    model.log_scale.clear();
    tally(model);
    Terms& terms = model.scale;
    for (int64_t c = 0; c < count; ++c) {
      const int64_t v = candidates[c];
      if (interacts[c]) terms.add(scores, v, scores.width(v), entry(model, c) + penalty, c, 0);
    }
    for (const Design& index : {powers, bounds[0], bounds[1]}) {
      if (!index.empty()) terms.add(index, penalty, {});
    }
    const Padded<double> moments = terms.moments(scores);
    Series working(n), log_scale(n);
    for (int round = 0; round < kScaleRounds; ++round) {
      const auto size = [](V r, V s) { return absolute(r) * vector_exp(-s); };
      map(working.data(), n, size, model.residual.data(), log_scale.data());
      const double inverse = 1 / (mean_of(n, working.data()) + 1e-12);
      const auto work = [=](V x, V s) { return min(x * inverse, splat(kFarthest)) + s; };
      map(working.data(), n, work, working.data(), log_scale.data());
      centre(working);
      terms.select(terms.with_target(moments, working), penalty);
      if (terms.used().empty()) return;
      std::fill(log_scale.begin(), log_scale.end(), 0.);
      add_terms(log_scale, terms.design, terms.weights);
    }
    model.log_scale = std::move(log_scale);
  }

  // Offers `terms` the products that the residuals follow most. Says whether any seems to pay.
  bool add_products(Terms& terms, const Model& model, const Series& row_weights) {
    Series pull(n);
    for (int64_t i = 0; i < n; ++i) pull[i] = model.residual[i] * row_weights[i];
    centre(pull);
    struct Pair {
      double gain;
      int64_t a, b;
    };
    std::vector<Pair> pairs;
    bool pays = false;
    for (int64_t a = 0; a < count; ++a) {
      for (int64_t b = a + 1; interacts[a] && b < count; ++b) {
        if (!interacts[b]) continue;
        double total = -entry(model, a) - entry(model, b), best = 0;
        const auto gains = product_gains(candidates[a], candidates[b], pull);
        for (int k = 0; k < kScreened; ++k) {
          total += gains[k] - penalty / 2;
          best = std::max(best, total);
          pays |= total > penalty * (double(k) / 2 + 1);
        }
        if (best > 0) pairs.push_back({best, a, b});
      }
    }
    std::stable_sort(pairs.begin(), pairs.end(), [](auto& x, auto& y) { return x.gain > y.gain; });
    pairs.resize(pays ? std::min(pairs.size(), kMostPairs) : 0);
    for (const Pair& pair : pairs) {
      Design products;
      for (std::size_t k = 0; k < std::size(kFactors); ++k) {
        const auto [x, y] = factors(pair.a, pair.b, k);
        if (!x) continue;
        Series& product = made.emplace_back(n);
        for (int64_t i = 0; i < n; ++i) product[i] = x[i] * y[i];
        products.push_back(product.data());
      }
      terms.add(products, penalty + entry(model, pair.a) + entry(model, pair.b), {pair.a, pair.b});
    }
    if (!powers.empty()) terms.add(powers, penalty, {});
    return pays;
  }

  // The gains of the leading products in score tests, with variances that long tails do not
  // mislead.
  std::array<double, kScreened> product_gains(int64_t u, int64_t v, const Series& pull) const {
    const int64_t last_u = features.width(u) - 1, last_v = features.width(v) - 1;
    const double* const x[] = {features.row(u, 0), features.row(u, last_u > 0)};
    const double* const y[] = {features.row(v, 0), features.row(v, last_v > 0)};
    V sums[kScreened] = {}, squares[kScreened] = {};
    const auto add = [&](auto read) {
      const V own = read(pull.data());
      MASKEDNCM_UNROLL
      for (int k = 0; k < kScreened; ++k) {
        const V term = own * read(x[kFactors[k][0]]) * read(y[kFactors[k][1]]);
        sums[k] += term;
        squares[k] += term * term;
      }
    };
    int64_t i = 0;
    for (; i + kStep <= n; i += kStep) add([&](const double* series) { return load(series + i); });
    add([&](const double* series) { return load_first(series + i, n - i); });
    std::array<double, kScreened> gains{};
    for (int k = 0; k < kScreened; ++k) {
      if (kFactors[k][0] > last_u || kFactors[k][1] > last_v) continue;
      gains[k] = std::pow(lane_sum(sums[k]), 2) / (2 * double(n) * lane_sum(squares[k]) + 1e-300);
    }
    return gains;
  }

  // Null where a parent has too few features.
  std::pair<const double*, const double*> factors(int64_t a, int64_t b, std::size_t k) const {
    const int64_t u = candidates[a], v = candidates[b], i = kFactors[k][0], j = kFactors[k][1];
    if (i >= features.width(u) || j >= features.width(v)) return {};
    return {features.row(u, i), features.row(v, j)};
  }

  static bool is_parent(const Model& model, int64_t c) {
    return std::accumulate(&model.uses[c * kUses], &model.uses[c * kUses] + kUses, int64_t(0));
  }

  // What it costs to give a candidate one more use.
  double entry(const Model& model, int64_t c) const { return is_parent(model, c) ? 0 : prices[c]; }

  // Fills `uses`, and returns the price of all the terms.
  double tally(Model& model) const {
    model.uses.assign(count * kUses, 0);
    double price = 0;
    for (const Terms* terms : {&model.mean, &model.scale}) {
      for (std::size_t g = 0; g < terms->groups.size(); ++g) {
        const int64_t size = terms->groups[g].size;
        const auto& owners = terms->owners[g];
        const Use use = terms == &model.scale ? kScale : owners.size() == 1 ? kMean : kProduct;
        for (int64_t c : owners) model.uses[c * kUses + use] += size;
        price += penalty * double(size + (size && use != kMean));
        // The index stands on every parent of the additive mean, whether or not it keeps a term.
        for (int64_t c = 0; size && owners.empty() && c < count; ++c) {
          model.uses[c * kUses + use] += size * in_index[c];
        }
      }
    }
    for (int64_t c = 0; c < count; ++c) price += is_parent(model, c) * prices[c];
    return price;
  }

  void weigh(Model& model) const {
    model.loss = tally(model);
    Series& noise = model.noise = model.residual;
    if (!class_shares.empty()) {
      Design design;
      for (int64_t term : model.mean.used()) design.push_back(model.mean.design[term]);
      model.loss += OrderedLogit(target.data, n, class_shares, design).fit();
      return;
    }
    if (!model.log_scale.empty()) {
      const auto divide = [](V r, V s) { return r * vector_exp(-s); };
      map(noise.data(), n, divide, noise.data(), model.log_scale.data());
    }
    centre(noise);
    const double variance = mean_product(n, noise.data(), noise.data()) + kRidge;
    const double gaussian = std::log(variance) / 2 + kLogRootTwoPiE;
    // Without noise, its shape is only that of the rounding.
    const bool has_shape = variance > 10 * kRidge;
    model.loss +=
        has_shape ? std::min(gaussian, spacing_entropy(noise, shares) + shape_price) : gaussian;
  }
};

double fit_family(In<double> features, In<double> gram, In<int64_t> first, In<int64_t> lines,
                  In<double> scores, In<double> score_gram, In<int64_t> score_first,
                  In<int64_t> candidates, In<double> prices, In<bool> interacts, In<double> target,
                  int64_t classes, double penalty, In<double> shares, double shape_price,
                  bool curved, Out<int64_t> uses, Out<double> noise) {
  const int64_t n = target.size, count = candidates.size;
  require(n > 1 && noise.size == n && prices.size == count && interacts.size == count &&
              uses.size == count * kUses,
          "the shapes disagree");
  const Table means{features, gram, first, n}, scales{scores, score_gram, score_first, n};
  means.check(lines.size);
  scales.check(lines.size);
  require_indices(candidates, lines.size, "a candidate is out of range");
  for (int64_t v : candidates) {
    require(lines[v] > 0 && lines[v] <= means.width(v), "a block's lines do not fit in it");
  }
  require(shares.size > 1 && shares[0] == 0 && shares[shares.size - 1] == 1 &&
              std::all_of(shares.begin(), shares.end(), [](double s) { return s >= 0 && s <= 1; }),
          "the shares do not run from 0 to 1");
  require(classes == 0 || (classes > 1 && classes <= n), "the number of classes is out of range");
  Series class_shares(classes);
  for (int64_t i = 0; classes && i < n; ++i) {
    require(target[i] >= 0 && target[i] < double(classes), "a class is out of range");
    class_shares[int64_t(target[i])] += 1 / double(n);
  }
  require(!std::count(class_shares.begin(), class_shares.end(), 0.), "a class has no rows");

  Family family{means,  scales,       lines,   candidates, prices,     interacts,
                target, class_shares, penalty, shares,     shape_price};
  const Model model = family.best(curved);
  std::copy(model.uses.begin(), model.uses.end(), uses.data);
  std::copy(model.noise.begin(), model.noise.end(), noise.data);
  return model.loss;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<fit_family>("fit_family"))

}  // namespace maskedncm::MASKEDNCM_ISA
