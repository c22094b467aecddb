// Adam steps on the loss of DualLatentVAE: forward, backward and update, one minibatch after
// another. Defined by models.dual_latent.training.TorchVaeTrainer.
//
// data        [rows, variables]. `visible` is false for each column withheld from the encoder.
// order       The rows to visit, `batch` at a time; the last batch may be short.
// noise       [order.size, 2 * latent]: the reparameterisation's draws, in that order.
// parameters  Weight and bias of the three encoder and three decoder layers, then the transposes
//             of the directed and bidirected matrices. `moments` is Adam's two, laid out likewise.
// rates       The learning rate of each step. `first_step` counts the steps taken before.
// sums        Gains each of models.dual_latent_loss.LOSS_TERMS, times the rows of its batch.
// Dropout     Hidden layer l keeps unit u of batch row r when uniform(r * width + u) >= dropout
//             in RandomStream(seed, 4 * step + l).
// Work split  Each worker takes some rows of the batch, and keeps a gradient of its own.
#include <vector>

#include "cpu/common/adam.h"
#include "cpu/common/random.h"
#include "cpu/discovery/dense_layer.h"
#include "cpu/discovery/mixed_graph_loss.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Floats = Vec<float>;
constexpr int kWidth = kLanes<float>;
constexpr int64_t kHidden[4] = {128, 64, 64, 128}, kRowsPerWorker = 32;
constexpr float kLeak = 0.3f;
enum Sum { kLoss, kReconstruction, kKl, kCausal = 4, kGraphTerms, kSums = 13 };
enum Layer { kEncoder, kHeads = 2, kDecoder, kOutput = 5, kGuides };

struct Network {
  int64_t variables, latent, size = 0;
  std::vector<DenseLayer> layers;

  Network(int64_t variables, int64_t latent) : variables(variables), latent(latent) {
    const int64_t widths[2][4] = {{variables, kHidden[0], kHidden[1], 4 * latent},
                                  {2 * latent, kHidden[2], kHidden[3], variables}};
    for (const auto& half : widths) {
      for (int i = 0; i < 3; ++i) layers.emplace_back(half[i], half[i + 1], true, size);
    }
    for (int side = 0; side < 2; ++side) layers.emplace_back(latent, latent, false, size);
  }
};

// One step's settings, and its slices of `order` and `noise`.
struct Batch {
  const float* data;
  const bool* visible;
  const int64_t* order;
  const float* noise;
  int64_t rows, seed, step;
  float dropout, kl_weight;
};

class Worker {
 public:
  Aligned<float> gradient;
  double squared_error = 0, kl[2] = {};

  Worker(const Network& network, int64_t rows)
      : gradient(network.size),
        network_(network),
        x_(rows, network.variables),
        error_(rows, network.variables),
        heads_(rows, 4 * network.latent),
        d_heads_(rows, 4 * network.latent),
        mean_(rows, 2 * network.latent),
        spread_(rows, 2 * network.latent),
        z_(rows, 2 * network.latent),
        d_z_(rows, 2 * network.latent) {
    int64_t largest = 0;
    for (const DenseLayer& layer : network.layers)
      largest = std::max(largest, layer.scratch_size());
    scratch_ = Aligned<float>(largest);
    for (int64_t width : kHidden) {
      hidden_.emplace_back(rows, width);
      slopes_.emplace_back(rows, width);
      d_hidden_.emplace_back(rows, width);
    }
  }

  // The gradient of the batch's mean loss that comes from its rows [first, last).
  void run(const Batch& batch, int64_t first, int64_t last) {
    batch_ = batch, first_ = first, rows_ = last - first;
    forward();
    backward();
  }

 private:
  const Network& network_;
  Batch batch_{};
  int64_t first_ = 0, rows_ = 0;
  PaddedRows x_, error_, heads_, d_heads_, mean_, spread_, z_, d_z_;
  std::vector<PaddedRows> hidden_, slopes_, d_hidden_;
  Aligned<float> scratch_;

  const float* data_row(int64_t row) const {
    return batch_.data + batch_.order[first_ + row] * network_.variables;
  }
  const float* noise_row(int64_t row) const {
    return batch_.noise + (first_ + row) * 2 * network_.latent;
  }

