// The synchronous valuation, forward and backward. Defined by reference.synchronous_valuation.
//
//   V(t)[i] = output_i(MLP_i(mask[:, i] * V(t - 1), noise[i]) + logit_noise[i])
//
// worlds        [B]. The plan's schedule that each batch entry follows. A schedule lists only the
//               (variable, round) pairs that reach the result, each after those that it reads.
// noise, mask   [B, S, n, K] and [B, n, n].
// start, fixed  [B, S, C]: round 0, and the intervened values. Empty means zeros, as for
//               logit_noise.
// first, hidden [n, H, C + K] and [L - 1, n, H, H], as [out, in]. H is a multiple of 16.
// last          [C, H]. biases is [L, n, H] and last_bias is [C].
// values        [B, S, C]. Columns that the plan does not ask for are left as they are.
// trace         [B, rows, S]: every step's value, or empty when no backward pass will follow. That
//               pass computes the hidden layers again, and adds to the gradients it is given.
// Work split    A job is one batch entry and a tile of 64 samples, which stays in cache through
//               all its rounds. A call does the jobs in [begin, end). They are split among lanes,
//               which the threads take turns at, a piece of a job at a time.
// Repeatable    Lanes have their own sums, added in order: the same inputs and thread count
//               give the same bits.
#include <optional>

#include "cpu/valuation_tile.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using namespace valuation;

// One worker's tile of samples, and the forward arithmetic on it.
template <class T>
struct Tile {
  const Problem<T>& problem;
  const Schedule& schedule;
  const FirstLayer<T>& first;
  const int64_t n, columns, units;
  Aligned<T> values, inputs, hidden, logits;
  int64_t entry = 0, world = 0, sample = 0, count = 0, lanes = 0;

  Tile(const Problem<T>& problem, const FirstLayer<T>& first)
      : problem(problem),
        schedule(problem.schedule),
        first(first),
        n(schedule.variables()),
        columns(schedule.column_count()),
        units(problem.units),
        values(schedule.rows * kStride),
        inputs(first.most_rows * kStride),
        hidden(problem.layers * units * kStride),
        logits(columns * kStride, false) {}

  void move_to(int64_t job) {
    const int64_t tiles = round_up(problem.samples, kTile) / kTile;
    entry = job / tiles;
    world = problem.worlds[entry];
    sample = job % tiles * kTile;
    count = std::min(kTile, problem.samples - sample);
    lanes = round_up(count, kLanes<T>);
  }

  T* layer(int64_t index) const { return &hidden[index * units * kStride]; }
  int64_t square(int64_t index, int64_t variable) const {
    return ((index - 1) * n + variable) * units * units;
  }
  int64_t trace_row(int64_t row) const {
    return (entry * schedule.rows + row) * problem.samples + sample;
  }
  int64_t mask_entry(int64_t parent, int64_t child) const {
    return (entry * n + parent) * n + child;
  }

  // Adds `width` columns of a [B, S, stride] array to as many rows of a tile.
  void read(In<T> from, int64_t stride, int64_t column, int64_t width, T* tile) const {
    if (from.empty()) return;
    const T* source = &from[(entry * problem.samples + sample) * stride + column];
    for (int64_t row = 0; row < width; ++row) {
      for (int64_t s = 0; s < count; ++s) tile[row * kStride + s] += source[s * stride + row];
    }
  }

  // The reverse of read().
  void write(const T* tile, int64_t stride, int64_t column, int64_t width, Out<T> to) const {
    if (to.empty()) return;
    T* target = &to[(entry * problem.samples + sample) * stride + column];
    for (int64_t row = 0; row < width; ++row) {
      for (int64_t s = 0; s < count; ++s) target[s * stride + row] += tile[row * kStride + s];
    }
  }

  void clear(int64_t rows, T* tile) const {
    each_vector<T>(rows, lanes, [&](int64_t at) { store(tile + at, Vec<T>{}); });
  }

  void gather_inputs(const Step& step) const {
    T* input = inputs.data();
    const Index* source = schedule.sources.data + step.first_source;
    for (Index parent : schedule.parents_of(step.variable)) {
      const int64_t width = schedule.width(parent), row = *source++;
      if (row < 0) {
        clear(width, input);
      } else {
        const T share = problem.mask[mask_entry(parent, step.variable)];
        const T* value = &values[row * kStride];
        each_vector<T>(width, lanes,
                       [&](int64_t at) { store(input + at, load(value + at) * share); });
      }
      input += width * kStride;
    }
    const int64_t width = problem.noise_width;
    clear(width, input);
    read(problem.noise, n * width, step.variable * width, width, input);
  }

