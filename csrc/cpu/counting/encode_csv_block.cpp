// Codes for the cells of separated text whose columns hold few labels. Defined by pyarrow's CSV
// reader with dictionary columns, which takes over when this kernel declines by returning 0.
//
// text      Whole lines, each ending in '\n'. It declines unless each has slots.size cells.
// slots     For each column, its row in the outputs, or -1 to skip it.
// codes     [wanted, lines]: each cell's position among its column's labels, sorted as bytes.
// spans     [wanted, 256, 2]: where each label starts and ends in `text`, quotes included.
// counts    [wanted]: how many labels each has. It declines past 256.
// Quotes    It declines where a cell opens a quote and does not end with one, as happens when a
//           separator or a line end is quoted.
// Work split  Each worker takes whole lines and numbers labels as it meets them; a second pass
//           renumbers, so the result does not depend on the threads.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include "cpu/common/simd.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using std::uint64_t;
using std::uint8_t;

constexpr int64_t kMostLabels = 256, kGrain = 1 << 17;
constexpr uint64_t kOnes = 0x0101010101010101, kMix = 0x9E3779B97F4A7C15;

// The eight bytes at `at`, with zeros past the end of the text.
MASKEDNCM_INLINE uint64_t word_at(In<uint8_t> text, int64_t at) {
  uint64_t word = 0;
  if (at + 8 <= text.size) {
    std::memcpy(&word, &text[at], 8);
  } else {
    for (int64_t i = at; i < text.size; ++i) word |= uint64_t(text[i]) << 8 * (i - at);
  }
  return word;
}

// Bit i says whether text[at + i] is `a` or `b`, for the 64 bytes from `at` that precede `end`.
MASKEDNCM_INLINE uint64_t find_either(const uint8_t* text, int64_t at, int64_t end, uint8_t a,
                                      uint8_t b) {
  uint64_t bits = 0;
  if (at + 64 > end) {
    for (int64_t i = at; i < end; ++i) bits |= uint64_t(text[i] == a || text[i] == b) << (i - at);
    return bits;
  }
  using Bytes = uint8_t __attribute__((vector_size(16)));
#pragma GCC unroll 4
  for (int part = 0; part < 4; ++part) {
    Bytes bytes;
    std::memcpy(&bytes, text + at + 16 * part, 16);
    const auto found = (bytes == a) | (bytes == b);
    uint64_t halves[2];
    std::memcpy(halves, &found, 16);
    // The product gathers the low bit of each byte into the top byte.
    const uint64_t low = (halves[0] & kOnes) * 0x0102040810204080 >> 56;
    const uint64_t high = (halves[1] & kOnes) * 0x0102040810204080 >> 56;
    bits |= (low | high << 8) << 16 * part;
  }
  return bits;
}

MASKEDNCM_INLINE bool is_left_open(const uint8_t* cell, int64_t size) {
  // Two quotes at the end may be one that is part of the text.
  return cell[0] == '"' &&
         (size < 2 || cell[size - 1] != '"' || (size > 2 && cell[size - 2] == '"'));
}

// One column's labels, as one worker has met them.
class Labels {
 public:
  struct Entry {
    uint64_t key;  // a short label's own bytes, or a hash of a long one
    std::int32_t start, size;
  };
  std::vector<Entry> entries;

  // The label's code, or -1 when it is one too many or opens a quote.
  MASKEDNCM_INLINE int code(In<uint8_t> text, int64_t start, int64_t size) {
    uint64_t key = word_at(text, start);
    if (size < 8) key &= (uint64_t(1) << 8 * size) - 1;
    for (int64_t at = 8; at < size; at += 8) {
      key = (key ^ key >> 29) * kMix + word_at(text, start + std::min(at, size - 8));
    }
    for (uint64_t place = key * kMix >> 55;; place = (place + 1) % places_.size()) {
      if (places_[place] == 0) return add(text, place, {key, int(start), int(size)});
      const Entry& entry = entries[places_[place] - 1];
      if (entry.key == key && entry.size == size &&
          (size <= 8 || std::memcmp(&text[entry.start], &text[start], size) == 0)) {
        return places_[place] - 1;
      }
    }
  }

 private:
  __attribute__((noinline)) int add(In<uint8_t> text, uint64_t place, Entry entry) {
    if (entries.size() == kMostLabels) return -1;
    entries.push_back(entry);
    places_[place] = std::uint16_t(entries.size());
    return is_left_open(&text[entry.start], entry.size) ? -1 : places_[place] - 1;
  }

  std::array<std::uint16_t, 2 * kMostLabels> places_{};  // 1 + an entry's index, or 0
};

struct Slice {
  int64_t begin = 0, end = 0, first_line = 0, lines = 0;
  std::vector<Labels> columns;
  bool is_regular = false;
};

