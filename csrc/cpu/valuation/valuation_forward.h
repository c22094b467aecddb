// The valuation's forward pass over one tile of samples.
#pragma once

#include "cpu/valuation/valuation_tile.h"

namespace maskedncm::MASKEDNCM_ISA::valuation {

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

}  // namespace maskedncm::MASKEDNCM_ISA::valuation
