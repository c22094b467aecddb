// Whole AdamW steps that fit each variable's MLP to count tables. Defined by
// reference.feedforward_steps.
//
//   loss = sum over families, and over their rows, of weight * KL(shares | MLP(parent values))
//
// states, inputs [n]. Each variable's states, and the inputs that it may read. Two states have one
//                logit, which is half their log-odds.
// family_offsets [n + 1], into the families. row_offsets is [families + 1], into the rows.
// reads          [rows, P]. For each parent, 1 + the input that it sets, negated where it sets -1.
//                A spare place holds 0.
// shares         Each row's share of every state, row after row. entropies is [rows].
// cumulative     [rows]. The running total of the weights within each family, which ends at 1. A
//                family with more than `batch` rows draws one from each slice of equal weight.
// state          [3, parameters]: the values and Adam's two moments. packed_mlp.h has the layout.
// losses         [n, steps], before each step.
// Work split     Variables share no weights, so one thread takes all of a variable's steps, and
//                its layers stay in cache.
// Repeatable     The same inputs give the same bits on any number of threads.
#include <cmath>
#include <vector>

#include "cpu/common/adam.h"
#include "cpu/common/gemm.h"
#include "cpu/common/random.h"
#include "cpu/valuation/packed_mlp.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Floats = Vec<float>;
constexpr int64_t kTileRows = 96, kWidth = kLanes<float>;
constexpr float kNever = -std::numeric_limits<float>::infinity();

struct Tables {
  In<int64_t> states, inputs, family_offsets, row_offsets;
  In<std::int32_t> reads;
  In<float> shares;
  In<double> entropies, cumulative;
  int64_t most_parents, units, layers, batch, seed;

  int64_t first_row(int64_t variable) const { return row_offsets[family_offsets[variable]]; }
  int64_t parameters(int64_t variable) const {
    return mlp_size(inputs[variable], states[variable], units, layers);
  }
};

void add_scaled(int64_t size, float factor, const float* from, float* to) {
  for (int64_t i = 0; i < size; i += kWidth) store(to + i, load(to + i) + factor * load(from + i));
}

// One variable's MLP, with the scratch memory for a tile of rows.
class Fit {
 public:
  Fit(const Tables& tables, int64_t variable, const float* shares, float* values)
      : tables_(tables),
        variable_(variable),
        states_(tables.states[variable]),
        units_(tables.units),
        head_(round_up(states_, 16)),
        widest_(std::max(units_, head_)),
        size_(tables.parameters(variable)),
        shares_(shares),
        values_(values),
        gradient_(size_),
        turned_(size_ - start(1), false),
        hidden_(elements({tables.layers, kTileRows, units_}), false),
        slopes_(2 * kTileRows * widest_, false),
        target_(head_) {}

  // Returns the loss before the step.
  double step(int64_t number, const AdamStep<float>& adam, float* means, float* squares) {
    for (int64_t layer = 1; layer <= tables_.layers; ++layer) {
      transpose(units_, outputs(layer), values_ + start(layer), outputs(layer), turned(layer),
                units_);
    }
    loss_ = 0;
    const In<int64_t> families = tables_.family_offsets;
    for (int64_t f = families[variable_]; f < families[variable_ + 1]; ++f) add_family(f, number);
    finish_tile();
    for (int64_t i = 0; i < size_; i += kWidth) {
      adam_update(adam, load(&gradient_[i]), values_ + i, means + i, squares + i);
      store(&gradient_[i], Floats{});
    }
    return loss_;
  }

 private:
  int64_t outputs(int64_t layer) const { return layer == tables_.layers ? head_ : units_; }
  int64_t start(int64_t layer) const {
    return layer_start(tables_.inputs[variable_], units_, layer);
  }
  float* turned(int64_t layer) const { return &turned_[start(layer) - start(1)]; }
  float* hidden(int64_t layer) const { return &hidden_[layer * kTileRows * units_]; }