  void forward() {
    const auto& layers = network_.layers;
    const int64_t latent = network_.latent;
    for (int64_t row = 0; row < rows_; ++row) {
      const float* values = data_row(row);
      for (int64_t j = 0; j < network_.variables; ++j) {
        x_[row][j] = batch_.visible[j] ? values[j] : 0;
      }
    }
    layers[kEncoder].forward(rows_, x_, hidden_[0]);
    activate<true>(0);
    layers[kEncoder + 1].forward(rows_, hidden_[0], hidden_[1]);
    activate<true>(1);
    layers[kHeads].forward(rows_, hidden_[1], heads_);
    for (int side = 0; side < 2; ++side) {
      layers[kGuides + side].forward(rows_, {heads_, side * latent}, {mean_, side * latent});
      kl[side] = draw_latents(side * latent);
    }
    layers[kDecoder].forward(rows_, z_, hidden_[2]);
    activate<false>(2);
    layers[kDecoder + 1].forward(rows_, hidden_[2], hidden_[3]);
    activate<false>(3);
    layers[kOutput].forward(rows_, hidden_[3], error_);
  }

  // ELU or leaky ReLU, then dropout, in place. Keeps the slope of the two together.
  template <bool elu>
  void activate(int layer) {
    const RandomStream random(batch_.seed, 4 * batch_.step + layer);
    const int64_t width = kHidden[layer];
    const float dropout = batch_.dropout;
    const Floats boost = splat(1 / (1 - dropout)), one = splat(1.f);
    for (int64_t row = 0; row < rows_; ++row) {
      float *values = hidden_[layer][row], *slopes = slopes_[layer][row];
      const auto counter = std::uint32_t((first_ + row) * width);
      for (int64_t j = 0; j < width; j += kWidth) {
        const Floats scale = random.consecutive_uniforms(counter + j) >= dropout ? boost : Floats{};
        const Floats a = load(values + j);
        const Floats low_slope = elu ? vector_exp(min(Floats{}, a)) : splat(kLeak);
        store(values + j, scale * (a > 0 ? a : elu ? low_slope - 1 : low_slope * a));
        store(slopes + j, scale * (a > 0 ? one : low_slope));
      }
    }
  }

  // Draws the latent space that starts at this column, and returns its KL summed over the rows.
  double draw_latents(int64_t start) {
    const int64_t latent = network_.latent;
    Floats lanes{}, twice_kl{};
    for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t j = start; j < start + latent; j += kWidth) {
        const int64_t left = start + latent - j;
        const auto inside = lanes < float(left);
        const Floats log_variance = inside ? load(heads_[row] + 2 * latent + j) : Floats{};
        const Floats mean = inside ? load(mean_[row] + j) : Floats{};
        const Floats spread = vector_exp(0.5f * log_variance);
        store(spread_[row] + j, spread);
        store(z_[row] + j, mean + spread * load_first(noise_row(row) + j, left));
        twice_kl += mean * mean + (spread * spread - 1) - log_variance;
      }
    }
    return 0.5 * lane_sum(twice_kl);
  }

  void backward() {
    const int64_t latent = network_.latent;
    const float per_row = 1.f / batch_.rows;
    squared_error = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const float* target = data_row(row);
      float sum = 0;
      for (int64_t j = 0; j < network_.variables; ++j) {
        const float error = error_[row][j] - target[j];
        sum += error * error;
        error_[row][j] = 2 * per_row * error;
      }
      squared_error += sum;
    }
    back_to_hidden(kOutput, 3, error_);
    back_to_hidden(kDecoder + 1, 2, d_hidden_[3]);
    back_through(kDecoder, z_, d_hidden_[2], d_z_);

    // From here on, mean_ and spread_ hold the gradients of the mean and the log variance.
    const float kl_slope = batch_.kl_weight * per_row;
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t j = 0; j < 2 * latent; j += kWidth) {
        const Floats d_z = load(d_z_[row] + j), spread = load(spread_[row] + j);
        const Floats noise = load_first(noise_row(row) + j, 2 * latent - j);
        store(mean_[row] + j, d_z + kl_slope * load(mean_[row] + j));
        store(spread_[row] + j, 0.5f * (d_z * noise * spread + kl_slope * (spread * spread - 1)));
      }
    }
    for (int64_t start : {int64_t(0), latent}) {
      back_through(kGuides + (start > 0), {heads_, start}, {mean_, start}, {d_heads_, start});
    }
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(spread_[row], 2 * latent, d_heads_[row] + 2 * latent);
    }
    back_to_hidden(kHeads, 1, d_heads_);
    back_to_hidden(kEncoder + 1, 0, d_hidden_[1]);
    network_.layers[kEncoder].weight_gradient(rows_, x_, d_hidden_[0], gradient.data(),
                                              scratch_.data());
  }

  void back_through(int layer, ColumnRange x, ColumnRange dy, ColumnRange dx) {
    network_.layers[layer].weight_gradient(rows_, x, dy, gradient.data(), scratch_.data());
    network_.layers[layer].input_gradient(rows_, dy, dx);
  }

  // Back through a layer, and then through the activation of the hidden layer that fed it.
  void back_to_hidden(int layer, int hidden, ColumnRange dy) {
    back_through(layer, hidden_[hidden], dy, d_hidden_[hidden]);
    for (int64_t row = 0; row < rows_; ++row) {
      float *values = d_hidden_[hidden][row], *slopes = slopes_[hidden][row];
      for (int64_t j = 0; j < kHidden[hidden]; j += kWidth) {
        store(values + j, load(values + j) * load(slopes + j));
      }
    }
  }
};

