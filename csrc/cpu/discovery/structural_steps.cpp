// Full-batch Adam steps of the structural model: loss, gradient and update in one pass.
// Defined by reference.structural_steps.
//
// gram        [P, P], in the blocks that `first` and `outputs` describe; T is the sum of `outputs`.
// allowed     [d, d]: which arcs may have weight. The others are set to zero and stay there.
// sparsity    [d, d]: the price of each arc's strength.
// prices      Of confounding, cycles, bows, opposite arcs and entropy.
// schedule    [steps, 3]: the rate, beta and the causal weight. `done` steps came before.
// state       [3, P + T + 1, T]: the parameters (rows W, L and p), then Adam's two moments.
// history     [steps, 7]: the loss before each step, then its terms.
// Not finite  A step that diverges writes a loss that is not finite. The caller checks.
// Work split  Over the rows of the product with `gram`, when it is large.
#include <vector>

#include "cpu/common/adam.h"
#include "cpu/discovery/matrix_exponential.h"
#include "cpu/discovery/variable_blocks.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr double kNoiseFloor = 0.02, kSmoothing = 1e-6, kTiny = 1e-12;
constexpr AdamSettings kAdam{0.9, 0.99};
enum Term { kLoss, kElbo, kSparsity, kCycle, kBow, kAsymmetry, kEntropy, kTerms };
enum Price { kOfConfounding, kOfCycle, kOfBow, kOfAsymmetry, kOfEntropy, kPrices };

template <class T>
class Trainer {
 public:
  Trainer(In<T> gram, VariableBlocks blocks, std::vector<int64_t> owner, In<bool> allowed,
          In<T> sparsity, In<double> prices)
      : gram_(gram),
        blocks_(blocks),
        owner_(std::move(owner)),
        allowed_(allowed),
        sparsity_(sparsity),
        prices_(prices) {
    for (int64_t v = 0; v < d_; ++v) {
      for (int64_t k = 0; k < blocks.outputs[v]; ++k) feature_.push_back(blocks.first[v] + k);
      for (int64_t t = 0; t < t_; ++t) mask_[v][t] = allowed[v * d_ + owner_[t]];
    }
  }

  void read(const T* state) {
    for (int64_t row = 0; row < state_.rows; ++row) std::copy_n(state + row * t_, t_, state_[row]);
    for (int64_t part = 0; part < 3; ++part) {
      each_weight([&](int64_t v, int64_t f, int64_t t) {
        T* const cell = state_[part * gradient_.rows + f] + t;
        store(cell, load(cell) * load(mask_[v] + t));
      });
    }
  }

  void write(T* state) const {
    for (int64_t row = 0; row < state_.rows; ++row) std::copy_n(state_[row], t_, state + row * t_);
  }

  void step(double rate, T beta, T causal, int64_t number, double* terms) {
    std::fill_n(terms, kTerms, 0.);
    terms[kElbo] = fit(beta);
    measure_edges();
    price_sparsity(terms);
    if (causal != 0) price_structure(causal, terms);
    for (int term = kElbo; term < kTerms; ++term) terms[kLoss] += terms[term];
    add_edge_gradients();
    adam(rate, number);
  }

 private:
  In<T> gram_;
  VariableBlocks blocks_;
  std::vector<int64_t> owner_, feature_;  // of each output
  In<bool> allowed_;
  In<T> sparsity_;
  In<double> prices_;
  const int64_t d_ = blocks_.count, p_ = blocks_.features, t_ = int64_t(owner_.size());
  Padded<T> state_{3 * (p_ + t_ + 1), t_}, gradient_{p_ + t_ + 1, t_}, mask_{d_, t_};
  Padded<T> residual_{p_, t_}, covariance_{p_, t_}, by_output_{d_, t_};
  Padded<T> precision_{t_, t_}, scatter_{t_, t_}, half_{t_, t_}, noise_{1, t_};
  // The strength of each edge, and the slope of the penalties along it.
  Padded<T> arc_{d_, d_}, hidden_{d_, d_}, arc_slope_{d_, d_}, hidden_slope_{d_, d_};
  Padded<T> work_{d_, d_};
  Aligned<T> scratch_{exp_scratch_size<T>(d_)};
  const int64_t width_ = state_.stride;

  T loading(int64_t s, int64_t t) const { return state_[p_ + s][t]; }

  template <class Visit>
  MASKEDNCM_INLINE void each_weight(Visit visit) const {
    for (int64_t v = 0; v < d_; ++v) {
      const int64_t first = blocks_.first[v], last = blocks_.first[v + 1], width = width_;
      for (int64_t t = 0; t < width; t += kLanes<T>) {
        for (int64_t f = first; f < last; ++f) visit(v, f, t);
      }
    }
  }

  template <class Visit>
  MASKEDNCM_INLINE void each_pair(Visit visit) const {
    for (int64_t i = 0; i < d_; ++i) {
      for (int64_t j = 0; j < d_; ++j) visit(i, j);
    }
  }

