// A query's value under each soft mask, with its gradient by the mask, in one pass. Defined by
// the rounded valuation under autograd: TermEstimate in bounds/feedforward/term_estimates.py.
//
//   sum[b] = sum over samples of the product over forms f of (values . worths[f] + constants[f])
//
// The schedule   is a plan's, for one mask. The start values are zero.
// parameters     The MLPs as packed_mlp.h lays them out, reading the plan's parents in order.
// masks, slopes  [B, n, n].
// logit_noise    [S, C], shared by the masks. fixed is [C], the intervened values.
// worths         [forms, C]. A form reads only the columns of its one variable in form_variables.
// Work split     One thread takes a mask, 64 samples at a time. It keeps their hidden layers for
//                the backward pass, unless they would take too much memory.
// Repeatable     The same inputs give the same bits on any number of threads.
#include "cpu/valuation/packed_mlp.h"
#include "cpu/valuation/valuation_tile.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using namespace valuation;

constexpr int64_t kMostKept = 1 << 24;  // hidden values, for each thread

struct Query {
  Schedule schedule;
  In<float> parameters, logit_noise, fixed;
  In<int64_t> form_variables;
  In<float> worths, constants;
  int64_t units, layers;
  std::vector<int64_t> inputs{}, starts{0};  // of each variable's MLP
};

class Pass {
 public:
  explicit Pass(const Query& query)
      : query_(query),
        schedule_(query.schedule),
        n_(schedule_.variables()),
        columns_(schedule_.column_count()),
        units_(query.units),
        steps_(schedule_.steps.size / 4),
        hidden_size_(elements({query.layers, units_, kStride})),
        keeps_(elements({steps_, hidden_size_}) <= kMostKept),
        hidden_((keeps_ ? steps_ : 1) * hidden_size_, false),
        hidden_grads_(2 * units_ * kStride, false),
        inputs_(columns_ * kStride, false),
        logits_(columns_ * kStride, false),
        values_(schedule_.rows * kStride, false),
        soft_(schedule_.rows * kStride, false),
        grads_(schedule_.rows * kStride, false),
        forms_(query.constants.size * kStride, false) {}

  // Adds to `slopes`, and returns the sum, for the samples from `first` on that fill one tile.
  double run(const float* mask, int64_t first, float* slopes) {
    count_ = std::min(kTile, query_.logit_noise.size / columns_ - first);
    lanes_ = round_up(count_, kLanes<float>);
    for (int64_t i = 0; i < steps_; ++i) forward(i, mask, &query_.logit_noise[first * columns_]);
    each_vector<float>(schedule_.rows, lanes_,
                       [&](int64_t at) { store(&grads_[at], Vec<float>{}); });
    const double sum = multiply_forms();
    for (int64_t i = steps_ - 1; i >= 0; --i) backward(i, mask, slopes);
    return sum;
  }

 private:
  float* hidden(int64_t step, int64_t layer) const {
    return &hidden_[(keeps_ ? step : 0) * hidden_size_ + layer * units_ * kStride];
  }
  const float* weights(int64_t variable, int64_t layer) const {
    const int64_t start = layer_start(query_.inputs[variable], units_, layer);
    return &query_.parameters[query_.starts[variable] + start];
  }

  void run_hidden_layers(int64_t index, const float* mask) const {
    const Step step = schedule_.step(index);
    const Index* source = schedule_.sources.data + step.first_source;
    float* input = inputs_.data();
    for (Index parent : schedule_.parents_of(step.variable)) {
      const int64_t row = *source++;
      const float share = mask[parent * n_ + step.variable];
      each_vector<float>(schedule_.width(parent), lanes_, [&](int64_t at) {
        store(input + at, row < 0 ? Vec<float>{} : share * load(&values_[row * kStride + at]));
      });
      input += schedule_.width(parent) * kStride;
    }
    for (int64_t layer = 0; layer < query_.layers; ++layer) {
      const int64_t rows = layer ? units_ : query_.inputs[step.variable];
      const float* own = weights(step.variable, layer);
      affine(units_, rows, lanes_, transposed(own, units_), own + rows * units_, 0.0f,
             layer ? hidden(index, layer - 1) : inputs_.data(), hidden(index, layer));
    }
  }

  void forward(int64_t index, const float* mask, const float* noise) const {
    const Step step = schedule_.step(index);
    const int64_t column = schedule_.columns[step.variable], width = schedule_.width(step.variable);
    float *value = &values_[step.row * kStride], *soft = &soft_[step.row * kStride];
    if (step.action != kEvaluate) {
      for (int64_t c = 0; c < width; ++c) {
        const float held = step.action == kReadFixed ? query_.fixed[column + c] : 0;
        std::fill_n(value + c * kStride, lanes_, held);
      }
      return;
    }
    run_hidden_layers(index, mask);
    const float* last = weights(step.variable, query_.layers);
    const int64_t stride = round_up(width, 16);
    affine(width, units_, lanes_, transposed(last, stride), last + units_ * stride,
           -std::numeric_limits<float>::infinity(), hidden(index, query_.layers - 1),
           logits_.data());
    for (int64_t c = 0; c < width; ++c) {
      for (int64_t s = 0; s < count_; ++s)
        logits_[c * kStride + s] += noise[s * columns_ + column + c];
    }
    squash(schedule_.outputs[step.variable], width, lanes_, logits_.data(), soft);
    each_vector<float>(width, lanes_, [&](int64_t at) { store(value + at, load(soft + at)); });
    round_values(schedule_.outputs[step.variable], width, lanes_, logits_.data(), value);
  }

