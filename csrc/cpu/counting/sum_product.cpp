// Variable elimination: the product of factors, summed over all but the first `kept` variables.
// Defined by reference.sum_product.
//
// sizes    Each variable's number of states.
// scopes   Each factor's variables, in CSR form. The last varies fastest.
// tables   The factors, end to end.
// result   The table over the kept variables.
// Order    Greedy, by least fill-in or by smallest table, whichever costs less in all.
// Limits   It returns 0 without working when a step would hold more than `most_cells`, or all
//          steps would visit more than `most_work`.
#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include "cpu/common/simd.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Scope = std::vector<int>;

constexpr double kWorthPlanning = 1e4;  // under which counting fill-in costs more than it saves

struct Factor {
  Scope scope;
  const double* table;
  Aligned<double> storage;
};

struct Plan {
  std::vector<int> order;
  double work = 0, largest = 0;
};

bool holds(const Scope& sorted, int variable) {
  return std::binary_search(sorted.begin(), sorted.end(), variable);
}

void add(Scope& sorted, int variable) {
  const auto place = std::lower_bound(sorted.begin(), sorted.end(), variable);
  if (place == sorted.end() || *place != variable) sorted.insert(place, variable);
}

void connect(std::vector<Scope>& neighbours, const Scope& clique) {
  for (int a : clique) {
    for (int b : clique) {
      if (a != b) add(neighbours[a], b);
    }
  }
}

Plan greedy_plan(std::vector<Scope> neighbours, In<int64_t> sizes, int kept, bool by_fill,
                 double most_cells) {
  using Rank = std::tuple<double, double, int>;  // fill-in, cells, variable
  const auto rank = [&](int variable) {
    const Scope& around = neighbours[variable];
    double fill = 0, cells = 1;
    for (int other : around) cells *= double(sizes[other]);
    if (cells > most_cells) return Rank{1e300, cells, variable};
    for (std::size_t i = 0; by_fill && i < around.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (!holds(neighbours[around[i]], around[j])) {
          fill += double(sizes[around[i]] * sizes[around[j]]);
        }
      }
    }
    return Rank{fill, cells, variable};
  };
  std::vector<Rank> ranks(sizes.size);
  std::set<Rank> queue;
  for (int v = kept; v < sizes.size; ++v) queue.insert(ranks[v] = rank(v));

  Plan plan;
  while (!queue.empty() && plan.largest <= most_cells) {
    const auto [fill, cells, variable] = *queue.begin();
    queue.erase(queue.begin());
    plan.order.push_back(variable);
    plan.work += cells * double(sizes[variable]);
    plan.largest = std::max(plan.largest, cells);
    const Scope around = std::move(neighbours[variable]);
    for (int other : around) {
      Scope& own = neighbours[other];
      own.erase(std::lower_bound(own.begin(), own.end(), variable));
    }
    connect(neighbours, around);
    for (int other : around) {
      if (other < kept) continue;
      queue.erase(ranks[other]);
      queue.insert(ranks[other] = rank(other));
    }
  }
  if (plan.largest > most_cells) plan.work = 1e300;
  return plan;
}

// One line of a sum of products of `count` factors. With few, each product stays in a register.
template <int fixed_count>
void sum_line(int64_t count, const double* const* starts, const std::int32_t* offsets,
              const int64_t* strides, int64_t terms, int64_t line, double* __restrict sums) {
  if (fixed_count) count = fixed_count;
  // Four cells at a time, so that their additions overlap. The last few may be done twice.
  constexpr int kCells = 4;
  for (int64_t first = 0; first < line; first += kCells) {
    int64_t cells[kCells];
    double totals[kCells] = {};
    MASKEDNCM_UNROLL
    for (int j = 0; j < kCells; ++j) cells[j] = std::min(first + j, line - 1);
    for (int64_t term = 0; term < terms; ++term) {
      double products[kCells] = {1, 1, 1, 1};
      _Pragma("GCC unroll 3") for (int64_t f = 0; f < count; ++f) {
        const double* table = starts[f] + term * strides[f];
        MASKEDNCM_UNROLL
        for (int j = 0; j < kCells; ++j) products[j] *= table[offsets[f * line + cells[j]]];
      }
      MASKEDNCM_UNROLL
      for (int j = 0; j < kCells; ++j) totals[j] += products[j];
    }
    MASKEDNCM_UNROLL
    for (int j = 0; j < kCells; ++j) sums[cells[j]] = totals[j];
  }
}

