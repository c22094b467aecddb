// The whole attention model on rows of (variable, parents' states): embeddings, blocks and heads.
#pragma once

#include "cpu/attention/attention_blocks.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {

// A tile's activations and a block's weights then share the first two levels of cache.
constexpr int64_t kTileTokens = 60;

// What one thread needs for its tiles of rows. A row has one token for each draw of its noise.
struct alignas(128) RowWorker {
  TokenTile tile;
  NormRecord final_norm;
  Floats probabilities;  // of each token's states, end to end
  // Only for training:
  TileGradients activations;
  Floats gradient, d_keys_values, d_latents;
  alignas(128) double loss = 0;

  RowWorker(const AttentionLayout& m, int64_t most_parents, bool training)
      : tile(m, tokens(m), most_parents),
        final_norm(tokens(m), m.width),
        probabilities(tokens(m) * m.most_states + kFloats),
        activations(m, training * tokens(m), most_parents),
        gradient(training * round_up(m.size, 16)),
        d_keys_values(training * m.blocks * m.states * 2 * m.width),
        d_latents(training * m.variables * m.draws * m.width) {}

  static int64_t tokens(const AttentionLayout& m) { return std::max(kTileTokens, m.draws); }
};

template <int fixed_width>
class AttentionNetwork {
 public:
  AttentionNetwork(const AttentionLayout& layout, const float* parameters,
                   const AttentionRows& rows, int64_t rows_per_pass, bool training)
      : m_(layout),
        p_(parameters),
        rows_(rows),
        blocks_(layout, parameters),
        noise_hidden_(m_.variables * m_.draws * m_.noise_width),
        latents_(m_.variables * m_.draws * m_.width) {
    const int count = workers_for(rows_per_pass * m_.draws + m_.states, 32);
    for (int w = 0; w < count; ++w) workers.emplace_back(m_, rows.most_parents, training);
    const int64_t tiles = round_up((m_.states + kTileTokens - 1) / kTileTokens, count);
    for (int64_t i = 0; i < tiles; ++i) {
      value_tiles_.emplace_back(m_, kTileTokens, 0);
      value_tiles_[i].count = m_.states * (i + 1) / tiles - m_.states * i / tiles;
    }
  }

  std::vector<RowWorker> workers;

  // Calls work(i) for this worker's share of [0, count).
  template <class Work>
  void for_share(int64_t count, int worker, const Work& work) const {
    const int64_t team = int64_t(workers.size());
    for (int64_t i = count * worker / team; i < count * (worker + 1) / team; ++i) work(i);
  }

  // Calls work(begin, end) for each tile in this worker's share of `count` rows. Tiles are dealt in
  // turn, since neighbouring rows have similar numbers of parents.
  template <class Work>
  void for_row_tiles(int64_t count, int worker, const Work& work) const {
    const int64_t team = int64_t(workers.size()), most = RowWorker::tokens(m_) / m_.draws;
    const int64_t tiles = round_up((count + most - 1) / most, team);
    // Whole blocks of the matrix product, where that still fits the tile.
    const int64_t even = (count + tiles - 1) / std::max<int64_t>(tiles, 1);
    const int64_t size = std::min(most, round_up(even, 2));
    for (int64_t begin = worker * size; begin < count; begin += team * size) {
      work(begin, std::min(count, begin + size));
    }
  }

  // First phase: everything that does not depend on a row. `noise` is [variables, draws, size].
  void embed(const float* noise, int worker, bool training) {
    const int64_t d = blocks_.width();
    fetch(p_ + m_.attention_norm, m_.head_weight - m_.attention_norm);
    if (training) blocks_.refresh_transposes(workers[worker].activations);
    for_share(m_.variables * m_.draws, worker, [&](int64_t i) { embed_noise(noise, i); });
    for_share(value_tiles_.size(), worker, [&](int64_t i) {
      TokenTile& tile = value_tiles_[i];
      const int64_t first = m_.states * i / int64_t(value_tiles_.size());
      std::copy_n(p_ + m_.value_embedding + first * d, tile.count * d, tile.stream.data());
      for (int64_t block = 0; block < m_.blocks; ++block) {
        blocks_.project(block, tile);
        for (int64_t t = 0; t < tile.count; ++t) {
          WideLine::add<false>(blocks_.keys_values(block) + (first + t) * 2 * d, 1,
                               &tile.blocks[block].qkv[(3 * t + 1) * d], 2 * d);
        }
        // Nothing reads a value token after the last block's keys and values.
        if (block + 1 < m_.blocks) blocks_.update(block, tile);
      }
    });
  }

