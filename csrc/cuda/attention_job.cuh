// One network and its work, as a block sees them. kernels/attention_cuda.py fills in a Job, field
// by field in this order.
#pragma once

#include "cuda/attention_tile.cuh"

namespace maskedncm::cuda {

struct Job {
  int width, blocks, heads, hidden, noise_size, noise_width, draws;
  int variables, states, most_states, most_reads, tile_tokens;
  // Where each parameter starts, as in reference.attention_parameters, and their padded length.
  int value_embedding, noise_out_weight, noise_out_bias, attention_norm, qkv_weight, out_weight;
  int out_bias, feedforward_norm, up_weight, up_bias, down_weight, down_bias, final_norm;
  int head_weight, head_bias, noise_in_weight, noise_in_bias, size;
  // Where the scratch arrays start. Those from `first_norm` on repeat for each block.
  int latents, d_latents, noise_hidden, keys_values, transposes, stream, d_stream, narrow, d_qkv;
  int d_hidden, d_scores, probabilities, ratios, last_norm;
  int first_norm, qkv, shares, mixed, second_norm, activations, block_stride;
  // Where its part of each of the launch's arrays starts.
  int parameters, noise, state_offsets, row_variables, parent_offsets, parent_tokens, batches;
  int slots, results;
  // Only for predictions: where each row's distribution goes among the results.
  int result_offsets;
  // Only for training.
  int target_offsets, target_states, frequencies, weights, settings, sums;
  int batch_stride, steps, steps_done;
};

// Latent tokens, one for each draw of each of `rows`, or else value tokens. `first` is the first
// row's place in its batch, or the first value token.
struct Tile {
  const int* rows;
  int first, count;
};

struct Network {
  const Job& m;
  const int* integers;
  const float* floats;
  const float* p;  // the parameters
  float* scratch;
  FixedSum* sums;  // of the parameters, the value tokens' keys and values, and the latent tokens

  __device__ float* of_block(int array, int block) const {
    return scratch + array + block * m.block_stride;
  }
  __device__ NormRecord norm(int array, int block) const {
    float* start = of_block(array, block);
    return {start, start + m.tile_tokens * m.width, start + 2 * m.tile_tokens * m.width};
  }
  // Of a value token's key and then its value, among all the blocks'.
  __device__ int key_place(int block, int token) const {
    return (block * m.states + token) * 2 * m.width;
  }
  __device__ FixedSum* key_sums() const { return sums + m.size; }
  __device__ FixedSum* latent_sums() const { return key_sums() + key_place(m.blocks, 0); }
  __device__ float* transposed(int weight) const {
    return scratch + m.transposes + (weight - m.qkv_weight);
  }

  __device__ int variable_of(Tile tile, int t) const {
    return integers[m.row_variables + tile.rows[t / m.draws]];
  }
  __device__ int latent_of(Tile tile, int t) const {
    return variable_of(tile, t) * m.draws + t % m.draws;
  }

  struct Range {
    int first, count;
  };
  __device__ Range range_at(int offsets) const {
    return {integers[offsets], integers[offsets + 1] - integers[offsets]};
  }
  __device__ Range head_rows(Tile tile, int t) const {
    return range_at(m.state_offsets + variable_of(tile, t));
  }
  __device__ Range parents(Tile tile, int t) const {
    return tile.rows ? range_at(m.parent_offsets + tile.rows[t / m.draws]) : Range{0, 0};
  }
  __device__ int parent_place(int block, Range parents, int e) const {
    return key_place(block, integers[m.parent_tokens + parents.first + e]);
  }
};

}  // namespace maskedncm::cuda
