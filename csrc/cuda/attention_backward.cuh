// The attention model's loss and backward pass. Each function ends with a barrier.
#pragma once

#include "cuda/attention_job.cuh"

namespace maskedncm::cuda {

__device__ __forceinline__ void refresh_transposes(const Network& n) {
  const Job& m = n.m;
  const auto transpose = [&](int weight, int rows, int columns) {
    for_cells(m.blocks * columns, rows, [&](int line, int row) {
      const int block = line / columns, column = line % columns;
      n.transposed(weight)[line * rows + row] =
          n.p[weight + (block * rows + row) * columns + column];
    });
  };
  transpose(m.qkv_weight, m.width, 3 * m.width);
  transpose(m.out_weight, m.width, m.width);
  transpose(m.up_weight, m.width, m.hidden);
  transpose(m.down_weight, m.hidden, m.width);
  __syncthreads();
}

// Turns the probabilities into the gradient of the logits, and returns this thread's part of the
// loss: the weighted cross-entropy of the probabilities averaged over each row's draws.
__device__ __forceinline__ float score_rows(const Network& n, Tile tile, const float* weights) {
  const Job& m = n.m;
  float loss = 0;
  for_cells(tile.count / m.draws, 1, [&](int i, int) {
    const int states = n.head_rows(tile, i * m.draws).count, line = m.most_states;
    const Network::Range targets = n.range_at(m.target_offsets + tile.rows[i]);
    float* own = n.scratch + m.probabilities + i * m.draws * line;
    float* ratios = n.scratch + m.ratios + i * line;
    for (int s = 0; s < states; ++s) ratios[s] = 0;
    for (int at = targets.first; at < targets.first + targets.count; ++at) {
      const int state = n.integers[m.target_states + at];
      const float mass = weights[i] * n.floats[m.frequencies + at];
      float total = 0;
      for (int draw = 0; draw < m.draws; ++draw) total += own[draw * line + state];
      loss -= mass * logf(total / float(m.draws));
      ratios[state] += mass / total;
    }
    for (int draw = 0; draw < m.draws; ++draw, own += line) {
      const float share = dot(own, ratios, states);
      for (int s = 0; s < states; ++s) own[s] *= share - ratios[s];
    }
  });
  __syncthreads();
  return loss;
}

// From `narrow`, adds to d_stream.
__device__ __forceinline__ void norm_backward(const Network& n, Tile tile, int parameters,
                                              NormRecord record) {
  normalise_backward(n.scratch + n.m.narrow, n.p + parameters, tile.count, n.m.width, record,
                     n.scratch + n.m.d_stream, n.sums + parameters);
  __syncthreads();
}

__device__ __forceinline__ void heads_backward(const Network& n, Tile tile) {
  const Job& m = n.m;
  const int d = m.width;
  const NormRecord last = n.norm(m.last_norm, 0);
  for_cells(tile.count, d, [&](int t, int i) {
    const Network::Range own = n.head_rows(tile, t);
    float sum = 0;
    for (int s = 0; s < own.count; ++s) {
      const float slope = n.scratch[m.probabilities + t * m.most_states + s];
      const int at = m.head_weight + (own.first + s) * d + i;
      sum += slope * n.p[at];
      add_to(n.sums + at, slope * last.output[t * d + i]);
      if (i == 0) add_to(n.sums + m.head_bias + own.first + s, slope);
    }
    n.scratch[m.narrow + t * d + i] = sum;
  });
  __syncthreads();
  norm_backward(n, tile, m.final_norm, last);
}

// From `narrow`, writes d_qkv and adds to the sums of the parents' keys and values.
__device__ __forceinline__ void attend_backward(const Network& n, Tile tile, int block) {
  const Job& m = n.m;
  const int d = m.width, size = d / m.heads;
  const float scale = 1 / sqrtf(float(size));
  const float *qkv = n.of_block(m.qkv, block), *shares = n.of_block(m.shares, block);
  const float *d_mixed = n.scratch + m.narrow, *others = n.scratch + m.keys_values;
  float *d_scores = n.scratch + m.d_scores, *d_qkv = n.scratch + m.d_qkv;
  for_cells(tile.count, m.heads, [&](int t, int head) {
    const Network::Range parents = n.parents(tile, t);
    const int reads = (t * m.heads + head) * m.most_reads;
    const float* slope = d_mixed + t * d + head * size;
    float mean = 0;
    for (int e = 0; e <= parents.count; ++e) {
      const float* key = e ? others + n.parent_place(block, parents, e - 1) : qkv + (3 * t + 1) * d;
      d_scores[reads + e] = dot(slope, key + d + head * size, size);
      mean += shares[reads + e] * d_scores[reads + e];
    }
    for (int at = reads; at <= reads + parents.count; ++at) {
      d_scores[at] = scale * shares[at] * (d_scores[at] - mean);
    }
  });
  __syncthreads();
  for_cells(tile.count, d, [&](int t, int i) {
    const Network::Range parents = n.parents(tile, t);
    const int reads = (t * m.heads + i / size) * m.most_reads;
    const float query = qkv[3 * t * d + i], slope = d_mixed[t * d + i];
    float d_query = d_scores[reads] * qkv[(3 * t + 1) * d + i];
    for (int e = 1; e <= parents.count; ++e) {
      const int key = n.parent_place(block, parents, e - 1) + i;
      d_query += d_scores[reads + e] * others[key];
      add_to(n.key_sums() + key, d_scores[reads + e] * query);
      add_to(n.key_sums() + key + d, shares[reads + e] * slope);
    }
    d_qkv[3 * t * d + i] = d_query;
    d_qkv[(3 * t + 1) * d + i] = d_scores[reads] * query;
    d_qkv[(3 * t + 2) * d + i] = shares[reads] * slope;
  });
  __syncthreads();
}

// Follows run_blocks() and, for latent tokens, score_rows().
__device__ __forceinline__ void run_backward(const Network& n, Tile tile) {
  const Job& m = n.m;
  const int d = m.width, f = m.hidden, count = tile.count;
  float *d_stream = n.scratch + m.d_stream, *d_qkv = n.scratch + m.d_qkv;
  float* d_hidden = n.scratch + m.d_hidden;
  // For y = x * weight + bias, where x is `width` wide. Its gradient goes to `narrow`.
  const auto linear_backward = [&](const float* x, const float* dy, int outputs, int weight,
                                   FixedSum* d_bias) {
    add_weight_gradients(x, dy, count, d, outputs, n.sums + weight, d_bias);
    product(dy, n.transposed(weight), count, outputs, d, n.scratch + m.narrow,
            [](int, int, float sum) { return sum; });
    __syncthreads();
  };
  for_cells(count, d, [&](int t, int i) { d_stream[t * d + i] = 0; });
  __syncthreads();
  if (tile.rows) heads_backward(n, tile);
  for (int block = m.blocks - 1; block >= 0; --block) {
    const NormRecord first = n.norm(m.first_norm, block), second = n.norm(m.second_norm, block);
    const bool was_updated = tile.rows || block + 1 < m.blocks;
    if (was_updated) {
      const float* hidden = n.of_block(m.activations, block);
      const int down = m.down_weight + block * f * d;
      add_weight_gradients(hidden, d_stream, count, f, d, n.sums + down,
                           n.sums + m.down_bias + block * d);
      product(d_stream, n.transposed(down), count, d, f, d_hidden,
              [&](int at, int, float sum) { return hidden[at] > 0 ? sum : 0; });
      __syncthreads();
      linear_backward(second.output, d_hidden, f, m.up_weight + block * d * f,
                      n.sums + m.up_bias + block * f);
      norm_backward(n, tile, m.feedforward_norm + block * 2 * d, second);
      linear_backward(n.of_block(m.mixed, block), d_stream, d, m.out_weight + block * d * d,
                      n.sums + m.out_bias + block * d);
      attend_backward(n, tile, block);
    }
    if (!tile.rows) {
      for_cells(count, 3 * d, [&](int t, int i) {
        const float own = was_updated ? d_qkv[3 * t * d + i] : 0;
        FixedSum* from_rows = n.key_sums() + n.key_place(block, tile.first + t);
        d_qkv[3 * t * d + i] = i < d ? own : own + take(from_rows + (i - d));
      });
      __syncthreads();
    }
    linear_backward(first.output, d_qkv, 3 * d, m.qkv_weight + block * 3 * d * d, nullptr);
    norm_backward(n, tile, m.attention_norm + block * 2 * d, first);
  }
  for_cells(count, d, [&](int t, int i) {
    FixedSum* token = tile.rows ? n.latent_sums() + n.latent_of(tile, t) * d
                                : n.sums + m.value_embedding + (tile.first + t) * d;
    add_to(token + i, d_stream[t * d + i]);
  });
  __syncthreads();
}

__device__ __forceinline__ void embed_noise_backward(const Network& n, const float* noise) {
  const Job& m = n.m;
  const int d = m.width, z = m.noise_size, e = m.noise_width;
  const float* hidden = n.scratch + m.noise_hidden;
  float* d_latents = n.scratch + m.d_latents;
  for_cells(m.variables * m.draws, d, [&](int i, int column) {
    const int v = i / m.draws;
    const float slope = d_latents[i * d + column] = take(n.latent_sums() + i * d + column);
    add_to(n.sums + m.noise_out_bias + v * d + column, slope);
    for (int unit = 0; unit < e; ++unit) {
      add_to(n.sums + m.noise_out_weight + (v * e + unit) * d + column,
             slope * hidden[i * e + unit]);
    }
  });
  __syncthreads();
  for_cells(m.variables * m.draws, e, [&](int i, int unit) {
    if (hidden[i * e + unit] <= 0) return;
    const int v = i / m.draws;
    const float slope = dot(d_latents + i * d, n.p + m.noise_out_weight + (v * e + unit) * d, d);
    add_to(n.sums + m.noise_in_bias + v * e + unit, slope);
    for (int j = 0; j < z; ++j) {
      add_to(n.sums + m.noise_in_weight + (v * z + j) * e + unit,
             slope * (2 * noise[i * z + j] - 1));
    }
  });
  __syncthreads();
}

}  // namespace maskedncm::cuda