bool read_slice(In<uint8_t> text, uint8_t separator, In<int64_t> slots, uint8_t* __restrict codes,
                int64_t lines, Slice& slice) {
  Labels* const columns = slice.columns.data();
  const int64_t end = slice.end, last_column = slots.size - 1;
  int64_t start = slice.begin, column = 0, line = slice.first_line;
  for (int64_t at = start; at < end; at += 64) {
    for (uint64_t bits = find_either(text.data, at, end, separator, '\n'); bits; bits &= bits - 1) {
      const int64_t stop = at + __builtin_ctzll(bits), slot = slots[column];
      const bool is_last = column == last_column;
      if ((text[stop] == '\n') != is_last) return false;
      if (slot >= 0) {
        const int code = columns[slot].code(text, start, stop - start);
        if (code < 0) return false;
        codes[slot * lines + line] = uint8_t(code);
      } else if (is_left_open(&text[start], stop - start)) {
        return false;
      }
      start = stop + 1;
      line += is_last;
      column = is_last ? 0 : column + 1;
    }
  }
  return true;
}

std::string_view label_of(In<uint8_t> text, const Labels::Entry& entry) {
  return {reinterpret_cast<const char*>(&text[entry.start]), std::size_t(entry.size)};
}

// Gives one column the same codes in every slice, and returns how many labels it has.
int64_t renumber(In<uint8_t> text, const std::vector<Slice>& slices, int64_t slot, uint8_t* codes,
                 std::int32_t* spans) {
  std::vector<std::string_view> labels;
  for (const Slice& slice : slices) {
    for (const auto& entry : slice.columns[slot].entries) labels.push_back(label_of(text, entry));
  }
  std::sort(labels.begin(), labels.end());
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  if (labels.size() > kMostLabels) return labels.size();
  for (std::string_view label : labels) {
    const auto start = label.data() - reinterpret_cast<const char*>(text.data);
    *spans++ = std::int32_t(start);
    *spans++ = std::int32_t(start + label.size());
  }
  for (const Slice& slice : slices) {
    std::array<uint8_t, kMostLabels> sorted{};
    bool is_same = true;
    int code = 0;
    for (const auto& entry : slice.columns[slot].entries) {
      const auto found = std::lower_bound(labels.begin(), labels.end(), label_of(text, entry));
      sorted[code] = uint8_t(found - labels.begin());
      is_same &= sorted[code] == code;
      ++code;
    }
    uint8_t* __restrict own = codes + slice.first_line;
    const int64_t count = is_same ? 0 : slice.lines;
    for (int64_t line = 0; line < count; ++line) own[line] = sorted[own[line]];
  }
  return labels.size();
}

int64_t encode_csv_block(In<uint8_t> text, int64_t separator, In<int64_t> slots, int64_t lines,
                         Out<uint8_t> codes, Out<std::int32_t> spans, Out<int64_t> counts) {
  const int64_t wanted = counts.size;
  require(!text.empty() && text.size <= INT32_MAX && text[text.size - 1] == '\n',
          "the text must be whole lines, and under 2 GiB");
  require(separator > 0 && separator < 128 && separator != '\n', "the separator is not usable");
  require(!slots.empty() && codes.size == elements({wanted, lines}) &&
              spans.size == elements({wanted, kMostLabels, 2}),
          "the shapes disagree");
  std::vector<int64_t> uses(wanted);
  for (int64_t slot : slots) {
    require(slot >= -1 && slot < wanted, "a slot is out of range");
    if (slot >= 0) ++uses[slot];
  }
  require(std::count(uses.begin(), uses.end(), 1) == wanted, "each slot needs one column");

  const int workers = workers_for(text.size, kGrain);
  std::vector<Slice> slices(workers);
  const auto line_start = [&](int worker) -> int64_t {
    if (worker == 0) return 0;
    return std::find(&text[text.size * worker / workers - 1], text.end(), '\n') - text.data + 1;
  };
  for_each_worker(workers, [&](int worker) {
    Slice& slice = slices[worker];
    slice.begin = line_start(worker), slice.end = line_start(worker + 1);
    int64_t count = 0;
    for (int64_t at = slice.begin; at < slice.end; at += 64) {
      count += __builtin_popcountll(find_either(text.data, at, slice.end, '\n', '\n'));
    }
    slice.lines = count;
  });
  int64_t total = 0;
  for (Slice& slice : slices) slice.first_line = std::exchange(total, total + slice.lines);
  require(total == lines, "`lines` is not the number of lines");

  for_each_worker(workers, [&](int worker) {
    Slice& slice = slices[worker];
    slice.columns.resize(wanted);
    slice.is_regular = read_slice(text, uint8_t(separator), slots, codes.data, lines, slice);
  });
  if (!std::all_of(slices.begin(), slices.end(), [](auto& s) { return s.is_regular; })) return 0;
  parallel_for(wanted, kGrain / lines, [&](int64_t begin, int64_t end, int) {
    for (int64_t slot = begin; slot < end; ++slot) {
      counts[slot] =
          renumber(text, slices, slot, &codes[slot * lines], &spans[slot * kMostLabels * 2]);
    }
  });
  return std::all_of(counts.begin(), counts.end(), [](int64_t n) { return n <= kMostLabels; });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<encode_csv_block>("encode_csv_block"))

}  // namespace maskedncm::MASKEDNCM_ISA
