// The attention model's fused training steps, and its conditional tables, for many networks at
// once. Defined by reference.attention_model.
//
// integers    A Job for each block, then the lists that they point to.
// floats      Their inputs. `results` gets each step's loss, or each row's distribution.
// state       Each network's parameters, Adam's two moments, and the parameters' running average.
// settings    Each job's betas, epsilon and weight decay, then each step's rate and average share.
// sums        Zero before and after.
// Work split  One block takes one network through all its steps, a tile of tokens at a time, so no
//             block waits for another and nothing returns to the host between steps.
// Repeatable  The only atomics add integers, so the same inputs on the same GPU give the same bits.
#include "cuda/attention_backward.cuh"
#include "cuda/attention_forward.cuh"
#include "maths/adam.h"

namespace maskedncm::cuda {
namespace {

constexpr int kMostThreads = 384;  // more would leave too few registers for each

struct Root {
  MASKEDNCM_SHARED float operator()(float x) const { return sqrtf(x); }
};

struct Shared {
  Job job;
  AdamStep<float> adam;
  float losses[kMostThreads / kWarp];
};
static_assert(sizeof(Job) == 70 * sizeof(int) && sizeof(Shared) <= 512, "as the launcher expects");

__device__ __forceinline__ Shared& load_job(const int* integers) {
  constexpr int fields = sizeof(Job) / sizeof(int);
  int* copy = shared_memory<int>();
  for_cells(1, fields, [&](int, int i) { copy[i] = integers[blockIdx.x * fields + i]; });
  __syncthreads();
  return *shared_memory<Shared>();
}

// Calls work(tile) for all the value tokens, or else for all the rows of `batch`.
template <class Work>
__device__ __forceinline__ void for_tiles(const Job& m, const int* batch, const Work& work) {
  const int each = batch ? m.draws : 1, total = batch ? m.slots : m.states;
  for (int first = 0, most = m.tile_tokens / each; first < total; first += most) {
    const int count = total - first < most ? total - first : most;
    work(Tile{batch ? batch + first : nullptr, first, count * each});
  }
}

__global__ void __launch_bounds__(kMostThreads, 1)
    attention_steps(float* results, const int* integers, const float* floats, float* scratch,
                    float* state, const double* settings, int64_t* sums) {
  Shared& shared = load_job(integers);
  const Job& m = shared.job;
  float* p = state + m.parameters;
  const Network n{m, integers, floats, p, scratch, reinterpret_cast<FixedSum*>(sums) + m.sums};
  for (int step = 0; step < m.steps; ++step) {
    const float* noise = floats + m.noise + step * m.variables * m.draws * m.noise_size;
    const double *optimiser = settings + m.settings, *schedule = optimiser + 4 + 2 * step;
    if (threadIdx.x == 0) {
      const AdamSettings own{optimiser[0], optimiser[1], optimiser[2], optimiser[3]};
      shared.adam = AdamStep<float>(own, schedule[0], int64_t(m.steps_done) + step + 1);
    }
    refresh_transposes(n);
    embed_noise(n, noise);
    // The value tokens go forward a second time, which is cheaper than keeping their activations.
    enum Pass { kValues, kRows, kValuesBackward, kPasses };
    float loss = 0;
#pragma unroll 1
    for (int pass = kValues; pass < kPasses; ++pass) {
      const int* batch = pass == kRows ? integers + m.batches + step * m.batch_stride : nullptr;
      for_tiles(m, batch, [&](Tile tile) {
        run_blocks(n, tile);
        if (pass == kRows) {
          run_heads(n, tile);
          loss += score_rows(n, tile, floats + m.weights + tile.first);
        }
        if (pass != kValues) run_backward(n, tile);
      });
    }
    embed_noise_backward(n, noise);
    const float share = float(schedule[1]);
    for_cells(m.size, 1, [&](int i, int) {
      float value = p[i], mean = p[m.size + i], square = p[2 * m.size + i];
      shared.adam.apply(take(n.sums + i), value, mean, square, Root{});
      p[i] = value, p[m.size + i] = mean, p[2 * m.size + i] = square;
      p[3 * m.size + i] = (1 - share) * p[3 * m.size + i] + share * value;
    });
    loss = block_reduce(loss, shared.losses);
    if (threadIdx.x == 0) results[m.results + step] = loss;
  }
}

// A job's parameters are among `floats`.
__global__ void __launch_bounds__(kMostThreads, 1)
    attention_probabilities(float* results, const int* integers, const float* floats,
                            float* scratch) {
  const Job& m = load_job(integers).job;
  const Network n{m, integers, floats, floats + m.parameters, scratch, nullptr};
  embed_noise(n, floats + m.noise);
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    for_tiles(m, pass ? integers + m.batches : nullptr, [&](Tile tile) {
      run_blocks(n, tile);
      if (!tile.rows) return;
      run_heads(n, tile);
      for_cells(tile.count / m.draws, m.most_states, [&](int i, int state) {
        const Network::Range place = n.range_at(m.result_offsets + tile.rows[i]);
        if (state >= place.count) return;
        const float* drawn = scratch + m.probabilities + i * m.draws * m.most_states + state;
        float sum = 0;
        for (int draw = 0; draw < m.draws; ++draw) sum += drawn[draw * m.most_states];
        results[m.results + place.first + state] = sum / float(m.draws);
      });
      __syncthreads();
    });
  }
}

// The model has no float64 form.
const Kernel steps("attention_steps<float>", attention_steps);
const Kernel probabilities("attention_probabilities<float>", attention_probabilities);

}  // namespace
}  // namespace maskedncm::cuda