  void fetch_embeddings() const {
    fetch(blocks_.keys_values(0), m_.blocks * m_.states * 2 * m_.width);
    fetch(latents_.data(), m_.variables * m_.draws * m_.width);
    fetch(p_ + m_.head_weight, m_.noise_in_weight - m_.head_weight);
  }

  // Second phase: fills worker.probabilities for one tile of rows.
  void forward(In<int64_t> chosen, RowWorker& worker) const {
    const int64_t d = blocks_.width(), draws = m_.draws;
    TokenTile& tile = worker.tile;
    tile.count = chosen.size * draws;
    for (int64_t i = 0; i < chosen.size; ++i) {
      const int64_t row = chosen[i], first = rows_.parent_offsets[row];
      std::fill_n(
          &tile.reads[i * draws], draws,
          In<int64_t>{rows_.parent_tokens.data + first, rows_.parent_offsets[row + 1] - first});
      WideLine::add<false>(&tile.stream[i * draws * d], 1,
                           &latents_[rows_.variables[row] * draws * d], draws * d);
    }
    for (int64_t block = 0; block < m_.blocks; ++block) {
      blocks_.project(block, tile);
      blocks_.update(block, tile);
    }
    blocks_.normalise(m_.final_norm, tile.stream.data(), tile.count, worker.final_norm);

    for_each_head(chosen, worker, [&](int64_t t, int64_t first, int64_t states, float* logits) {
      float largest = -INFINITY;
      for (int64_t s = 0; s < states; ++s) {
        const float* weight = p_ + m_.head_weight + (first + s) * d;
        logits[s] = WideLine::dot(&worker.final_norm.output[t * d], weight, d) +
                    p_[m_.head_bias + first + s];
        largest = max(largest, logits[s]);
      }
      // The floor keeps every probability positive, so that an unlikely state still has a gradient.
      for (int64_t s = 0; s < states; ++s) logits[s] = max(-60.0f, logits[s] - largest);
    });
    int64_t cells = 0;
    for (int64_t row : chosen) cells += draws * m_.states_of(rows_.variables[row]);
    exp_in_place(worker.probabilities.data(), cells);
    for_each_head(chosen, worker, [](int64_t, int64_t, int64_t states, float* own) {
      float total = 0;
      for (int64_t s = 0; s < states; ++s) total += own[s];
      const float inverse = 1.0f / total;
      for (int64_t s = 0; s < states; ++s) own[s] *= inverse;
    });
  }

  // Follows forward(), once worker.probabilities holds the gradient of the logits.
  void backward(In<int64_t> chosen, RowWorker& worker) const {
    const int64_t d = blocks_.width(), draws = m_.draws;
    const TokenTile& tile = worker.tile;
    TileGradients& g = worker.activations;
    float* gradient = worker.gradient.data();
    std::fill_n(g.narrow.data(), tile.count * d, 0.0f);
    std::fill_n(g.stream.data(), tile.count * d, 0.0f);
    for_each_head(chosen, worker, [&](int64_t t, int64_t first, int64_t states, float* d_logits) {
      for (int64_t s = 0; s < states; ++s) {
        const int64_t at = m_.head_weight + (first + s) * d;
        WideLine::add(&g.narrow[t * d], d_logits[s], p_ + at, d);
        WideLine::add(gradient + at, d_logits[s], &worker.final_norm.output[t * d], d);
        gradient[m_.head_bias + first + s] += d_logits[s];
      }
    });
    blocks_.normalise_backward(m_.final_norm, worker.final_norm, g.narrow.data(), tile.count,
                               g.stream.data(), gradient);
    for (int64_t block = m_.blocks - 1; block >= 0; --block) {
      blocks_.update_backward(block, tile, g, gradient,
                              &worker.d_keys_values[block * m_.states * 2 * d]);
      blocks_.project_backward(block, tile, g, gradient);
    }
    for (int64_t i = 0; i < chosen.size; ++i) {
      WideLine::add(&worker.d_latents[rows_.variables[chosen[i]] * draws * d], 1,
                    &g.stream[i * draws * d], draws * d);
    }
  }

