// The attention model's forward pass. Each function ends with a barrier.
#pragma once

#include "cuda/attention_job.cuh"

namespace maskedncm::cuda {

// `noise` is [variables, draws, noise size].
__device__ __forceinline__ void embed_noise(const Network& n, const float* noise) {
  const Job& m = n.m;
  const int d = m.width, z = m.noise_size, e = m.noise_width;
  float* hidden = n.scratch + m.noise_hidden;
  for_cells(m.variables * m.draws, e, [&](int i, int unit) {
    const int v = i / m.draws;
    float sum = n.p[m.noise_in_bias + v * e + unit];
    for (int j = 0; j < z; ++j) {
      sum += (2 * noise[i * z + j] - 1) * n.p[m.noise_in_weight + (v * z + j) * e + unit];
    }
    hidden[i * e + unit] = sum < 0 ? 0 : sum;
  });
  __syncthreads();
  for_cells(m.variables * m.draws, d, [&](int i, int column) {
    const int v = i / m.draws;
    float sum = n.p[m.noise_out_bias + v * d + column];
    for (int unit = 0; unit < e; ++unit) {
      sum += hidden[i * e + unit] * n.p[m.noise_out_weight + (v * e + unit) * d + column];
    }
    n.scratch[m.latents + i * d + column] = sum;
  });
  __syncthreads();
}

// A thread takes one head of one token, which reads itself and then its parents.
__device__ __forceinline__ void attend(const Network& n, Tile tile, int block) {
  const Job& m = n.m;
  const int d = m.width, size = d / m.heads;
  const float scale = 1 / sqrtf(float(size));
  for_cells(tile.count, m.heads, [&](int t, int head) {
    const Network::Range parents = n.parents(tile, t);
    const float* query = n.of_block(m.qkv, block) + 3 * t * d + head * size;
    const float* others = n.scratch + m.keys_values + head * size;
    const auto key = [&](int e) {
      return e == 0 ? query + d : others + n.parent_place(block, parents, e - 1);
    };
    float* shares = n.of_block(m.shares, block) + (t * m.heads + head) * m.most_reads;
    float largest = -kInfinity<float>, total = 0;
    for (int e = 0; e <= parents.count; ++e) {
      largest = fmaxf(largest, shares[e] = scale * dot(query, key(e), size));
    }
    for (int e = 0; e <= parents.count; ++e) total += shares[e] = expf(shares[e] - largest);
    for (int e = 0; e <= parents.count; ++e) shares[e] /= total;
    for (int i = 0; i < size; ++i) {
      float sum = 0;
      for (int e = 0; e <= parents.count; ++e) sum += shares[e] * key(e)[d + i];
      n.of_block(m.mixed, block)[t * d + head * size + i] = sum;
    }
  });
  __syncthreads();
}

// Value tokens leave their keys and values, and latent tokens their residual stream.
__device__ __forceinline__ void run_blocks(const Network& n, Tile tile) {
  const Job& m = n.m;
  const int d = m.width, f = m.hidden, count = tile.count;
  float* stream = n.scratch + m.stream;
  for_cells(count, d, [&](int t, int i) {
    stream[t * d + i] = tile.rows ? n.scratch[m.latents + n.latent_of(tile, t) * d + i]
                                  : n.p[m.value_embedding + (tile.first + t) * d + i];
  });
  __syncthreads();
  const auto add_linear = [&](const float* x, int inputs, int weight, int bias) {
    product(x, n.p + weight, count, inputs, d, stream,
            [&](int at, int i, float sum) { return stream[at] + sum + n.p[bias + i]; });
    __syncthreads();
  };
  for (int block = 0; block < m.blocks; ++block) {
    const NormRecord first = n.norm(m.first_norm, block), second = n.norm(m.second_norm, block);
    float *qkv = n.of_block(m.qkv, block), *hidden = n.of_block(m.activations, block);
    normalise(stream, n.p + m.attention_norm + block * 2 * d, count, d, first);
    __syncthreads();
    product(first.output, n.p + m.qkv_weight + block * 3 * d * d, count, d, 3 * d, qkv,
            [](int, int, float sum) { return sum; });
    __syncthreads();
    if (!tile.rows) {
      float* kept = n.scratch + m.keys_values + n.key_place(block, tile.first);
      for_cells(count, 2 * d,
                [&](int t, int i) { kept[2 * t * d + i] = qkv[(3 * t + 1) * d + i]; });
      __syncthreads();
      if (block + 1 == m.blocks) return;
    }
    attend(n, tile, block);
    add_linear(n.of_block(m.mixed, block), d, m.out_weight + block * d * d, m.out_bias + block * d);
    normalise(stream, n.p + m.feedforward_norm + block * 2 * d, count, d, second);
    __syncthreads();
    const float* bias = n.p + m.up_bias + block * f;
    product(second.output, n.p + m.up_weight + block * d * f, count, d, f, hidden,
            [&](int, int i, float sum) { return sum + bias[i] < 0 ? 0 : sum + bias[i]; });
    __syncthreads();
    add_linear(hidden, f, m.down_weight + block * f * d, m.down_bias + block * d);
  }
}

// Fills `probabilities`, which is [tokens, most states].
__device__ __forceinline__ void run_heads(const Network& n, Tile tile) {
  const Job& m = n.m;
  const int d = m.width;
  const NormRecord last = n.norm(m.last_norm, 0);
  float* probabilities = n.scratch + m.probabilities;
  normalise(n.scratch + m.stream, n.p + m.final_norm, tile.count, d, last);
  __syncthreads();
  for_cells(tile.count, m.most_states, [&](int t, int state) {
    const Network::Range own = n.head_rows(tile, t);
    if (state >= own.count) return;
    const float* weight = n.p + m.head_weight + (own.first + state) * d;
    probabilities[t * m.most_states + state] =
        dot(last.output + t * d, weight, d) + n.p[m.head_bias + own.first + state];
  });
  __syncthreads();
  for_cells(tile.count, 1, [&](int t, int) {
    const int states = n.head_rows(tile, t).count;
    float *own = probabilities + t * m.most_states, largest = -kInfinity<float>, total = 0;
    for (int s = 0; s < states; ++s) largest = fmaxf(largest, own[s]);
    // The floor keeps every probability positive, so that an unlikely state still has a gradient.
    for (int s = 0; s < states; ++s) {
      total += own[s] = expf(own[s] - largest < -60 ? -60 : own[s] - largest);
    }
    for (int s = 0; s < states; ++s) own[s] /= total;
  });
  __syncthreads();
}

}  // namespace maskedncm::cuda
