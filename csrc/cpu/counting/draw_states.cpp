// Variables' states, each drawn given its parents'. Defined by reference.draw_states.
//
// codes       [variables, rows]. The lines of `children` are written, in that order.
// parents     Each child's, in CSR form. A row's table row is their codes times `strides`.
// chosen      [rows] of table rows to use instead, for a single child, or empty.
// cumulative  Each child's [table rows, states] of cumulative probabilities, in CSR form.
// Work split  A thread takes a run of rows through every child, so that parents are in its cache.
// Repeatable  Row r uses the uniform at counter r of (seed, stream), however the work is split.
#include <cmath>
#include <vector>

#include "cpu/common/random.h"
#include "cpu/counting/cell_index.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Words = Vec<std::uint32_t>;
using Levels = Vec<std::int32_t>;
constexpr int kWidth = kLanes<std::int32_t>, kMostSmallStates = 8;
constexpr int64_t kRun = 16 * kIndexTile;

// Only the low bits of an index count.
template <int vectors>
MASKEDNCM_INLINE Levels look_up(Levels low, Levels high, Words index) {
#if defined(__GNUC__) && !defined(__clang__)
  if constexpr (vectors == 1) return __builtin_shuffle(low, index);
  return __builtin_shuffle(low, high, index);
#else
  Levels found{};
  for (int lane = 0; lane < kWidth; ++lane) {
    found[lane] = (index[lane] & kWidth && vectors > 1 ? high : low)[index[lane] % kWidth];
  }
  return found;
#endif
}

template <class Code>
class Mechanism {
 public:
  Mechanism(Out<Code> codes, int64_t rows, int64_t child, In<int64_t> parents, In<int64_t> strides,
            In<int64_t> chosen, In<float> cumulative, int64_t states, RandomStream random)
      : codes_(codes.data),
        rows_(rows),
        child_(child),
        states_(states),
        parents_(parents),
        strides_(strides),
        chosen_(chosen),
        cumulative_(cumulative),
        random_(random) {
    require(states > 0 && states - 1 <= std::numeric_limits<Code>::max() && !cumulative.empty() &&
                cumulative.size % states == 0 && cumulative.size <= INT32_MAX,
            "a table has the wrong shape");
    table_rows_ = cumulative.size / states;
    require_indices(chosen, table_rows_, "a chosen row is not in the table");
    is_small_ =
        chosen.empty() && states > 1 && states <= kMostSmallStates && table_rows_ <= 2 * kWidth;
    // A uniform is a level times 2^-24, so comparing levels gives the same answers.
    for (int64_t cell = 0; is_small_ && cell < cumulative.size; ++cell) {
      const float share = min(max(cumulative[cell], 0.0f), 1.0f);
      last_below_[cell % states][cell / states] = std::int32_t(std::ceil(share * 0x1p24f)) - 1;
    }
  }

  void draw(int64_t begin, int64_t end) const {
    if constexpr (sizeof(Code) == 1) {
      for (; is_small_ && end - begin >= kIndexTile; begin += kIndexTile) {
        table_rows_ <= kWidth ? draw_by_shuffling<1>(begin) : draw_by_shuffling<2>(begin);
      }
    }
    for (; begin < end; begin += kIndexTile)
      draw_one_by_one(begin, std::min(kIndexTile, end - begin));
  }

 private:
  Code* line(int64_t variable, int64_t first) const { return codes_ + variable * rows_ + first; }

  // For a table that fits in `vectors` vectors for each state. A lane holds four rows' bytes, so
  // that nothing is ever widened or narrowed.
  template <int vectors>
  void draw_by_shuffling(int64_t first) const {
    constexpr int count = kIndexTile / kVectorBytes;
    Words table_rows[count];
    MASKEDNCM_UNROLL
    for (Words& rows : table_rows) rows = Words{};
    for (int64_t i = 0; i < parents_.size; ++i) {
      const std::uint8_t* codes = line(parents_[i], first);
      const std::uint32_t stride = std::uint32_t(strides_[i]);
      _Pragma("GCC unroll 4") for (int at = 0; at < count; ++at) {
        table_rows[at] += Words(load(codes + at * kVectorBytes)) * stride;
      }
    }
    const RandomStream random = random_;  // in registers, where no store can change it
    const Words lanes = RandomStream::counting(0) * 4 + std::uint32_t(first);
    Interleaved counters = Interleaved{}.each(
        [&](auto, unsigned i) { return lanes + (i % 4 + i / 4 * kVectorBytes); });
    Words levels[count][4];
    for (int at = 0; at < count; at += Interleaved::kCount / 4) {
      const Interleaved drawn = random.bits(counters) >> 8;
      MASKEDNCM_UNROLL
      for (int i = 0; i < Interleaved::kCount; ++i) levels[at + i / 4][i % 4] = drawn.words[i];
      counters = counters + Interleaved::kCount * kWidth;
    }
    std::uint8_t* __restrict out = line(child_, first);
    for (int64_t state = 0; state + 1 < states_; ++state) {
      const Levels low = load(last_below_[state]), high = load(last_below_[state] + kWidth);
      for (int at = 0; at < count; ++at) {
        Words drawn = state ? Words(load(out + at * kVectorBytes)) : Words{};
        MASKEDNCM_UNROLL
        for (int byte = 0; byte < 4; ++byte) {
          const Levels limits = look_up<vectors>(low, high, table_rows[at] >> 8 * byte);
          drawn += Words(Levels(levels[at][byte]) > limits) & (1u << 8 * byte);
        }
        store(out + at * kVectorBytes, Vec<std::uint8_t>(drawn));
      }
    }
  }