  void add_family(int64_t family, int64_t number) {
    const int64_t first = tables_.row_offsets[family], batch = tables_.batch;
    const int64_t rows = tables_.row_offsets[family + 1] - first;
    const double* cumulative = &tables_.cumulative[first];
    if (rows <= batch) {
      for (int64_t row = 0; row < rows; ++row) {
        add_row(first + row, float(cumulative[row] - (row ? cumulative[row - 1] : 0)));
      }
      return;
    }
    const RandomStream random(tables_.seed, number);
    for (int64_t slice = 0; slice < batch; ++slice) {
      const double spot = (double(slice) + random.uniform(family * batch + slice)) / batch;
      // A search without branches, since none of them could be predicted.
      int64_t row = 0;
      for (int64_t left = rows; left > 1; left -= left / 2) {
        row += (cumulative[row + left / 2 - 1] < spot) * (left / 2);
      }
      add_row(first + row, 1.0f / batch);
    }
  }

  void add_row(int64_t row, float weight) {
    if (count_ && rows_[count_ - 1] == row) {
      weights_[count_ - 1] += weight;
      return;
    }
    if (count_ == kTileRows) finish_tile();
    rows_[count_] = row;
    weights_[count_++] = weight;
  }

  // Calls visit(where an input's weights start, its value) for the bias and each parent.
  template <class Visit>
  void each_input(int64_t row, const Visit& visit) const {
    visit(tables_.inputs[variable_] * units_, 1.0f);
    const std::int32_t* reads = tables_.reads.data + row * tables_.most_parents;
    for (int64_t p = 0; p < tables_.most_parents && reads[p]; ++p) {
      visit((std::abs(reads[p]) - 1) * units_, std::copysign(1.0f, float(reads[p])));
    }
  }

  void forward(float* logits) const {
    for (int64_t r = 0; r < count_; ++r) {
      for (int64_t u = 0; u < units_; u += kWidth) {
        Floats sum{};
        each_input(rows_[r], [&](int64_t at, float x) { sum += x * load(values_ + at + u); });
        store(hidden(0) + r * units_ + u, max(Floats{}, sum));
      }
    }
    for (int64_t layer = 1; layer <= tables_.layers; ++layer) {
      const bool is_last = layer == tables_.layers;
      const int64_t width = outputs(layer);
      const float *weights = values_ + start(layer), *bias = weights + units_ * width;
      const Floats floor = splat(is_last ? kNever : 0);
      float* out = is_last ? logits : hidden(layer);
      product(count_, width, units_, row_major(hidden(layer - 1), units_), weights, width,
              [=](int64_t r, int64_t u, Floats sum) {
                store(out + r * width + u, max(floor, sum + load(bias + u)));
              });
    }
  }

  // Turns a row's logits into their gradient, and returns its cross-entropy.
  double two_states(float* logits, const float* shares, float weight) const {
    const double log_odds = 2 * logits[0], odds = std::exp(-std::abs(log_odds));
    logits[0] = float(2 * weight * ((log_odds > 0 ? 1 : odds) / (1 + odds) - shares[1]));
    return std::log1p(odds) + std::abs(log_odds) * shares[log_odds > 0 ? 0 : 1];
  }

  double many_states(float* logits, const float* shares, float weight) const {
    std::copy_n(shares, states_, target_.data());
    const auto is_state = [&](int64_t s) {
      return RandomStream::counting(s) < std::uint32_t(states_);
    };
    Floats tops = splat(kNever), totals{}, scores{};
    for (int64_t s = 0; s < states_; s += kWidth) {
      tops = is_state(s) ? max(tops, load(logits + s)) : tops;
    }
    const float top = lane_max(tops);
    for (int64_t s = 0; s < states_; s += kWidth) {
      const Floats shifted = load(logits + s) - top;
      scores += load(&target_[s]) * shifted;
      store(logits + s, is_state(s) ? vector_exp(shifted) : Floats{});
      totals += load(logits + s);
    }
    const float total = lane_sum(totals);
    for (int64_t s = 0; s < states_; s += kWidth) {
      store(logits + s, weight / total * load(logits + s) - weight * load(&target_[s]));
    }
    return double(std::log(total)) - lane_sum(scores);
  }

  void backward(float* slope, float* spare) const {
    const int64_t units = units_;
    for (int64_t layer = tables_.layers; layer > 0; --layer) {
      const int64_t width = outputs(layer);
      const float* input = hidden(layer - 1);
      float* gradient = &gradient_[start(layer)];
      gemm(units, width, count_, transposed(input, units), slope, width, gradient, width, true);
      for (int64_t r = 0; r < count_; ++r) {
        add_scaled(width, 1, slope + r * width, gradient + units * width);
      }
      const int64_t used = layer == tables_.layers ? logit_count() : width;
      product(count_, units, used, row_major(slope, width), turned(layer), units,
              [=](int64_t r, int64_t u, Floats sum) {
                store(spare + r * units + u, load(input + r * units + u) <= 0 ? Floats{} : sum);
              });
      std::swap(slope, spare);
    }
    for (int64_t r = 0; r < count_; ++r) {
      each_input(rows_[r], [&](int64_t at, float x) {
        add_scaled(units, x, slope + r * units, &gradient_[at]);
      });
    }
  }

