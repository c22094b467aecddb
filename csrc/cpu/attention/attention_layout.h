// The attention model's sizes, where each parameter lies in its flat vector, and the rows it reads.
// The order is that of reference.attention_model.parameter_shapes.
#pragma once

#include <algorithm>

#include "cpu/common/simd.h"

namespace maskedncm::MASKEDNCM_ISA {

using Floats = Aligned<float>;
constexpr int kFloats = kLanes<float>;

struct AttentionLayout {
  int64_t width, blocks, heads, hidden, noise_size, noise_width, draws;
  int64_t variables, states, most_states = 0;
  In<int64_t> state_offsets;  // variable v owns the value tokens and head rows from offset v on

  // Those of a block are given for block 0, and the blocks' copies follow each other.
  int64_t noise_in_weight, noise_in_bias, noise_out_weight, noise_out_bias, value_embedding;
  int64_t attention_norm, qkv_weight, out_weight, out_bias;
  int64_t feedforward_norm, up_weight, up_bias, down_weight, down_bias;
  int64_t final_norm, head_weight, head_bias, size = 0;

  AttentionLayout(In<int64_t> shape, In<int64_t> offsets) : state_offsets(offsets) {
    require(shape.size == 7 && offsets.size >= 2, "the model's shape is incomplete");
    for (int64_t extent : shape) require(extent > 0 && extent <= 1 << 16, "a size is out of range");
    width = shape[0], blocks = shape[1], heads = shape[2], hidden = shape[3];
    noise_size = shape[4], noise_width = shape[5], draws = shape[6];
    require(width % 16 == 0 && hidden % 16 == 0 && width % heads == 0, "a width is invalid");
    variables = offsets.size - 1, states = offsets[variables];
    require_offsets(offsets, states, "the states' offsets are invalid");
    for (int64_t v = 0; v < variables; ++v) {
      require(states_of(v) > 0 && states_of(v) <= 1 << 16, "a variable's size is invalid");
      most_states = std::max(most_states, states_of(v));
    }
    value_embedding = take({states, width});
    noise_out_weight = take({variables, noise_width, width});
    noise_out_bias = take({variables, width});
    attention_norm = take({blocks, 2, width});
    qkv_weight = take({blocks, width, 3 * width});
    out_weight = take({blocks, width, width});
    out_bias = take({blocks, width});
    feedforward_norm = take({blocks, 2, width});
    up_weight = take({blocks, width, hidden});
    up_bias = take({blocks, hidden});
    down_weight = take({blocks, hidden, width});
    down_bias = take({blocks, width});
    final_norm = take({2, width});
    head_weight = take({states, width});
    head_bias = take({states});
    noise_in_weight = take({variables, noise_size, noise_width});
    noise_in_bias = take({variables, noise_width});
  }

  int64_t states_of(int64_t variable) const {
    return state_offsets[variable + 1] - state_offsets[variable];
  }

  // Copies a flat vector, and interleaves its heads as attention_reads.h needs, or undoes that.
  void copy_interleaving(const float* from, float* to, bool undoes) const {
    std::copy_n(from, size, to);
    const int64_t head_size = width / heads;
    for (int64_t usual = 0; usual < width; ++usual) {
      const int64_t interleaved = usual % head_size * heads + usual / head_size;
      const int64_t source = undoes ? interleaved : usual, target = undoes ? usual : interleaved;
      for (int64_t at = qkv_weight; at < out_weight; at += width)
        to[at + target] = from[at + source];
      for (int64_t at = out_weight; at < out_bias; at += width * width) {
        std::copy_n(from + at + source * width, width, to + at + target * width);
      }
    }
  }

 private:
  int64_t take(std::initializer_list<int64_t> shape) {
    const int64_t start = size;
    size += elements(shape);
    return start;
  }
};

// Each row is a variable, and the value tokens of its parents' states.
struct AttentionRows {
  In<int64_t> variables, parent_offsets, parent_tokens;
  int64_t most_parents = 0;

  AttentionRows(const AttentionLayout& layout, In<int64_t> row_variables, In<int64_t> offsets,
                In<int64_t> tokens)
      : variables(row_variables), parent_offsets(offsets), parent_tokens(tokens) {
    require(offsets.size == variables.size + 1, "the rows' shapes disagree");
    require_indices(variables, layout.variables, "a row names no variable");
    require_offsets(offsets, tokens.size, "the parents' offsets are invalid");
    require_indices(tokens, layout.states, "a parent names no value token");
    for (int64_t row = 0; row < variables.size; ++row) {
      most_parents = std::max(most_parents, offsets[row + 1] - offsets[row]);
    }
  }
};

}  // namespace maskedncm::MASKEDNCM_ISA
