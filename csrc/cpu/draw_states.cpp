// One variable's states, drawn given its parents'. Defined by reference.draw_states.
//
// codes       [variables, rows]. The line `child` is written.
// cumulative  [table rows, states]: each table row's cumulative probabilities.
// A row's table row is `chosen[row]` or, when that is empty, its parents' codes times `strides`.
// Repeatable  Row r uses the uniform at counter r of (seed, stream), however the work is split.
#include <cmath>

#include "cpu/cell_index.h"
#include "cpu/random.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Words = Vec<std::uint32_t>;
using Levels = Vec<std::int32_t>;
constexpr int kWidth = kLanes<std::int32_t>, kMostSmallStates = 8;

// A table that fits in `vectors` vectors for each state, and is read by shuffling them. It draws
// codes of one byte, four rows to a lane, so that nothing is ever widened or narrowed.
template <int vectors>
class SmallTable {
 public:
  SmallTable(In<float> cumulative, int64_t states) : states_(states) {
    // A uniform is a level times 2^-24, so comparing levels gives the same answers.
    for (int64_t cell = 0; cell < cumulative.size; ++cell) {
      const float share = min(max(cumulative[cell], 0.0f), 1.0f);
      last_below_[cell % states][cell / states] = std::int32_t(std::ceil(share * 0x1p24f)) - 1;
    }
  }

  // `line` gives a variable's codes from the row `first` on.
  template <class Line>
  void draw_tile(const RandomStream random, int64_t first, const Line& line, In<int64_t> parents,
                 In<int64_t> strides, std::uint8_t* __restrict out) const {
    constexpr int count = kIndexTile / kVectorBytes;
    Words table_rows[count];
    MASKEDNCM_UNROLL
    for (Words& rows : table_rows) rows = Words{};
    for (int64_t i = 0; i < parents.size; ++i) {
      const std::uint8_t* codes = line(parents[i]);
      const std::uint32_t stride = std::uint32_t(strides[i]);
      _Pragma("GCC unroll 4") for (int at = 0; at < count; ++at) {
        table_rows[at] += Words(load(codes + at * kVectorBytes)) * stride;
      }
    }
    const Words lanes = RandomStream::counting(0) * 4 + std::uint32_t(first);
    Interleaved counters = Interleaved{}.each([&](auto, unsigned byte) { return lanes + byte; });
    for (const Words& rows : table_rows) {
      const Interleaved levels = random.bits(counters) >> 8;
      counters = counters + kVectorBytes;
      Words drawn{};
      for (int64_t state = 0; state + 1 < states_; ++state) {
        MASKEDNCM_UNROLL
        for (int byte = 0; byte < 4; ++byte) {
          const Levels limits = look_up(last_below_[state], rows >> 8 * byte);
          drawn += Words(Levels(levels.words[byte]) > limits) & (1u << 8 * byte);
        }
      }
      store(out, Vec<std::uint8_t>(drawn));
      out += kVectorBytes;
    }
  }

 private:
  // Only the low bits of an index count.
  static MASKEDNCM_INLINE Levels look_up(const std::int32_t* table, Words index) {
#if defined(__GNUC__) && !defined(__clang__)
    if constexpr (vectors == 1) return __builtin_shuffle(load(table), index);
    return __builtin_shuffle(load(table), load(table + kWidth), index);
#else
    Levels found{};
    for (int lane = 0; lane < kWidth; ++lane) found[lane] = table[index[lane] % (vectors * kWidth)];
    return found;
#endif
  }

  int64_t states_;
  alignas(64) std::int32_t last_below_[kMostSmallStates][2 * kWidth] = {};
};

template <class Code>
void draw_from_any_table(const RandomStream& random, In<float> cumulative, int64_t states,
                         const std::uint32_t* table_row, int64_t first, int64_t count,
                         Code* __restrict out) {
  alignas(64) float uniforms[kIndexTile];
  random.fill_uniforms(std::uint32_t(first), kIndexTile, uniforms);
  for (int64_t row = 0; row < count; ++row) {
    const float* own = &cumulative[table_row[row] * states];
    std::uint32_t passed = 0;
    for (int64_t s = 0; s + 1 < states; ++s) passed += uniforms[row] >= own[s];
    out[row] = Code(passed);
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

  const RandomStream random(seed, stream);
  const auto line_from = [&](int64_t first) {
    return [&codes, rows, first](int64_t variable) { return &codes[variable * rows + first]; };
  };
  const auto for_each_tile = [&](int64_t tiles, const auto& draw) {
    constexpr int64_t run = 16;  // tiles in a row, for the prefetcher
    Dealer dealer((tiles + run - 1) / run);
    for_each_worker(workers_for(tiles, run), [&](int) {
      dealer.take_each([&](int64_t i) {
        for (int64_t tile = i * run; tile < std::min(tiles, (i + 1) * run); ++tile) draw(tile);
      });
    });
  };

  int64_t done = 0;
  if constexpr (sizeof(Code) == 1) {
    const auto draw_whole_tiles = [&](const auto& table) {
      for_each_tile(rows / kIndexTile, [&](int64_t tile) {
        const auto line = line_from(tile * kIndexTile);
        table.draw_tile(random, tile * kIndexTile, line, parents, strides, line(child));
      });
      done = rows / kIndexTile * kIndexTile;
    };
    if (chosen.empty() && states <= kMostSmallStates && table_rows <= 2 * kWidth) {
      table_rows <= kWidth ? draw_whole_tiles(SmallTable<1>(cumulative, states))
                           : draw_whole_tiles(SmallTable<2>(cumulative, states));
    }
  }
  for_each_tile((rows - done + kIndexTile - 1) / kIndexTile, [&](int64_t tile) {
    const int64_t first = done + tile * kIndexTile, count = std::min(kIndexTile, rows - first);
    alignas(64) std::uint32_t table_row[kIndexTile];
    if (chosen.empty()) {
      cell_indices(line_from(first), parents.data, strides.data, parents.size, count, table_rows,
                   table_row);
    } else {
      std::copy_n(&chosen[first], count, table_row);
    }
    draw_from_any_table(random, cumulative, states, table_row, first, count,
                        line_from(first)(child));
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<draw_states<std::uint8_t>>("draw_states"),
                 kernel<draw_states<std::uint16_t>>("draw_states"))

}  // namespace maskedncm::MASKEDNCM_ISA