  void multiply(int64_t m, int64_t k, Strided<T> a, const Padded<T>& b, T* c) const {
    gemm(m, width_, k, a, b[0], width_, c, width_);
  }

  // The negative ELBO, with its gradient left in gradient_.
  double fit(T beta) {
    for (int64_t i = 0; i < residual_.size(); ++i) residual_[0][i] = -state_[0][i];
    for (int64_t t = 0; t < t_; ++t) residual_[feature_[t]][t] += 1;
    parallel_for(p_, 400'000 / (p_ * width_) + 1, [&](int64_t begin, int64_t end, int) {
      multiply(end - begin, p_, row_major(&gram_[begin * p_], p_), residual_, covariance_[begin]);
    });
    multiply(t_, p_, transposed<T>(residual_[0], width_), covariance_, scatter_[0]);

    double log_noise = 0;
    for (int64_t s = 0; s < t_; ++s) {
      noise_[0][s] = std::exp(state_[p_ + t_][s]);
      const T psi = T(kNoiseFloor) + noise_[0][s];
      log_noise += std::log(psi);
      T variance = beta * psi;
      for (int64_t t = 0; t < t_; ++t) {
        precision_[s][t] = loading(s, t) * loading(t, s);
        variance += t == s ? 0 : loading(s, t) * loading(s, t);
      }
      precision_[s][s] = variance;
    }
    double deviance = sweep(precision_[0], t_, width_, t_);
    multiply(t_, t_, scatter_.left(), precision_, half_[0]);
    for (int64_t t = 0; t < t_; ++t) deviance += half_[t][t];

