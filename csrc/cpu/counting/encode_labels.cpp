// Codes for an Arrow column of text that holds few different labels. Defined by pyarrow's
// dictionary_encode, which takes over when this kernel declines by returning 0.
//
// offsets, text  Row r is text[offsets[r]] up to text[offsets[r + 1]].
// codes          Each row's place among the labels, sorted as bytes.
// examples       [256]: a row that holds each label.
// Returns the number of labels. It declines past 256.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <string_view>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kMostLabels = 256, kSlotBits = 12, kWord = 8;
constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;

// A label under eight bytes is its own key, so that finding it takes no branch on its length.
std::uint64_t key_of(std::string_view label, const char* text_end) {
  std::uint64_t key = 0;
  if (label.size() >= kWord) {
    for (std::size_t at = 0; at < label.size(); at += kWord) {
      std::uint64_t word;
      std::memcpy(&word, label.data() + std::min(at, label.size() - kWord), kWord);
      key = (key ^ key >> 32 ^ word) * kMixer;
    }
    return key | std::uint64_t{1} << 63;
  }
  if (text_end - label.data() >= kWord) {
    std::memcpy(&key, label.data(), kWord);
  } else {
    std::copy(label.begin(), label.end(), reinterpret_cast<char*>(&key));
  }
  return (key & ((std::uint64_t{1} << 8 * label.size()) - 1)) | (label.size() + 1) << 56;
}

int64_t encode_labels(In<std::int32_t> offsets, In<std::uint8_t> text, Out<std::uint8_t> codes,
                      Out<int64_t> examples) {
  require(offsets.size == codes.size + 1 && examples.size == kMostLabels, "the shapes disagree");
  bool is_in_range = offsets[0] >= 0 && offsets[codes.size] <= text.size;
  int falls = 0;
  for (int64_t row = 0; row < codes.size; ++row) falls |= offsets[row] > offsets[row + 1];
  require(is_in_range && !falls, "the offsets must rise, and lie within the text");

  const char* start = reinterpret_cast<const char*>(text.data);
  std::array<std::uint64_t, 1 << kSlotBits> keys{};  // 0 in an empty slot
  std::array<std::uint8_t, 1 << kSlotBits> slot_codes;
  std::array<std::string_view, kMostLabels> labels;
  std::array<int64_t, kMostLabels> first_rows;
  int count = 0;
  for (int64_t row = 0; row < codes.size; ++row) {
    const std::string_view label(start + offsets[row], offsets[row + 1] - offsets[row]);
    const std::uint64_t key = key_of(label, start + text.size);
    std::uint64_t slot = key * kMixer >> (64 - kSlotBits);
    while (keys[slot] != key || (label.size() >= kWord && labels[slot_codes[slot]] != label)) {
      if (keys[slot] != 0) {
        slot = (slot + 1) % keys.size();
        continue;
      }
      if (count == kMostLabels) return 0;
      keys[slot] = key, slot_codes[slot] = std::uint8_t(count);
      labels[count] = label, first_rows[count++] = row;
    }
    codes[row] = slot_codes[slot];
  }

  std::array<std::uint8_t, kMostLabels> order, places;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.begin() + count,
            [&](int a, int b) { return labels[a] < labels[b]; });
  for (int place = 0; place < count; ++place) {
    places[order[place]] = std::uint8_t(place);
    examples[place] = first_rows[order[place]];
  }
  for (std::uint8_t& code : codes) code = places[code];
  return count;
}

}  // namespace

MASKEDNCM_EXPORT(kernel<encode_labels>("encode_labels"))

}  // namespace maskedncm::MASKEDNCM_ISA
