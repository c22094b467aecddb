// One variable's states, drawn given its parents'. Defined by reference.draw_states.
//
// codes       [variables, rows]. The line `child` is written.
// cumulative  [table rows, states]: each table row's cumulative probabilities.
// A row's table row is `chosen[row]` or, when that is empty, its parents' codes times `strides`.
// Repeatable  Row r uses the uniform at counter r of (seed, stream), however the work is split.
#include "cpu/cell_index.h"
#include "cpu/random.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kWidth = kLanes<float>;
using Indices = Vec<std::uint32_t>;

// table[index] in each lane, from a table of two vectors.
MASKEDNCM_INLINE Vec<float> look_up(const float* table, Indices index) {
#if defined(__GNUC__) && !defined(__clang__)
  return __builtin_shuffle(load(table), load(table + kWidth), index);
#else
  Vec<float> found{};
  for (int lane = 0; lane < kWidth; ++lane) found[lane] = table[index[lane]];
  return found;
#endif
}

// Counts in `drawn` the rows whose uniform is at or past their table row's threshold.
template <bool is_first>
MASKEDNCM_INLINE void count_passed(const float* __restrict thresholds, const float* uniforms,
                                   const std::uint32_t* table_row,
                                   std::uint32_t* __restrict drawn) {
  _Pragma("GCC unroll 4") for (int64_t at = 0; at < kIndexTile; at += kWidth) {
    const auto passed = Indices(load(uniforms + at) >= look_up(thresholds, load(table_row + at)));
    store(drawn + at, (is_first ? Indices{} : load(drawn + at)) - passed);
  }
}

template <class Code>
void draw_states(Out<Code> codes, int64_t rows, int64_t child, In<int64_t> parents,
                 In<int64_t> strides, In<int64_t> chosen, In<float> cumulative, int64_t states,
                 int64_t seed, int64_t stream) {
  require(rows > 0 && rows <= UINT32_MAX && codes.size % rows == 0 &&
              parents.size == strides.size && (chosen.empty() || chosen.size == rows),
          "the shapes disagree");
  require(states > 0 && states - 1 <= std::numeric_limits<Code>::max() && !cumulative.empty() &&
              cumulative.size % states == 0 && cumulative.size <= INT32_MAX,
          "the table has the wrong shape");
  const int64_t table_rows = cumulative.size / states;
  require(child >= 0 && child < codes.size / rows, "the child is no variable");
  require_indices(parents, codes.size / rows, "a parent is no variable");
  require_indices(chosen, table_rows, "a chosen row is not in the table");

  // A small table is held state by state in vectors, and read by shuffling.
  const bool in_registers = table_rows <= 2 * kWidth && states >= 2 && states <= 8;
  alignas(64) float by_state[8][2 * kWidth] = {};
  for (int64_t cell = 0; in_registers && cell < cumulative.size; ++cell) {
    by_state[cell % states][cell / states] = cumulative[cell];
  }

  parallel_for((rows + kIndexTile - 1) / kIndexTile, 16, [&](int64_t begin, int64_t end, int) {
    alignas(64) std::uint32_t table_row[kIndexTile] = {}, drawn[kIndexTile] = {};
    alignas(64) float uniforms[kIndexTile];
    const RandomStream random(seed, stream);
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t first = tile * kIndexTile, count = std::min(kIndexTile, rows - first);
      if (chosen.empty()) {
        cell_indices<Code>(codes.data + first, rows, parents.data, strides.data, parents.size,
                           count, table_rows, table_row);
      } else {
        std::copy_n(&chosen[first], count, table_row);
      }
      random.fill_uniforms(std::uint32_t(first), kIndexTile, uniforms);
      if (in_registers) {
        count_passed<true>(by_state[0], uniforms, table_row, drawn);
        for (int64_t s = 1; s + 1 < states; ++s)
          count_passed<false>(by_state[s], uniforms, table_row, drawn);
      } else {
        for (int64_t row = 0; row < count; ++row) {
          const float* own = &cumulative[table_row[row] * states];
          std::uint32_t passed = 0;
          for (int64_t s = 0; s + 1 < states; ++s) passed += uniforms[row] >= own[s];
          drawn[row] = passed;
        }
      }
      Code* __restrict out = &codes[child * rows + first];
      for (int64_t row = 0; row < count; ++row) out[row] = Code(drawn[row]);
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<draw_states<std::uint8_t>>("draw_states"),
                 kernel<draw_states<std::uint16_t>>("draw_states"))

}  // namespace maskedncm::MASKEDNCM_ISA
