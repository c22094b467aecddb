// The attention model's fused training steps, and its conditional tables. Defined by
// reference.attention_model.
//
// A row is a variable with its parents' states. Value tokens read only themselves, so their keys
// and values are computed once a step, and a row's token reads only its parents'. Its first query,
// key and value depend only on its variable, so those too are computed once a step.
//
// Work split  Four phases a step, each shared by all threads: embeddings, rows (forward and
//             backward, a tile at a time), the embeddings' backward pass, and AdamW.
// Repeatable  Each thread sums its own gradients, and these are added in a fixed order.
#include <numeric>

#include "cpu/attention/attention_network.h"
#include "cpu/common/adam.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kUsualWidth = 32;  // compiled apart, with its loops unrolled

// Of some flat vectors, aligned and interleaved, with the room after them that OutputTile may read.
Floats working_copy(const AttentionLayout& m, const float* vectors, int64_t count) {
  const int64_t padded = round_up(m.size, 16);
  Floats copy(count * padded + m.most_states * m.width);
  for (int64_t at = 0; at < count * padded; at += padded)
    m.copy_interleaving(vectors + at, &copy[at], false);
  return copy;
}

struct Adam {
  float *parameters, *first, *second, *average;
  AdamSettings settings;

  // Updates the parameters from `begin` to `end`, which are whole vectors.
  template <class Workers>
  void update(const Workers& workers, int64_t begin, int64_t end, double rate, float share,
              int64_t step) const {
    const AdamStep<float> adam(settings, rate, step);
    for (int64_t i = begin; i < end; i += kFloats) {
      Vec<float> gradient{};
      for (const auto& worker : workers) gradient += load(&worker.gradient[i]);
      adam_update(adam, gradient, parameters + i, first + i, second + i);
      store(average + i, (1 - share) * load(average + i) + share * load(parameters + i));
    }
  }
};

template <int fixed_width>
void train(const AttentionLayout& m, const AttentionRows& rows, const Targets& targets,
           const Adam& adam, In<int64_t> batches, In<float> weights, In<float> noise,
           In<double> rates, In<double> shares, int64_t steps_done, Out<double> losses) {
  AttentionNetwork<fixed_width> network(m, adam.parameters, rows, weights.size, true);
  const int team = int(network.workers.size());
  const int64_t lines = round_up(m.size, 16) / 16;

  const auto learn_from_rows = [&](int64_t step, int w) {
    const int64_t* batch = batches.data + (batches.size == weights.size ? 0 : step * weights.size);
    auto& worker = network.workers[w];
    std::fill_n(worker.gradient.data(), m.size, 0.0f);
    std::fill_n(worker.d_keys_values.data(), m.blocks * m.states * 2 * m.width, 0.0f);
    std::fill_n(worker.d_latents.data(), m.variables * m.draws * 4 * m.width, 0.0f);
    if (team > 1) network.fetch_embeddings();
    double loss = 0;
    network.for_row_tiles(weights.size, w, [&](int64_t begin, int64_t end) {
      const In<int64_t> chosen{batch + begin, end - begin};
      network.forward(chosen, worker);
      loss += worker.output.score(targets, chosen, &weights[begin]);
      network.backward(chosen, worker);
    });
    worker.loss = loss;
  };
  const auto update = [&](int64_t step, int w) {
    adam.update(network.workers, lines * w / team * 16, lines * (w + 1) / team * 16, rates[step],
                float(shares[step]), steps_done + step + 1);
    if (w > 0) return;
    losses[step] = 0;
    for (const auto& worker : network.workers) losses[step] += worker.loss;
  };

  enum Phase { kEmbed, kRows, kEmbedBackward, kUpdate, kPhases };
  for_each_phase(team, kPhases * rates.size, [&](int64_t turn, int w) {
    const int64_t step = turn / kPhases, phase = turn % kPhases;
    const float* own_noise = noise.data + step * (noise.size / rates.size);
    if (phase == kEmbed) network.embed(own_noise, w, true);
    if (phase == kRows) learn_from_rows(step, w);
    if (phase == kEmbedBackward) network.embed_backward(own_noise, w);
    if (phase == kUpdate) update(step, w);
  });
}