  // Third phase: the backward pass of embed(), from what every worker's rows left.
  void embed_backward(const float* noise, int worker) {
    const int64_t d = blocks_.width();
    TileGradients& g = workers[worker].activations;
    float* gradient = workers[worker].gradient.data();
    for_share(m_.variables * m_.draws, worker, [&](int64_t i) {
      std::fill_n(g.narrow.data(), d, 0.0f);
      for (RowWorker& other : workers)
        WideLine::add(g.narrow.data(), 1, &other.d_latents[i * d], d);
      embed_noise_backward(noise, i, g.narrow.data(), gradient);
    });
    for_share(value_tiles_.size(), worker, [&](int64_t i) {
      const TokenTile& tile = value_tiles_[i];
      const int64_t first = m_.states * i / int64_t(value_tiles_.size());
      std::fill_n(g.stream.data(), tile.count * d, 0.0f);
      std::fill_n(g.qkv.data(), tile.count * 3 * d, 0.0f);
      for (int64_t block = m_.blocks - 1; block >= 0; --block) {
        if (block + 1 < m_.blocks) blocks_.update_backward(block, tile, g, gradient, nullptr);
        for (RowWorker& other : workers) {
          const float* from = &other.d_keys_values[(block * m_.states + first) * 2 * d];
          for (int64_t t = 0; t < tile.count; ++t) {
            WideLine::add(&g.qkv[(3 * t + 1) * d], 1, from + t * 2 * d, 2 * d);
          }
        }
        blocks_.project_backward(block, tile, g, gradient);
      }
      WideLine::add(gradient + m_.value_embedding + first * d, 1, g.stream.data(), tile.count * d);
    });
  }

 private:
  // Calls work(token, its variable's first head row, its states, its slice of probabilities).
  template <class Work>
  MASKEDNCM_INLINE void for_each_head(In<int64_t> chosen, RowWorker& worker,
                                      const Work& work) const {
    float* own = worker.probabilities.data();
    for (int64_t i = 0, token = 0; i < chosen.size; ++i) {
      const int64_t variable = rows_.variables[chosen[i]], states = m_.states_of(variable);
      for (int64_t draw = 0; draw < m_.draws; ++draw, own += states) {
        work(token++, m_.state_offsets[variable], states, own);
      }
    }
  }

  void embed_noise(const float* noise, int64_t i) {
    const int64_t d = blocks_.width(), z = m_.noise_size, e = m_.noise_width, v = i / m_.draws;
    float* latent = &latents_[i * d];
    WideLine::add<false>(latent, 1, p_ + m_.noise_out_bias + v * d, d);
    for (int64_t unit = 0; unit < e; ++unit) {
      float sum = p_[m_.noise_in_bias + v * e + unit];
      for (int64_t j = 0; j < z; ++j) {
        sum += (2 * noise[i * z + j] - 1) * p_[m_.noise_in_weight + (v * z + j) * e + unit];
      }
      const float active = noise_hidden_[i * e + unit] = max(0.0f, sum);
      WideLine::add(latent, active, p_ + m_.noise_out_weight + (v * e + unit) * d, d);
    }
  }

  void embed_noise_backward(const float* noise, int64_t i, const float* d_latent,
                            float* gradient) const {
    const int64_t d = blocks_.width(), z = m_.noise_size, e = m_.noise_width, v = i / m_.draws;
    WideLine::add(gradient + m_.noise_out_bias + v * d, 1, d_latent, d);
    for (int64_t unit = 0; unit < e; ++unit) {
      const int64_t at = m_.noise_out_weight + (v * e + unit) * d;
      const float active = noise_hidden_[i * e + unit];
      const float d_sum = float(active > 0) * WideLine::dot(d_latent, p_ + at, d);
      WideLine::add(gradient + at, active, d_latent, d);
      gradient[m_.noise_in_bias + v * e + unit] += d_sum;
      for (int64_t j = 0; j < z; ++j) {
        gradient[m_.noise_in_weight + (v * z + j) * e + unit] += (2 * noise[i * z + j] - 1) * d_sum;
      }
    }
  }

  const AttentionLayout& m_;
  const float* p_;
  const AttentionRows& rows_;
  AttentionBlocks<fixed_width> blocks_;
  Floats noise_hidden_, latents_;
  std::vector<TokenTile> value_tiles_;
};

}  // namespace maskedncm::MASKEDNCM_ISA