    T* const gradient = gradient_[0];
    product(p_, width_, t_, covariance_.left(), precision_[0], width_,
            [=, width = width_](int64_t f, int64_t t, Vec<T> sum) {
              store(gradient + f * width + t, -beta * sum);
            });
    // The slope along the noise covariance is beta / 2 times precision_ - scatter_.
    multiply(t_, t_, precision_.left(), half_, scatter_[0]);
    for (int64_t s = 0; s < t_; ++s) {
      const T own = beta * (precision_[s][s] - scatter_[s][s]);
      for (int64_t t = 0; t < t_; ++t) {
        const T shared = beta * (precision_[s][t] - scatter_[s][t]);
        gradient_[p_ + s][t] = shared * loading(t, s) + own * loading(s, t);
      }
      gradient_[p_ + s][s] = 0;
      const T noise = noise_[0][s];
      gradient_[p_ + t_][s] = noise / 2 * (beta * own + (1 - beta) / (T(kNoiseFloor) + noise));
    }
    return beta / 2 * deviance + (1 - beta) / 2 * log_noise;
  }

  void measure_edges() {
    for (int64_t v = 0; v < d_; ++v) {
      for (int64_t t = 0; t < width_; t += kLanes<T>) {
        Vec<T> sum{};
        for (int64_t f = blocks_.first[v]; f < blocks_.first[v + 1]; ++f) {
          sum += load(state_[f] + t) * load(state_[f] + t);
        }
        store(by_output_[v] + t, sum);
      }
      std::fill_n(arc_[v], d_, T(kSmoothing));
      for (int64_t t = 0; t < t_; ++t) arc_[v][owner_[t]] += by_output_[v][t];
      for (int64_t j = 0; j < d_; ++j) arc_[v][j] *= T(allowed_[v * d_ + j]);
    }
    for (int64_t i = 0; i < arc_.size(); i += kLanes<T>) {
      store(arc_[0] + i, vector_sqrt(load(arc_[0] + i)));
      store(hidden_[0] + i, Vec<T>{});
    }
    for (int64_t s = 0; s < t_; ++s) {
      T* const row = hidden_[owner_[s]];
      for (int64_t t = 0; t < t_; ++t) row[owner_[t]] += std::abs(loading(s, t) * loading(t, s));
      row[owner_[s]] = 0;
    }
  }

  void price_sparsity(double* terms) {
    const T each_way = T(prices_[kOfConfounding] / 2);
    T sum = 0;
    each_pair([&](int64_t i, int64_t j) {
      sum += sparsity_[i * d_ + j] * arc_[i][j] + each_way * hidden_[i][j];
      arc_slope_[i][j] = sparsity_[i * d_ + j];
      hidden_slope_[i][j] = each_way;
    });
    terms[kSparsity] = sum;
  }

  void price_structure(T causal, double* terms) {
    const T cycle = T(causal * prices_[kOfCycle]), bow = T(causal * prices_[kOfBow]);
    const T asymmetry = T(causal * prices_[kOfAsymmetry]);
    if (cycle != 0) {
      for (int64_t i = 0; i < arc_.size(); ++i) work_[0][i] = arc_[0][i] * arc_[0][i];
      if (!exp_minus_identity(d_, work_[0], work_.stride, work_[0], work_.stride,
                              scratch_.data())) {
        terms[kCycle] = std::numeric_limits<double>::infinity();
      }
      for (int64_t i = 0; i < d_; ++i) terms[kCycle] += cycle * work_[i][i];
    }
    T bows = 0, opposites = 0;
    each_pair([&](int64_t i, int64_t j) {
      bows += arc_[i][j] * hidden_[i][j];
      opposites += arc_[i][j] * arc_[j][i];
      arc_slope_[i][j] +=
          2 * cycle * arc_[i][j] * work_[j][i] + bow * hidden_[i][j] + 2 * asymmetry * arc_[j][i];
      hidden_slope_[i][j] += bow * arc_[i][j];
    });
    terms[kBow] = bow * bows;
    terms[kAsymmetry] = asymmetry * opposites;
    const T entropy = T(causal * prices_[kOfEntropy]);
    terms[kEntropy] =
        price_entropy(arc_, arc_slope_, entropy) + price_entropy(hidden_, hidden_slope_, entropy);
  }

  T price_entropy(const Padded<T>& strength, Padded<T>& slope, T price) {
    T total = T(kTiny), entropy = 0, mean_slope = 0;
    each_pair([&](int64_t i, int64_t j) { total += strength[i][j]; });
    const T inverse = 1 / total;
    each_pair([&](int64_t i, int64_t j) {
      const T share = strength[i][j] * inverse;
      // An edge of no strength passes no gradient on, so its slope does not matter.
      const T surprise = share > 0 ? -std::log(share + T(kTiny)) : 0;
      work_[i][j] = surprise - share / (share + T(kTiny));
      entropy += share * surprise;
      mean_slope += share * work_[i][j];
    });
    each_pair(
        [&](int64_t i, int64_t j) { slope[i][j] += price * inverse * (work_[i][j] - mean_slope); });
    return price * entropy;
  }

  void add_edge_gradients() {
    for (int64_t v = 0; v < d_; ++v) {
      for (int64_t t = 0; t < t_; ++t) {
        by_output_[v][t] = mask_[v][t] != 0 ? arc_slope_[v][owner_[t]] / arc_[v][owner_[t]] : 0;
      }
    }
    each_weight([&](int64_t v, int64_t f, int64_t t) {
      store(gradient_[f] + t, load(gradient_[f] + t) * load(mask_[v] + t) +
                                  load(by_output_[v] + t) * load(state_[f] + t));
    });
    for (int64_t s = 0; s < t_; ++s) {
      for (int64_t t = 0; t < t_; ++t) {
        const int64_t i = owner_[s], j = owner_[t];
        const T shared = i == j ? 0 : loading(s, t) * loading(t, s);
        const T sign = T((shared > 0) - (shared < 0));
        gradient_[p_ + s][t] += sign * loading(t, s) * (hidden_slope_[i][j] + hidden_slope_[j][i]);
      }
    }
  }

  void adam(double rate, int64_t number) {
    const AdamStep<T> step(kAdam, rate, number);
    const int64_t size = gradient_.size();
    const T* const gradient = gradient_[0];
    T *const value = state_[0], *const mean = value + size, *const square = mean + size;
    for (int64_t i = 0; i < size; i += kLanes<T>) {
      adam_update(step, load(gradient + i), value + i, mean + i, square + i);
    }
  }
};

template <class T>
void structural_steps(In<T> gram, In<int64_t> first, In<int64_t> outputs, In<bool> allowed,
                      In<T> sparsity, In<double> prices, In<double> schedule, int64_t done,
                      Out<T> state, Out<double> history) {
  const VariableBlocks blocks(first, outputs, gram.size);
  std::vector<int64_t> owner;
  for (int64_t v = 0; v < blocks.count; ++v) owner.insert(owner.end(), outputs[v], v);
  const int64_t steps = schedule.size / 3, t = int64_t(owner.size());
  require(allowed.size == elements({blocks.count, blocks.count}) && sparsity.size == allowed.size &&
              prices.size == kPrices && schedule.size == 3 * steps &&
              state.size == elements({3, blocks.features + t + 1, t}) &&
              history.size == steps * kTerms,
          "the shapes disagree");
  require(done >= 0 && done < (int64_t(1) << 60), "the count of steps done is out of range");
  Trainer<T> trainer(gram, blocks, std::move(owner), allowed, sparsity, prices);
  trainer.read(state.data);
  for (int64_t step = 0; step < steps; ++step) {
    const double* now = &schedule[3 * step];
    trainer.step(now[0], T(now[1]), T(now[2]), done + step + 1, &history[step * kTerms]);
  }
  trainer.write(state.data);
}

}  // namespace

MASKEDNCM_EXPORT(kernel<structural_steps<float>>("structural_steps"),
                 kernel<structural_steps<double>>("structural_steps"))

}  // namespace maskedncm::MASKEDNCM_ISA