  int64_t logit_count() const { return states_ == 2 ? 1 : states_; }

  void finish_tile() {
    forward(slopes_.data());
    for (int64_t r = 0; r < count_; ++r) {
      float* logits = &slopes_[r * head_];
      const float* shares = shares_ + (rows_[r] - tables_.first_row(variable_)) * states_;
      const double cross_entropy = states_ == 2 ? two_states(logits, shares, weights_[r])
                                                : many_states(logits, shares, weights_[r]);
      loss_ += weights_[r] * (cross_entropy - tables_.entropies[rows_[r]]);
    }
    backward(slopes_.data(), &slopes_[kTileRows * widest_]);
    count_ = 0;
  }

  const Tables& tables_;
  const int64_t variable_, states_, units_, head_, widest_, size_;
  const float* shares_;
  float* values_;
  Aligned<float> gradient_, turned_, hidden_, slopes_, target_;
  int64_t rows_[kTileRows], count_ = 0;
  float weights_[kTileRows];
  double loss_ = 0;
};

void feedforward_steps(In<int64_t> states, In<int64_t> inputs, In<int64_t> family_offsets,
                       In<int64_t> row_offsets, In<std::int32_t> reads, In<float> shares,
                       In<double> entropies, In<double> cumulative, int64_t units, int64_t layers,
                       int64_t batch, int64_t seed, In<double> rates, int64_t done,
                       Out<float> state, Out<double> losses) {
  const char* message = "the shapes disagree";
  const int64_t n = states.size, rows = cumulative.size;
  require(rows > 0 && entropies.size == rows && reads.size % rows == 0, message);
  require(inputs.size == n && family_offsets.size == n + 1, message);
  require(units > 0 && units % 16 == 0 && layers > 0 && batch > 0 && done >= 0, message);
  require(losses.size == elements({n, rates.size}), message);
  require_offsets(row_offsets, rows, message);
  require_offsets(family_offsets, row_offsets.size - 1, message);
  require_indices(states, 1 << 30, message);
  require_indices(inputs, 1 << 30, message);
  const Tables tables{states,    inputs,     family_offsets,    row_offsets, reads,  shares,
                      entropies, cumulative, reads.size / rows, units,       layers, batch,
                      seed};

  std::vector<int64_t> parameter_starts{0}, share_starts{0};
  for (int64_t v = 0; v < n; ++v) {
    const int64_t first = tables.first_row(v), end = tables.first_row(v + 1);
    const std::int32_t most = std::int32_t(inputs[v]);
    int faults = states[v] == 0;
    for (int64_t i = first * tables.most_parents; i < end * tables.most_parents; ++i) {
      faults |= (reads[i] < -most) | (reads[i] > most);
    }
    require(!faults, "a variable has no states, or reads an input that it lacks");
    parameter_starts.push_back(parameter_starts[v] + tables.parameters(v));
    share_starts.push_back(share_starts[v] + elements({end - first, states[v]}));
  }
  const int64_t size = parameter_starts[n];
  require(state.size == elements({3, size}) && shares.size == share_starts[n], message);

  AdamSettings settings;
  settings.weight_decay = 0.01;
  std::vector<AdamStep<float>> adam;
  for (int64_t s = 0; s < rates.size; ++s) adam.emplace_back(settings, rates[s], done + s + 1);

  Dealer dealer(n);
  const int64_t work = rates.size * (size + rows * units);
  for_each_worker(std::min(workers_for(n, 1), workers_for(work, 1 << 16)), [&](int) {
    dealer.take_each([&](int64_t v) {
      float* values = state.data + parameter_starts[v];
      Fit fit(tables, v, shares.data + share_starts[v], values);
      for (int64_t s = 0; s < rates.size; ++s) {
        losses[v * rates.size + s] = fit.step(done + s, adam[s], values + size, values + 2 * size);
      }
    });
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<feedforward_steps>("feedforward_steps"))

}  // namespace maskedncm::MASKEDNCM_ISA
