// Each variable's output layer on a tile of tokens: probabilities, loss and gradient.
//
// A token's states lie a line apart, beside those of the other tokens, so that a softmax runs on a
// vector's worth of tokens at once, whatever their variables.
#pragma once

#include <vector>

#include "cpu/attention/attention_blocks.h"

namespace maskedncm::MASKEDNCM_ISA {

// The observed distribution of each row's variable, in CSR form.
struct Targets {
  In<int64_t> offsets, states;
  In<float> frequencies;
};

// The natural logarithm of a positive, normal x, to about two units in the last place.
MASKEDNCM_INLINE Vec<float> vector_log(Vec<float> x) {
  // x = 2^power * rest, with rest between the square roots of a half and of two.
  const Vec<std::int32_t> power = (Vec<std::int32_t>(x) - 0x3f3504f3) >> 23;
  const Vec<float> rest = Vec<float>(Vec<std::int32_t>(x) - power * (1 << 23));
  const Vec<float> z = (rest - 1) / (rest + 1), zz = z * z;
  const Vec<float> series =
      2 + zz * (2.0f / 3 + zz * (2.0f / 5 + zz * (2.0f / 7 + zz * (2.0f / 9))));
  return __builtin_convertvector(power, Vec<float>) * 0.69314718f + z * series;
}

template <int fixed_width>
class OutputTile {
 public:
  // `parameters` can be read for the largest variable's head rows past the last variable's.
  OutputTile(const AttentionLayout& m, const float* parameters, int64_t tokens, bool training)
      : m_(m),
        p_(parameters),
        line_(tokens),
        first_(tokens),
        states_(tokens),
        values_(tokens * m.most_states),
        ratios_(training * tokens * m.most_states),
        totals_(training * tokens * m.most_states + kFloats),
        masses_(training * tokens * m.most_states + kFloats),
        places_(training * tokens * m.most_states) {}

  void assign(int64_t token, int64_t variable) {
    first_[token] = m_.state_offsets[variable];
    states_[token] = float(m_.states_of(variable));
  }

  float probability(int64_t token, int64_t state) const { return values_[state * line_ + token]; }

  // From x [tokens, width], the last norm's output.
  void forward(const float* x, int64_t count) {
    const int64_t d = width(), line = line_;
    for_each_group(count, [&](int64_t begin, int64_t most) {
      const float *own = x + begin * d, *weights = p_ + m_.head_weight, *biases = p_ + m_.head_bias;
      const int64_t* first = &first_[begin];
      const Vec<float> states = load(&states_[begin]);
      float* values = &values_[begin];
      Vec<float> largest = splat(-INFINITY), total{};
      for (int64_t s = 0; s < most; ++s) {
        const Vec<float> logits = token_sums(0, d, [&](int64_t t, int64_t i) {
          const Vec<float> term = load(own + t * d + i) * load(weights + (first[t] + s) * d + i);
          return i == 0 ? term + biases[first[t] + s] * (1.0f / kFloats) : term;
        });
        store(values + s * line, logits);
        largest = float(s) < states ? max(largest, logits) : largest;
      }
      for (int64_t s = 0; s < most; ++s) {
        // The floor keeps every probability positive, so that an unlikely state has a gradient.
        const Vec<float> power = vector_exp(max(splat(-60.0f), load(values + s * line) - largest));
        store(values + s * line, float(s) < states ? power : Vec<float>{});
        total += load(values + s * line);
      }
      const Vec<float> inverse = 1.0f / total;
      for (int64_t s = 0; s < most; ++s)
        store(values + s * line, load(values + s * line) * inverse);
    });
  }

