// The arguments of the synchronous valuation, and the checks that make them safe to index with.
// _valuation/plan.py builds the schedule and describes its tables.
#pragma once

#include <vector>

#include "cpu/common/simd.h"
#include "maths/valuation.h"

namespace maskedncm::MASKEDNCM_ISA::valuation {

using Index = std::int32_t;

struct Step {
  Index variable, action, row, first_source;
};

struct Schedule {
  In<Index> columns, outputs, parent_offsets, parents, step_offsets, steps, sources, results;
  int64_t rows;

  int64_t variables() const { return outputs.size; }
  int64_t column_count() const { return columns[variables()]; }
  int64_t width(int64_t variable) const { return columns[variable + 1] - columns[variable]; }
  In<Index> parents_of(int64_t variable) const {
    return {parents.data + parent_offsets[variable],
            parent_offsets[variable + 1] - parent_offsets[variable]};
  }
  Step step(int64_t index) const {
    const Index* fields = &steps[4 * index];
    return {fields[0], fields[1], fields[2], fields[3]};
  }

  void check() const {
    const char* message = "the plan is malformed";
    const int64_t n = variables();
    require(n > 0 && columns.size == n + 1 && parent_offsets.size == n + 1, message);
    require(steps.size % 4 == 0 && rows >= 0 && rows <= std::numeric_limits<Index>::max(), message);
    require_offsets(columns, columns[n], message);
    require_offsets(parent_offsets, parents.size, message);
    require_offsets(step_offsets, steps.size / 4, message);
    require_indices(parents, n, message);
    require_indices(outputs, kIdentity + 1, message);
    require(results.size == elements({step_offsets.size - 1, n}), message);
    for (int64_t variable = 0; variable < n; ++variable) require(width(variable) > 0, message);

    const auto fits = [&](int64_t row, int64_t variable) { return row + width(variable) <= rows; };
    for (int64_t i = 0; i < results.size; ++i) {
      require(results[i] < 0 || fits(results[i], i % n), message);
    }
    for (int64_t index = 0; index < steps.size / 4; ++index) {
      const Step s = step(index);
      require(s.variable >= 0 && s.variable < n && s.row >= 0 && fits(s.row, s.variable), message);
      if (s.action != kEvaluate) continue;
      const In<Index> read = parents_of(s.variable);
      require(s.first_source >= 0 && s.first_source + read.size <= sources.size, message);
      for (int64_t p = 0; p < read.size; ++p) {
        const Index source = sources[s.first_source + p];
        require(source < 0 || fits(source, read[p]), message);
      }
    }
  }
};

template <class T>
struct Problem {
  Schedule schedule;
  In<Index> worlds;
  In<T> noise, mask, start, fixed, logit_noise, first, hidden, last, biases, last_bias;
  int64_t samples, noise_width, units, layers, activation;
  bool rounded;

  int64_t value_count() const { return elements({worlds.size, samples, schedule.column_count()}); }
  int64_t trace_size() const { return elements({worlds.size, schedule.rows, samples}); }

  void check() const {
    schedule.check();
    require_indices(worlds, schedule.step_offsets.size - 1, "the plan is malformed");
    require(units > 0 && units % 16 == 0 && layers > 0, "the hidden layers are malformed");
    const int64_t n = schedule.variables(), columns = schedule.column_count();
    const auto optional = [&](In<T> given) { return given.empty() || given.size == value_count(); };
    require(noise.size == elements({worlds.size, samples, n, noise_width}) &&
                noise_width <= first.size && mask.size == elements({worlds.size, n, n}) &&
                optional(start) && optional(fixed) && optional(logit_noise) &&
                first.size == elements({n, units, columns + noise_width}) &&
                hidden.size == elements({layers - 1, n, units, units}) &&
                last.size == elements({columns, units}) &&
                biases.size == elements({layers, n, units}) && last_bias.size == columns,
            "the shapes disagree");
  }
};

// The part of the first layer that the plan reads. Each variable has one row of `units` weights
// for every column of its parents and then of its noise.
template <class T>
struct FirstLayer {
  std::vector<int64_t> offsets{0};  // of each variable's rows
  std::vector<int64_t> inputs;      // each row's place among the dense layer's inputs
  int64_t most_rows = 0;
  Aligned<T> weights;

  explicit FirstLayer(const Problem<T>& problem) {
    const Schedule& schedule = problem.schedule;
    for (int64_t variable = 0; variable < schedule.variables(); ++variable) {
      for (Index parent : schedule.parents_of(variable)) {
        for (Index c = schedule.columns[parent]; c < schedule.columns[parent + 1]; ++c) {
          inputs.push_back(c);
        }
      }
      for (int64_t c = 0; c < problem.noise_width; ++c) {
        inputs.push_back(schedule.column_count() + c);
      }
      offsets.push_back(inputs.size());
      most_rows = std::max(most_rows, rows_of(variable));
    }
    weights = Aligned<T>(elements({offsets.back(), problem.units}), false);
    pair_up(problem,
            [&](int64_t packed, int64_t dense) { weights[packed] = problem.first[dense]; });
  }

  int64_t rows_of(int64_t variable) const { return offsets[variable + 1] - offsets[variable]; }

  // Calls visit(index here, index in the dense layer) for every weight.
  template <class Visit>
  void pair_up(const Problem<T>& problem, const Visit& visit) const {
    const int64_t units = problem.units;
    const int64_t stride = problem.schedule.column_count() + problem.noise_width;
    for (int64_t variable = 0; variable < problem.schedule.variables(); ++variable) {
      for (int64_t unit = 0; unit < units; ++unit) {
        for (int64_t row = offsets[variable]; row < offsets[variable + 1]; ++row) {
          visit(row * units + unit, (variable * units + unit) * stride + inputs[row]);
        }
      }
    }
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA::valuation