  // Calls visit(where a row of the form's variable starts, that row's worth).
  template <class Visit>
  void each_worth(int64_t form, const Visit& visit) const {
    const int64_t variable = query_.form_variables[form];
    const float* worths = &query_.worths[form * columns_ + schedule_.columns[variable]];
    for (int64_t c = 0; c < schedule_.width(variable); ++c) {
      visit((schedule_.results[variable] + c) * kStride, worths[c]);
    }
  }

  double multiply_forms() const {
    const int64_t forms = query_.constants.size;
    for (int64_t f = 0; f < forms; ++f) {
      std::fill_n(&forms_[f * kStride], count_, query_.constants[f]);
      each_worth(f, [&](int64_t row, float worth) {
        for (int64_t s = 0; s < count_; ++s) forms_[f * kStride + s] += worth * values_[row + s];
      });
    }
    double sum = 0;
    for (int64_t s = 0; s < count_; ++s) {
      for (int64_t f = 0; f < forms; ++f) {
        float others = 1;
        for (int64_t g = 0; g < forms; ++g) others *= g == f ? 1 : forms_[g * kStride + s];
        each_worth(f, [&](int64_t row, float worth) { grads_[row + s] += worth * others; });
        if (f == 0) sum += others * forms_[s];
      }
    }
    return sum;
  }

  void backward(int64_t index, const float* mask, float* slopes) const {
    const Step step = schedule_.step(index);
    const int64_t variable = step.variable, width = schedule_.width(variable);
    if (step.action != kEvaluate || query_.inputs[variable] == 0) return;
    if (!keeps_) run_hidden_layers(index, mask);
    squash_backward(schedule_.outputs[variable], width, lanes_, &soft_[step.row * kStride],
                    &grads_[step.row * kStride], logits_.data());
    const float* grad = logits_.data();
    for (int64_t layer = query_.layers; layer > 0; --layer) {
      const int64_t outputs = layer == query_.layers ? width : units_;
      float* out = &hidden_grads_[layer % 2 * units_ * kStride];
      gated_product(units_, outputs, lanes_,
                    row_major(weights(variable, layer), round_up(outputs, 16)), grad,
                    hidden(index, layer - 1), out);
      grad = out;
    }
    float* input = inputs_.data();
    gated_product<float>(query_.inputs[variable], units_, lanes_,
                         row_major(weights(variable, 0), units_), grad, nullptr, input);
    const Index* source = schedule_.sources.data + step.first_source;
    for (Index parent : schedule_.parents_of(variable)) {
      const int64_t row = *source++, entry = parent * n_ + variable;
      Vec<float> sum{};
      each_vector<float>(row < 0 ? 0 : schedule_.width(parent), lanes_, [&](int64_t at) {
        float* target = &grads_[row * kStride + at];
        sum += load(input + at) * load(&values_[row * kStride + at]);
        store(target, load(target) + mask[entry] * load(input + at));
      });
      slopes[entry] += lane_sum(sum);
      input += schedule_.width(parent) * kStride;
    }
  }

  const Query& query_;
  const Schedule& schedule_;
  const int64_t n_, columns_, units_, steps_, hidden_size_;
  const bool keeps_;
  Aligned<float> hidden_, hidden_grads_, inputs_, logits_, values_, soft_, grads_, forms_;
  int64_t count_ = 0, lanes_ = 0;
};

void query_slopes(In<Index> columns, In<Index> outputs, In<Index> parent_offsets, In<Index> parents,
                  In<Index> step_offsets, In<Index> steps, In<Index> sources, In<Index> results,
                  int64_t rows, In<float> parameters, int64_t units, int64_t layers,
                  In<float> masks, In<float> logit_noise, In<float> fixed,
                  In<int64_t> form_variables, In<float> worths, In<float> constants,
                  Out<float> sums, Out<float> slopes) {
  const char* message = "the shapes disagree";
  const Schedule schedule{columns, outputs, parent_offsets, parents, step_offsets,
                          steps,   sources, results,        rows};
  schedule.check();
  const int64_t n = schedule.variables(), width = schedule.column_count();
  require(step_offsets.size == 2 && units > 0 && units % 16 == 0 && layers > 0, message);
  require(masks.size == elements({sums.size, n, n}) && slopes.size == masks.size, message);
  require(logit_noise.size % width == 0 && fixed.size == width, message);
  require(constants.size == form_variables.size && worths.size == elements({constants.size, width}),
          message);
  require_indices(form_variables, n, message);
  for (int64_t variable : form_variables) require(results[variable] >= 0, message);

  Query query{schedule, parameters, logit_noise, fixed, form_variables,
              worths,   constants,  units,       layers};
  for (int64_t v = 0; v < n; ++v) {
    int64_t inputs = 0;
    for (Index parent : schedule.parents_of(v)) inputs += schedule.width(parent);
    require(inputs <= width, message);
    query.inputs.push_back(inputs);
    query.starts.push_back(query.starts[v] + mlp_size(inputs, schedule.width(v), units, layers));
  }
  require(parameters.size == query.starts[n], message);

  std::fill(slopes.begin(), slopes.end(), 0);
  const int64_t samples = logit_noise.size / width, work = sums.size * samples * steps.size * units;
  Dealer dealer(sums.size);
  for_each_worker(std::min(workers_for(sums.size, 1), workers_for(work, 1 << 18)), [&](int) {
    Pass pass(query);
    dealer.take_each([&](int64_t b) {
      double sum = 0;
      for (int64_t first = 0; first < samples; first += kTile) {
        sum += pass.run(&masks[b * n * n], first, &slopes[b * n * n]);
      }
      sums[b] = float(sum);
    });
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<query_slopes>("query_slopes"))

}  // namespace maskedncm::MASKEDNCM_ISA