  // Turns the probabilities into the gradient of the logits, and returns the loss: the weighted
  // cross-entropy of the probabilities averaged over each row's draws.
  double score(const Targets& targets, In<int64_t> rows, const float* weights) {
    const int64_t draws = m_.draws, line = line_;
    float *values = values_.data(), *ratios = ratios_.data();
    float *totals = totals_.data(), *masses = masses_.data();
    int64_t *places = places_.data(), cells = 0;
    for (int64_t i = 0; i < rows.size; ++i) {
      const int64_t first = targets.offsets[rows[i]], count = targets.offsets[rows[i] + 1] - first;
      const int64_t* states = targets.states.data + first;
      const float *frequencies = targets.frequencies.data + first, weight = weights[i];
      for (int64_t j = 0; j < count; ++j, ++cells) {
        places[cells] = states[j] * line + i * draws;
        masses[cells] = weight * frequencies[j];
      }
    }
    std::fill_n(totals, cells, 0.0f);
    for (int64_t draw = 0; draw < draws; ++draw) {
      for (int64_t cell = 0; cell < cells; ++cell) totals[cell] += values[places[cell] + draw];
    }
    store(totals + cells, splat(1.0f));
    store(masses + cells, Vec<float>{});
    Vec<float> loss{};
    for (int64_t cell = 0; cell < cells; cell += kFloats) {
      const Vec<float> total = load(totals + cell), mass = load(masses + cell);
      // The last term carries a NaN, which the logarithm would lose.
      loss -= mass * vector_log(total * (1.0f / float(draws))) + 0 * total;
      store(masses + cell, mass / total);
    }
    for (int64_t draw = 0; draw < draws; ++draw) {
      for (int64_t cell = 0; cell < cells; ++cell) ratios[places[cell] + draw] += masses[cell];
    }
    for_each_group(rows.size * draws, [&](int64_t begin, int64_t most) {
      Vec<float> share{};
      const int64_t end = begin + most * line;
      for (int64_t at = begin; at < end; at += line) share += load(values + at) * load(ratios + at);
      for (int64_t at = begin; at < end; at += line) {
        store(values + at, load(values + at) * (share - load(ratios + at)));
        store(ratios + at, Vec<float>{});
      }
    });
    return lane_sum(loss);
  }

  // Follows score(). Writes dx, and adds to the gradient of the heads.
  void backward(const float* x, int64_t count, float* dx, float* gradient) const {
    constexpr int parts = (fixed_width ? fixed_width : 16) / kFloats;
    const int64_t d = width(), line = line_;
    for (int64_t t = 0; t < count; ++t) {
      const int64_t first = first_[t], states = int64_t(states_[t]);
      const float* d_logits = &values_[t];
      float* d_biases = gradient + m_.head_bias + first;
      for (int64_t i = 0; i < d; i += parts * kFloats) {
        const float* weight = p_ + m_.head_weight + first * d + i;
        float* d_weight = gradient + m_.head_weight + first * d + i;
        Vec<float> input[parts], sum[parts] = {};
        MASKEDNCM_UNROLL
        for (int j = 0; j < parts; ++j) input[j] = load(x + t * d + i + j * kFloats);
        for (int64_t s = 0; s < states; ++s, weight += d, d_weight += d) {
          const float slope = d_logits[s * line];
          MASKEDNCM_UNROLL
          for (int j = 0; j < parts; ++j) {
            sum[j] += slope * load(weight + j * kFloats);
            store(d_weight + j * kFloats, load(d_weight + j * kFloats) + slope * input[j]);
          }
          if (i == 0) d_biases[s] += slope;
        }
        MASKEDNCM_UNROLL
        for (int j = 0; j < parts; ++j) store(dx + t * d + i + j * kFloats, sum[j]);
      }
    }
  }

 private:
  int64_t width() const { return fixed_width ? fixed_width : m_.width; }

  // Calls work(first token, most states) for each vector's worth of tokens.
  template <class Work>
  void for_each_group(int64_t count, const Work& work) const {
    for (int64_t begin = 0; begin < count; begin += kFloats) {
      work(begin, int64_t(lane_max(load_first(&states_[begin], count - begin))));
    }
  }

  const AttentionLayout& m_;
  const float* p_;
  int64_t line_;
  std::vector<int64_t> first_;   // each token's first head row
  Floats states_;                // and how many it has
  Floats values_, ratios_;       // [state, token]. The ratios are zero between calls.
  Floats totals_, masses_;       // of each observed state
  std::vector<int64_t> places_;  // and where it lies in values_
};

}  // namespace maskedncm::MASKEDNCM_ISA