// out[scope] = the product of `factors`, summed over `summed` (-1 for none).
void multiply(const std::vector<Factor>& factors, const Scope& scope, int summed, In<int64_t> sizes,
              double* out) {
  const int64_t count = int64_t(factors.size()), axes = int64_t(scope.size());
  // strides[axis * count + factor], with the summed variable as one more axis.
  std::vector<int64_t> strides((axes + 1) * count);
  for (int64_t f = 0; f < count; ++f) {
    int64_t stride = 1;
    for (auto v = factors[f].scope.rbegin(); v != factors[f].scope.rend(); ++v) {
      strides[(std::find(scope.begin(), scope.end(), *v) - scope.begin()) * count + f] = stride;
      stride *= sizes[*v];
    }
  }
  // The last axes make a line, for which each factor's offsets are listed once.
  int64_t outer_axes = axes, line = 1, lines = 1;
  while (outer_axes > 0 && line < 64) line *= sizes[scope[--outer_axes]];
  for (int64_t axis = 0; axis < outer_axes; ++axis) lines *= sizes[scope[axis]];
  std::vector<std::int32_t> offsets(count * line);
  for (int64_t f = 0; f < count; ++f) {
    std::int32_t* own = &offsets[f * line];
    for (int64_t axis = axes - 1, done = 1; axis >= outer_axes; done *= sizes[scope[axis--]]) {
      for (int64_t i = done; i < done * sizes[scope[axis]]; ++i) {
        own[i] = own[i - done] + std::int32_t(strides[axis * count + f]);
      }
    }
  }

  const int64_t terms = summed < 0 ? 1 : sizes[summed];
  const auto sum = count == 1   ? sum_line<1>
                   : count == 2 ? sum_line<2>
                   : count == 3 ? sum_line<3>
                                : sum_line<0>;
  parallel_for(lines, 1 + (1 << 15) / (line * terms), [&](int64_t begin, int64_t end, int) {
    std::vector<const double*> starts(count);
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t f = 0; f < count; ++f) starts[f] = factors[f].table;
      for (int64_t axis = outer_axes - 1, rest = index; axis >= 0; rest /= sizes[scope[axis--]]) {
        const int64_t state = rest % sizes[scope[axis]];
        for (int64_t f = 0; f < count; ++f) starts[f] += state * strides[axis * count + f];
      }
      sum(count, starts.data(), offsets.data(), strides.data() + axes * count, terms, line,
          out + index * line);
    }
  });
}

int64_t cells_of(const Scope& scope, In<int64_t> sizes) {
  int64_t cells = 1;
  for (int variable : scope) cells = elements({cells, sizes[variable]});
  require(cells > 0 && cells <= INT32_MAX, "a table's size is invalid");
  return cells;
}

int64_t sum_product(In<int64_t> sizes, In<int64_t> scope_offsets, In<int64_t> scopes,
                    In<double> tables, int64_t kept, double most_cells, double most_work,
                    Out<double> result) {
  require_offsets(scope_offsets, scopes.size, "the scopes' offsets are invalid");
  require_indices(scopes, sizes.size, "a scope names no variable");
  require(kept >= 0 && kept <= sizes.size && sizes.size < INT32_MAX, "the kept count is invalid");
  Scope final_scope(kept);
  for (int v = 0; v < kept; ++v) final_scope[v] = v;
  require(result.size == cells_of(final_scope, sizes), "the result has the wrong size");
  for (int v = 0; v < sizes.size; ++v) cells_of({v}, sizes);

  std::vector<Factor> factors(scope_offsets.size - 1);
  std::vector<Scope> neighbours(sizes.size);
  int64_t used = 0;
  for (std::size_t f = 0; f < factors.size(); ++f) {
    factors[f].scope.assign(scopes.data + scope_offsets[f], scopes.data + scope_offsets[f + 1]);
    factors[f].table = tables.data + used;
    used += cells_of(factors[f].scope, sizes);
    require(used <= tables.size, "the tables are too short");
    connect(neighbours, factors[f].scope);
  }

  Plan plan = greedy_plan(neighbours, sizes, int(kept), false, most_cells);
  if (plan.work > kWorthPlanning) {
    Plan other = greedy_plan(neighbours, sizes, int(kept), true, most_cells);
    if (other.work < plan.work) plan = std::move(other);
  }
  if (plan.work > most_work) return 0;

  // A factor waits in the bucket of the first of its variables to go.
  const std::size_t steps = plan.order.size();
  std::vector<std::size_t> turn(sizes.size, steps);
  for (std::size_t step = 0; step < steps; ++step) turn[plan.order[step]] = step;
  std::vector<std::vector<Factor>> buckets(steps + 1);
  const auto file = [&](Factor factor) {
    std::size_t first = steps;
    for (int variable : factor.scope) first = std::min(first, turn[variable]);
    buckets[first].push_back(std::move(factor));
  };
  for (Factor& factor : factors) file(std::move(factor));

  for (std::size_t step = 0; step < steps; ++step) {
    const std::vector<Factor> bucket = std::move(buckets[step]);
    Factor message;
    for (const Factor& factor : bucket) {
      for (int variable : factor.scope) {
        if (variable != plan.order[step]) add(message.scope, variable);
      }
    }
    message.storage = Aligned<double>(cells_of(message.scope, sizes), false);
    message.table = message.storage.data();
    multiply(bucket, message.scope, plan.order[step], sizes, message.storage.data());
    file(std::move(message));
  }
  multiply(buckets[steps], final_scope, -1, sizes, result.data);
  return 1;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<sum_product>("sum_product"))

}  // namespace maskedncm::MASKEDNCM_ISA