  void run_hidden_layers(const Step& step) const {
    gather_inputs(step);
    const int64_t variable = step.variable;
    const bool relu = problem.activation == kHiddenRelu;
    const T floor = relu ? 0 : -std::numeric_limits<T>::infinity();
    for (int64_t index = 0; index < problem.layers; ++index) {
      const T* bias = &problem.biases[(index * n + variable) * units];
      T* out = layer(index);
      if (index == 0) {
        affine(units, first.rows_of(variable), lanes,
               transposed(&first.weights[first.offsets[variable] * units], units), bias, floor,
               inputs.data(), out);
      } else {
        affine(units, units, lanes, row_major(&problem.hidden[square(index, variable)], units),
               bias, floor, layer(index - 1), out);
      }
      if (relu) continue;
      each_vector<T>(units, lanes,
                     [&](int64_t at) { store(out + at, vector_tanh<T>(load(out + at))); });
    }
  }

  void run_last_layer(int64_t variable, T* out) const {
    const int64_t column = schedule.columns[variable], width = schedule.width(variable);
    affine(width, units, lanes, row_major(&problem.last[column * units], units),
           &problem.last_bias[column], -std::numeric_limits<T>::infinity(),
           layer(problem.layers - 1), logits.data());
    read(problem.logit_noise, columns, column, width, logits.data());
    squash(schedule.outputs[variable], width, lanes, logits.data(), out);
  }

  // Where a piece of the schedule starts.
  Index cut(int64_t piece, int64_t pieces) const {
    const Index begin = schedule.step_offsets[world], end = schedule.step_offsets[world + 1];
    return Index(begin + (end - begin) * piece / pieces);
  }

  void forward(int64_t piece, int64_t pieces, Out<T> result, Out<T> trace) const {
    for (Index i = cut(piece, pieces), end = cut(piece + 1, pieces); i < end; ++i) {
      const Step step = schedule.step(i);
      const int64_t width = schedule.width(step.variable);
      T* value = &values[step.row * kStride];
      if (step.action == kEvaluate) {
        run_hidden_layers(step);
        run_last_layer(step.variable, value);
        if (problem.rounded) {
          round_values(schedule.outputs[step.variable], width, lanes, logits.data(), value);
        }
      } else {
        clear(width, value);
        read(step.action == kReadStart ? problem.start : problem.fixed, columns,
             schedule.columns[step.variable], width, value);
      }
      for (int64_t row = 0; row < width && !trace.empty(); ++row) {
        std::copy_n(value + row * kStride, count, &trace[trace_row(step.row + row)]);
      }
    }
    for (int64_t variable = 0; variable < n && piece + 1 == pieces; ++variable) {
      if (const int64_t row = schedule.results[world * n + variable]; row >= 0) {
        write(&values[row * kStride], columns, schedule.columns[variable], schedule.width(variable),
              result);
      }
    }
  }
};

// The gradients that sum over samples. An empty one is not wanted.
enum Sum { kMask, kFirst, kHidden, kLast, kBiases, kLastBias, kSumCount };

template <class T>
struct Gradients {
  Out<T> noise, start, fixed, logit_noise, sums[kSumCount];
};

template <class T>
struct BackwardTile : Tile<T> {
  using Base = Tile<T>;
  using Base::columns, Base::count, Base::first, Base::lanes, Base::n, Base::problem;
  using Base::schedule, Base::units, Base::values, Base::world;

  const Gradients<T>& grads;
  Aligned<T> value_grads, input_grads, hidden_grads, soft, scratch;

  BackwardTile(const Problem<T>& problem, const FirstLayer<T>& first, const Gradients<T>& grads)
      : Base(problem, first),
        grads(grads),
        value_grads(schedule.rows * kStride),
        input_grads(first.most_rows * kStride),
        hidden_grads(2 * units * kStride),
        soft(columns * kStride, false),
        scratch(kTile * (units + 16)) {}