// Adam with torch's defaults, on the sum of the first `used` workers' gradients.
void adam_step(const std::vector<Worker>& workers, int used, double rate, int64_t step,
               Out<float> parameters, float* moments) {
  const AdamStep<float> adam(AdamSettings{}, rate, step + 1);
  const int64_t count = parameters.size;
  parallel_for(
      round_up(count, kWidth) / kWidth, 8192 / kWidth, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin * kWidth; i < end * kWidth; i += kWidth) {
          Floats g = load(&workers[0].gradient[i]);
          for (int worker = 1; worker < used; ++worker) g += load(&workers[worker].gradient[i]);
          adam_update(adam, g, &parameters[i], moments + i, moments + count + i, count - i);
        }
      });
}

void dual_latent_steps(In<float> data, In<bool> visible, In<int64_t> order, In<float> noise,
                       int64_t latent, int64_t batch, double dropout, double kl_weight,
                       double causal_weight, In<double> graph_weights, In<double> rates,
                       int64_t seed, int64_t first_step, Out<float> parameters, Out<float> moments,
                       Out<double> sums) {
  const int64_t variables = visible.size;
  require(variables > 0 && latent > 0 && batch > 0 && first_step >= 0 && first_step < (1ll << 60) &&
              dropout >= 0 && dropout < 1,
          "a setting is out of range");
  batch = std::max<int64_t>(std::min(batch, order.size), 1);
  require(data.size % variables == 0 && noise.size == elements({order.size, 2, latent}) &&
              rates.size == round_up(order.size, batch) / batch && sums.size == kSums &&
              graph_weights.size == MixedGraphLoss::kTerms && moments.size == 2 * parameters.size &&
              parameters.size > elements({2, latent, latent}),
          "the shapes disagree");
  require_indices(order, data.size / variables, "a row is out of range");
  Network network(variables, latent);
  require(parameters.size == network.size, "the parameters do not fit the network");

  const int most_workers = workers_for(batch, kRowsPerWorker);
  const int64_t rows_each = round_up(batch, most_workers) / most_workers;
  std::vector<Worker> workers;
  for (int i = 0; i < most_workers; ++i) workers.emplace_back(network, rows_each);
  MixedGraphLoss graph_loss(latent);
  MixedGraphLoss::Terms weights;
  for (int i = 0; i < MixedGraphLoss::kTerms; ++i) weights[i] = causal_weight * graph_weights[i];
  const int64_t guides = network.layers[kGuides].offset();

  for (int64_t step = 0; step < rates.size; ++step) {
    const int64_t start = step * batch, rows = std::min(batch, order.size - start);
    const Batch current{
        data.data,         visible.data,   &order[start],   &noise[start * 2 * latent], rows, seed,
        first_step + step, float(dropout), float(kl_weight)};
    parallel_for(network.layers.size(), 2, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) network.layers[i].refresh(parameters.data);
    });
    const int used = int(round_up(rows, rows_each) / rows_each);
    for_each_worker(used, [&](int worker) {
      workers[worker].run(current, worker * rows_each, std::min(rows, (worker + 1) * rows_each));
    });
    // Every term is the same for a matrix and its transpose.
    const auto terms = graph_loss(&parameters[guides], weights, &workers[0].gradient[guides]);
    adam_step(workers, used, rates[step], current.step, parameters, moments.data);

    for (int worker = 0; worker < used; ++worker) {
      const Worker& done = workers[worker];
      sums[kReconstruction] += done.squared_error;
      for (int side = 0; side < 2; ++side) sums[kKl + side] += done.kl[side];
      sums[kLoss] += done.squared_error + kl_weight * (done.kl[0] + done.kl[1]);
    }
    for (int i = 0; i < MixedGraphLoss::kTerms; ++i) {
      sums[kGraphTerms + i] += rows * terms[i];
      if (graph_weights[i] != 0) sums[kCausal] += rows * graph_weights[i] * terms[i];
      if (weights[i] != 0) sums[kLoss] += rows * weights[i] * terms[i];
    }
  }
}

}  // namespace

MASKEDNCM_EXPORT(kernel<dual_latent_steps>("dual_latent_steps"))

}  // namespace maskedncm::MASKEDNCM_ISA
