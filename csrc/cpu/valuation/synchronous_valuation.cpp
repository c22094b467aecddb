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

#include "cpu/valuation/valuation_backward.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using namespace valuation;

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