  // The gradient before hidden layer `index`'s activation, from that of the layer after it.
  void pull_back(int64_t index, int64_t width, const T* weights, const T* grad, T* out) const {
    const T* active = Base::layer(index);
    const bool relu = problem.activation == kHiddenRelu;
    gated_product(units, width, lanes, transposed(weights, units), grad, relu ? active : nullptr,
                  out);
    if (relu) return;
    each_vector<T>(units, lanes, [&](int64_t at) {
      store(out + at, load(out + at) * (T(1) - load(active + at) * load(active + at)));
    });
  }

  void add_layer_grads(int64_t width, const T* grad, const T* input, T* weights, T* bias) const {
    add_outer_products(width, units, lanes, grad, input, scratch.data(), weights);
    add_row_sums(width, lanes, grad, bias);
  }

  // Returns the gradient before the first layer's activation.
  const T* through_layers(const Step& step) const {
    const int64_t variable = step.variable, top = problem.layers - 1;
    const int64_t column = schedule.columns[variable], width = schedule.width(variable);
    const Out<T>* sums = grads.sums;
    const bool learning = !sums[kLast].empty();

    Base::run_hidden_layers(step);
    if (problem.rounded) Base::run_last_layer(variable, soft.data());
    T* logit_grad = Base::logits.data();
    squash_backward(schedule.outputs[variable], width, lanes,
                    problem.rounded ? soft.data() : &values[step.row * kStride],
                    &value_grads[step.row * kStride], logit_grad);
    Base::write(logit_grad, columns, column, width, grads.logit_noise);
    if (learning) {
      add_layer_grads(width, logit_grad, Base::layer(top), &sums[kLast][column * units],
                      &sums[kLastBias][column]);
    }
    T *grad = hidden_grads.data(), *spare = grad + units * kStride;
    pull_back(top, width, &problem.last[column * units], logit_grad, grad);
    for (int64_t index = top; index > 0; --index) {
      const int64_t square = Base::square(index, variable);
      if (learning) {
        add_layer_grads(units, grad, Base::layer(index - 1), &sums[kHidden][square],
                        &sums[kBiases][(index * n + variable) * units]);
      }
      pull_back(index - 1, units, &problem.hidden[square], grad, spare);
      std::swap(grad, spare);
    }
    if (learning) {
      add_outer_products(first.rows_of(variable), units, lanes, Base::inputs.data(), grad,
                         scratch.data(), sums[kFirst].data + first.offsets[variable] * units);
      add_row_sums(units, lanes, grad, &sums[kBiases][variable * units]);
    }
    return grad;
  }

  void through_inputs(const Step& step, const T* grad) const {
    const int64_t variable = step.variable, noise_width = problem.noise_width;
    const int64_t rows = first.rows_of(variable) - (grads.noise.empty() ? noise_width : 0);
    T* input = input_grads.data();
    gated_product<T>(rows, units, lanes,
                     row_major(&first.weights[first.offsets[variable] * units], units), grad,
                     nullptr, input);
    const Index* source = schedule.sources.data + step.first_source;
    for (Index parent : schedule.parents_of(variable)) {
      const int64_t width = schedule.width(parent), row = *source++;
      if (row >= 0) {
        const int64_t entry = Base::mask_entry(parent, variable);
        const T share = problem.mask[entry], *value = &values[row * kStride];
        T* value_grad = &value_grads[row * kStride];
        Vec<T> sum{};
        each_vector<T>(width, lanes, [&](int64_t at) {
          sum += load(input + at) * load(value + at);
          store(value_grad + at, load(value_grad + at) + load(input + at) * share);
        });
        if (!grads.sums[kMask].empty()) grads.sums[kMask][entry] += lane_sum(sum);
      }
      input += width * kStride;
    }
    Base::write(input, n * noise_width, variable * noise_width, noise_width, grads.noise);
  }

  void start_backward(In<T> trace, In<T> result_grad) const {
    for (Index i = schedule.step_offsets[world]; i < schedule.step_offsets[world + 1]; ++i) {
      const Step step = schedule.step(i);
      for (int64_t row = step.row; row < step.row + schedule.width(step.variable); ++row) {
        std::copy_n(&trace[Base::trace_row(row)], count, &values[row * kStride]);
        std::fill_n(&values[row * kStride + count], lanes - count, 0);
        Base::clear(1, &value_grads[row * kStride]);
      }
    }
    for (int64_t variable = 0; variable < n; ++variable) {
      if (const int64_t row = schedule.results[world * n + variable]; row >= 0) {
        Base::read(result_grad, columns, schedule.columns[variable], schedule.width(variable),
                   &value_grads[row * kStride]);
      }
    }
  }