  void draw_one_by_one(int64_t first, int64_t count) const {
    alignas(64) std::uint32_t table_row[kIndexTile];
    alignas(64) float uniforms[kIndexTile];
    if (chosen_.empty()) {
      cell_indices([&](int64_t parent) { return line(parent, first); }, parents_.data,
                   strides_.data, parents_.size, count, table_rows_, table_row);
    } else {
      std::copy_n(&chosen_[first], count, table_row);
    }
    random_.fill_uniforms(std::uint32_t(first), kIndexTile, uniforms);
    Code* __restrict out = line(child_, first);
    const float* cumulative = cumulative_.data;
    for (int64_t row = 0, states = states_; row < count; ++row) {
      const float* own = cumulative + table_row[row] * states;
      std::uint32_t passed = 0;
      for (int64_t s = 0; s + 1 < states; ++s) passed += uniforms[row] >= own[s];
      out[row] = Code(passed);
    }
  }

  Code* codes_;
  int64_t rows_, child_, states_, table_rows_;
  In<int64_t> parents_, strides_, chosen_;
  In<float> cumulative_;
  RandomStream random_;
  bool is_small_;
  std::int32_t last_below_[kMostSmallStates][2 * kWidth] = {};
};

template <class Code>
void draw_states(Out<Code> codes, int64_t rows, In<int64_t> children, In<int64_t> states,
                 In<int64_t> streams, In<int64_t> parent_offsets, In<int64_t> parents,
                 In<int64_t> strides, In<int64_t> chosen, In<int64_t> table_offsets,
                 In<float> cumulative, int64_t seed) {
  const int64_t count = children.size;
  require(rows > 0 && rows <= UINT32_MAX && codes.size % rows == 0 && states.size == count &&
              streams.size == count && parent_offsets.size == count + 1 &&
              table_offsets.size == count + 1 && parents.size == strides.size &&
              (chosen.empty() || (chosen.size == rows && count == 1)),
          "the shapes disagree");
  require_indices(children, codes.size / rows, "a child is no variable");
  require_indices(parents, codes.size / rows, "a parent is no variable");
  require_offsets(parent_offsets, parents.size, "the parents' offsets are invalid");
  require_offsets(table_offsets, cumulative.size, "the tables' offsets are invalid");

  std::vector<Mechanism<Code>> mechanisms;
  for (int64_t i = 0; i < count; ++i) {
    const auto own = [i](auto all, In<int64_t> offsets) {
      return decltype(all){all.data + offsets[i], offsets[i + 1] - offsets[i]};
    };
    mechanisms.emplace_back(codes, rows, children[i], own(parents, parent_offsets),
                            own(strides, parent_offsets), chosen, own(cumulative, table_offsets),
                            states[i], RandomStream(seed, streams[i]));
  }
  Dealer dealer((rows + kRun - 1) / kRun);
  for_each_worker(workers_for(rows, kRun), [&](int) {
    dealer.take_each([&](int64_t run) {
      for (const auto& own : mechanisms) own.draw(run * kRun, std::min(rows, (run + 1) * kRun));
    });
  });
}

// Makes the system supply a new array's memory, a part on each thread. Threads that draw
// neighbouring rows would otherwise all wait for the same page to be cleared.
void claim_pages(Out<std::uint8_t> bytes) {
  constexpr int64_t page = 4096;
  parallel_for(bytes.size / page, 512, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) bytes[i * page] = 0;
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<claim_pages>("claim_pages"),
                 kernel<draw_states<std::uint8_t>>("draw_states"),
                 kernel<draw_states<std::uint16_t>>("draw_states"))

}  // namespace maskedncm::MASKEDNCM_ISA
