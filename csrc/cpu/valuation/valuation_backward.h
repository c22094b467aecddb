// The valuation's backward pass over one tile of samples.
#pragma once

#include "cpu/valuation/valuation_forward.h"

namespace maskedncm::MASKEDNCM_ISA::valuation {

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

}  // namespace maskedncm::MASKEDNCM_ISA::valuation