  void backward(int64_t piece, int64_t pieces) const {
    const Index begin = Base::cut(pieces - piece - 1, pieces);
    for (Index i = Base::cut(pieces - piece, pieces) - 1; i >= begin; --i) {
      const Step step = schedule.step(i);
      if (step.action == kEvaluate) {
        through_inputs(step, through_layers(step));
      } else {
        Base::write(&value_grads[step.row * kStride], columns, schedule.columns[step.variable],
                    schedule.width(step.variable),
                    step.action == kReadStart ? grads.start : grads.fixed);
      }
    }
  }
};

// How a call's jobs are shared out.
struct Split {
  int64_t begin, jobs, pieces = 1;
  int workers, lanes;

  // As many workers and lanes as the arithmetic pays for, and as memory for their `scratch` allows.
  template <class T>
  Split(const Problem<T>& problem, int64_t begin, int64_t end, int64_t scratch)
      : begin(begin), jobs(end - begin) {
    constexpr double products_each = 1 << 20, products_a_piece = 1 << 25, budget = 1 << 26;
    constexpr double per_scratch = 5e3;  // products that pay for clearing and adding one more sum
    const Schedule& schedule = problem.schedule;
    const double steps =
        schedule.steps.size / 4.0 / std::max<int64_t>(schedule.step_offsets.size - 1, 1);
    const double a_job =
        steps * std::min(kTile, problem.samples) * problem.layers * problem.units * problem.units;
    const double most = std::min(a_job * jobs / products_each, 2 + budget / (scratch + 1));
    lanes = workers = std::min(workers_for(jobs, 1), int(std::clamp(most, 1.0, 1e6)));
    if (workers == 1 || 2 * workers > most || a_job * jobs < per_scratch * workers * scratch)
      return;
    lanes = int(std::min<int64_t>(2 * workers, jobs));
    pieces = int64_t(std::clamp(a_job / products_a_piece, 1.0, 16.0));
  }

  // Calls work(lane's tile, piece) for each piece of each job, with tiles from make(lane).
  template <class Make, class Work>
  void run(const Make& make, const Work& work) const {
    struct alignas(128) Lane {
      std::optional<decltype(make(0))> tile;
    };
    std::vector<Lane> all(lanes);
    std::vector<int64_t> turns;
    for (int lane = 0; lane < lanes; ++lane) {
      turns.push_back((jobs * (lane + 1) / lanes - jobs * lane / lanes) * pieces);
    }
    for_each_turn(workers, turns, [&](int64_t turn, int lane) {
      auto& tile = all[lane].tile;
      if (!tile) tile.emplace(make(lane));
      tile->move_to(begin + jobs * lane / lanes + turn / pieces);
      work(*tile, turn % pieces);
    });
  }
};

template <class T>
void forward(const Problem<T>& problem, int64_t begin, int64_t end, Out<T> values, Out<T> trace) {
  require(values.size == problem.value_count(), "the shapes disagree");
  require(trace.empty() || trace.size == problem.trace_size(), "the shapes disagree");
  const FirstLayer<T> first(problem);
  const Split split(problem, begin, end, problem.schedule.rows * kStride);
  split.run([&](int) { return Tile<T>(problem, first); },
            [&](auto& tile, int64_t piece) { tile.forward(piece, split.pieces, values, trace); });
}