// state     [4, size padded to 16]: the parameters, Adam's two moments and a running average.
// batches   [steps, slots] of rows, or [slots] for every step. `weights` is [slots].
// noise     [steps, variables, draws, noise size], in [0, 1).
// optimiser beta1, beta2, epsilon and the weight decay. `rates` is [steps].
void attention_steps(In<int64_t> shape, In<int64_t> state_offsets, In<int64_t> row_variables,
                     In<int64_t> parent_offsets, In<int64_t> parent_tokens,
                     In<int64_t> target_offsets, In<int64_t> target_states, In<float> frequencies,
                     Out<float> state, In<int64_t> batches, In<float> weights, In<float> noise,
                     In<double> optimiser, In<double> rates, In<double> shares, int64_t steps_done,
                     Out<double> losses) {
  const AttentionLayout m(shape, state_offsets);
  const AttentionRows rows(m, row_variables, parent_offsets, parent_tokens);
  const int64_t padded = round_up(m.size, 16);
  require(
      state.size == 4 * padded && shares.size == rates.size && optimiser.size == 4 &&
          losses.size == rates.size && target_offsets.size == parent_offsets.size &&
          target_states.size == frequencies.size &&
          (batches.size == weights.size || batches.size == elements({rates.size, weights.size})) &&
          noise.size == elements({rates.size, m.variables, m.draws, m.noise_size}),
      "the shapes disagree");
  require_indices(batches, row_variables.size, "a batch names no row");
  require_offsets(target_offsets, target_states.size, "the targets' offsets are invalid");
  for (int64_t row = 0; row < row_variables.size; ++row) {
    const In<int64_t> own{target_states.data + target_offsets[row],
                          target_offsets[row + 1] - target_offsets[row]};
    require(own.size <= m.states_of(row_variables[row]), "a row has more targets than states");
    require_indices(own, m.states_of(row_variables[row]), "a target names no state");
  }

  const Floats aligned = working_copy(m, state.data, 4);
  const Adam adam{aligned.data(),
                  &aligned[padded],
                  &aligned[2 * padded],
                  &aligned[3 * padded],
                  {optimiser[0], optimiser[1], optimiser[2], optimiser[3]}};
  (m.width == kUsualWidth ? train<kUsualWidth>
                          : train<0>)(m, rows, {target_offsets, target_states, frequencies}, adam,
                                      batches, weights, noise, rates, shares, steps_done, losses);
  for (int64_t at = 0; at < state.size; at += padded)
    m.copy_interleaving(&aligned[at], &state[at], true);
}

template <int fixed_width>
void predict(const AttentionLayout& m, const AttentionRows& rows, const float* parameters,
             const float* noise, const std::vector<int64_t>& starts, double* out) {
  const int64_t count = rows.variables.size;
  AttentionNetwork<fixed_width> network(m, parameters, rows, count, false);
  const int team = int(network.workers.size());
  std::vector<int64_t> every_row(count);
  std::iota(every_row.begin(), every_row.end(), 0);
  for_each_worker(team, [&](int w) { network.embed(noise, w, false); });
  for_each_worker(team, [&](int w) {
    network.for_row_tiles(count, w, [&](int64_t begin, int64_t end) {
      network.forward({&every_row[begin], end - begin}, network.workers[w]);
      const auto& output = network.workers[w].output;
      for (int64_t row = begin; row < end; ++row) {
        double *own = out + starts[row], total = 0;
        const int64_t states = starts[row + 1] - starts[row], token = (row - begin) * m.draws;
        for (int64_t state = 0; state < states; ++state) {
          double sum = 0;
          for (int64_t draw = 0; draw < m.draws; ++draw)
            sum += output.probability(token + draw, state);
          total += own[state] = sum;
        }
        const double inverse = 1 / total;
        for (int64_t state = 0; state < states; ++state) own[state] *= inverse;
      }
    });
  });
}

// probabilities  Each row's distribution averaged over the draws, end to end.
void attention_probabilities(In<int64_t> shape, In<int64_t> state_offsets,
                             In<int64_t> row_variables, In<int64_t> parent_offsets,
                             In<int64_t> parent_tokens, In<float> parameters, In<float> noise,
                             Out<double> probabilities) {
  const AttentionLayout m(shape, state_offsets);
  const AttentionRows rows(m, row_variables, parent_offsets, parent_tokens);
  std::vector<int64_t> starts{0};
  for (int64_t variable : row_variables) starts.push_back(starts.back() + m.states_of(variable));
  require(parameters.size >= m.size && probabilities.size == starts.back() &&
              noise.size == elements({m.variables, m.draws, m.noise_size}),
          "the shapes disagree");
  const Floats aligned = working_copy(m, parameters.data, 1);
  (m.width == kUsualWidth ? predict<kUsualWidth> : predict<0>)(m, rows, aligned.data(), noise.data,
                                                               starts, probabilities.data);
}

}  // namespace

MASKEDNCM_EXPORT(kernel<attention_steps>("attention_steps"),
                 kernel<attention_probabilities>("attention_probabilities"))

}  // namespace maskedncm::MASKEDNCM_ISA