template <class T>
void backward(const Problem<T>& problem, int64_t begin, int64_t end, In<T> trace, In<T> values_grad,
              Out<T> noise, Out<T> mask, Out<T> start, Out<T> fixed, Out<T> logit_noise,
              Out<T> dense_first, Out<T> hidden, Out<T> last, Out<T> biases, Out<T> last_bias) {
  const bool learning = !last.empty();
  const auto optional = [](Out<T> grad, In<T> of) { return grad.empty() || grad.size == of.size; };
  const auto weight = [&](Out<T> grad, In<T> of) { return grad.size == (learning ? of.size : 0); };
  require(values_grad.size == problem.value_count() && trace.size == problem.trace_size() &&
              optional(noise, problem.noise) && optional(mask, problem.mask) &&
              optional(start, problem.start) && optional(fixed, problem.fixed) &&
              optional(logit_noise, problem.logit_noise) && weight(dense_first, problem.first) &&
              weight(hidden, problem.hidden) && weight(last, problem.last) &&
              weight(biases, problem.biases) && weight(last_bias, problem.last_bias),
          "the shapes disagree");

  const FirstLayer<T> first(problem);
  const int64_t first_size = learning ? first.offsets.back() * problem.units : 0;
  const Aligned<T> first_grad(first_size);
  const Gradients<T> total{
      noise,
      start,
      fixed,
      logit_noise,
      {mask, {first_grad.data(), first_size}, hidden, last, biases, last_bias}};
  int64_t size = 0;
  for (Out<T> sum : total.sums) size += round_up(sum.size, 16);

  const Split split(problem, begin, end, size + 2 * problem.schedule.rows * kStride);
  std::vector<Gradients<T>> shares(split.lanes, total);
  std::vector<Aligned<T>> storage(split.lanes);
  const auto tile_for = [&](int lane) {
    if (lane > 0) {
      T* next = (storage[lane] = Aligned<T>(size)).data();
      for (Out<T>& sum : shares[lane].sums) {
        sum.data = std::exchange(next, next + round_up(sum.size, 16));
      }
    }
    return BackwardTile<T>(problem, first, shares[lane]);
  };
  split.run(tile_for, [&](auto& tile, int64_t piece) {
    if (piece == 0) tile.start_backward(trace, values_grad);
    tile.backward(piece, split.pieces);
  });
  for (int kind = 0; kind < kSumCount && split.lanes > 1; ++kind) {
    parallel_for(total.sums[kind].size, 1 << 16, [&](int64_t from, int64_t to, int) {
      T* sum = total.sums[kind].data;
      for (int lane = 1; lane < split.lanes; ++lane) {
        const T* share = shares[lane].sums[kind].data;
        for (int64_t i = from; i < to; ++i) sum[i] += share[i];
      }
    });
  }
  if (!learning) return;
  first.pair_up(problem,
                [&](int64_t packed, int64_t dense) { dense_first[dense] += first_grad[packed]; });
}

// Both passes open with the same arguments.
template <class T, auto pass>
struct Entry;

template <class T, class... Rest, void (*pass)(const Problem<T>&, int64_t, int64_t, Rest...)>
struct Entry<T, pass> {
  static void run(In<Index> columns, In<Index> outputs, In<Index> parent_offsets, In<Index> parents,
                  In<Index> step_offsets, In<Index> steps, In<Index> sources, In<Index> results,
                  In<Index> worlds, In<T> noise, In<T> mask, In<T> start, In<T> fixed,
                  In<T> logit_noise, In<T> first, In<T> hidden, In<T> last, In<T> biases,
                  In<T> last_bias, int64_t rows, int64_t samples, int64_t noise_width,
                  int64_t units, int64_t layers, int64_t activation, bool rounded, int64_t begin,
                  int64_t end, Rest... rest) {
    const Problem<T> problem{
        {columns, outputs, parent_offsets, parents, step_offsets, steps, sources, results, rows},
        worlds,
        noise,
        mask,
        start,
        fixed,
        logit_noise,
        first,
        hidden,
        last,
        biases,
        last_bias,
        samples,
        noise_width,
        units,
        layers,
        activation,
        rounded};
    problem.check();
    const int64_t tiles = samples / kTile + (samples % kTile > 0);
    require(0 <= begin && begin <= end && end <= worlds.size * tiles, "the jobs are out of range");
    pass(problem, begin, end, rest...);
  }
};

}  // namespace

MASKEDNCM_EXPORT(kernel<Entry<float, forward<float>>::run>("synchronous_valuation"),
                 kernel<Entry<double, forward<double>>::run>("synchronous_valuation"),
                 kernel<Entry<float, backward<float>>::run>("synchronous_valuation_backward"),
                 kernel<Entry<double, backward<double>>::run>("synchronous_valuation_backward"))

}  // namespace maskedncm::MASKEDNCM_ISA
