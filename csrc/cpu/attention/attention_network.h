// The whole attention model on rows of (variable, parents' states): embeddings, blocks and heads.
#pragma once

#include "cpu/attention/attention_output.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {

// A tile's activations and a block's weights then share the first two levels of cache.
constexpr int64_t kTileTokens = 48;

// What one thread needs for its tiles of rows. A row has one token for each draw of its noise.
template <int fixed_width>
struct alignas(128) RowWorker {
  TokenTile tile;
  NormRecord final_norm;
  OutputTile<fixed_width> output;
  // Only for training:
  TileGradients activations;
  Floats gradient, d_keys_values, d_latents;
  alignas(128) double loss = 0;

  RowWorker(const AttentionLayout& m, const float* parameters, int64_t most_parents, bool training)
      : tile(m, tokens(m), most_parents),
        final_norm(tokens(m), m.width),
        output(m, parameters, tokens(m), training),
        activations(m, training * tokens(m)),
        gradient(training * round_up(m.size, 16)),
        d_keys_values(training * m.blocks * m.states * 2 * m.width),
        d_latents(training * m.variables * m.draws * 4 * m.width) {}

  static int64_t tokens(const AttentionLayout& m) {
    return std::max(kTileTokens, round_up(m.draws, 16));
  }
};

template <int fixed_width>
class AttentionNetwork {
 public:
  using Worker = RowWorker<fixed_width>;

  AttentionNetwork(const AttentionLayout& layout, const float* parameters,
                   const AttentionRows& rows, int64_t rows_per_pass, bool training)
      : m_(layout),
        p_(parameters),
        rows_(rows),
        blocks_(layout, parameters),
        noise_hidden_(m_.variables * m_.draws * m_.noise_width),
        latents_(m_.variables * m_.draws * 4 * m_.width, false) {
    const int count = workers_for(rows_per_pass * m_.draws + m_.states, 32);
    for (int w = 0; w < count; ++w) workers.emplace_back(m_, p_, rows.most_parents, training);
    // The backward pass needs what the value tokens went through.
    for (int64_t i = 0; training && i < tiles_of(m_.states); ++i)
      value_tiles_.emplace_back(m_, kTileTokens, 0);
  }

  std::vector<Worker> workers;

  // Calls work(begin, end) for each tile in this worker's share of `count` rows. Tiles are dealt in
  // turn, since neighbouring rows have similar numbers of parents.
  template <class Work>
  void for_row_tiles(int64_t count, int worker, const Work& work) const {
    const int64_t team = int64_t(workers.size()), most = Worker::tokens(m_) / m_.draws;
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
    // A latent token meets its parents only after the first projection, which all its rows share.
    for_own_tiles(m_.variables * m_.draws, worker, [&](int64_t, int64_t first, int64_t count) {
      TokenTile& tile = workers[worker].tile;
      for (int64_t i = first; i < first + count; ++i) embed_noise(noise, i);
      load_latents(first, count, tile);
      blocks_.project(0, tile);
      for (int64_t t = 0; t < count; ++t) {
        copy_floats(latent(first + t) + d, &tile.blocks[0].qkv[3 * t * d], 3 * d);
      }
    });
    for_own_tiles(m_.states, worker, [&](int64_t i, int64_t first, int64_t count) {
      TokenTile& tile = training ? value_tiles_[i] : workers[worker].tile;
      tile.count = count, tile.holds_values = true;
      copy_floats(tile.stream.data(), p_ + m_.value_embedding + first * d, count * d);
      for (int64_t block = 0; block < m_.blocks; ++block) {
        blocks_.project(block, tile);
        for (int64_t t = 0; t < count; ++t) {
          copy_floats(blocks_.keys_values(block) + (first + t) * 2 * d,
                      &tile.blocks[block].qkv[(3 * t + 1) * d], 2 * d);
        }
        // Nothing reads a value token after the last block's keys and values.
        if (block + 1 < m_.blocks) blocks_.update(block, tile);
      }
    });
  }

  void fetch_embeddings() const {
    fetch(blocks_.keys_values(0), m_.blocks * m_.states * 2 * m_.width);
    fetch(latents_.data(), m_.variables * m_.draws * 4 * m_.width);
    fetch(p_ + m_.head_weight, m_.noise_in_weight - m_.head_weight);
  }

  // Second phase: fills worker.output with the probabilities of one tile of rows.
  void forward(In<int64_t> chosen, Worker& worker) const {
    const int64_t d = blocks_.width();
    TokenTile& tile = worker.tile;
    tile.count = chosen.size * m_.draws, tile.holds_values = false;
    for_each_token(chosen, [&](int64_t t, int64_t row, int64_t own) {
      const int64_t first = rows_.parent_offsets[row];
      tile.reads[t] = {rows_.parent_tokens.data + first, rows_.parent_offsets[row + 1] - first};
      worker.output.assign(t, rows_.variables[row]);
      copy_floats(&tile.stream[t * d], latent(own), d);
      copy_floats(&tile.blocks[0].qkv[3 * t * d], latent(own) + d, 3 * d);
    });
    for (int64_t block = 0; block < m_.blocks; ++block) {
      if (block > 0) blocks_.project(block, tile);
      blocks_.update(block, tile);
    }
    normalise<fixed_width>(p_ + m_.final_norm, tile.stream.data(), tile.count, d,
                           worker.final_norm);
    worker.output.forward(worker.final_norm.output.data(), tile.count);
  }

  // Follows forward(), once worker.output has been scored.
  void backward(In<int64_t> chosen, Worker& worker) const {
    const int64_t d = blocks_.width();
    const TokenTile& tile = worker.tile;
    TileGradients& g = worker.activations;
    float* gradient = worker.gradient.data();
    worker.output.backward(worker.final_norm.output.data(), tile.count, g.narrow.data(), gradient);
    std::fill_n(g.stream.data(), tile.count * d, 0.0f);
    blocks_.norm_backward(m_.final_norm, worker.final_norm, tile.count, g, gradient);
    for (int64_t block = m_.blocks - 1; block >= 0; --block) {
      blocks_.update_backward(block, tile, g, gradient,
                              &worker.d_keys_values[block * m_.states * 2 * d]);
      if (block > 0) blocks_.project_backward(block, tile, g, gradient);
    }
    for_each_token(chosen, [&](int64_t t, int64_t, int64_t own) {
      add_floats(&worker.d_latents[4 * own * d], &g.stream[t * d], d);
      add_floats(&worker.d_latents[(4 * own + 1) * d], &g.qkv[3 * t * d], 3 * d);
    });
  }

  // Third phase: the backward pass of embed(), from what every worker's rows left.
  void embed_backward(const float* noise, int worker) {
    const int64_t d = blocks_.width();
    TileGradients& g = workers[worker].activations;
    float* gradient = workers[worker].gradient.data();
    const auto clear = [&](int64_t count) {
      std::fill_n(g.stream.data(), count * d, 0.0f);
      std::fill_n(g.qkv.data(), count * 3 * d, 0.0f);
    };
    for_own_tiles(m_.variables * m_.draws, worker, [&](int64_t, int64_t first, int64_t count) {
      TokenTile& tile = workers[worker].tile;
      load_latents(first, count, tile);
      normalise<fixed_width>(p_ + m_.attention_norm, tile.stream.data(), count, d,
                             tile.blocks[0].attention_norm);
      clear(count);
      for (const Worker& other : workers) {
        for (int64_t t = 0; t < count; ++t) {
          add_floats(&g.stream[t * d], &other.d_latents[4 * (first + t) * d], d);
          add_floats(&g.qkv[3 * t * d], &other.d_latents[(4 * (first + t) + 1) * d], 3 * d);
        }
      }
      blocks_.project_backward(0, tile, g, gradient);
      for (int64_t t = 0; t < count; ++t)
        embed_noise_backward(noise, first + t, &g.stream[t * d], gradient);
    });
    for_own_tiles(m_.states, worker, [&](int64_t i, int64_t first, int64_t count) {
      clear(count);
      for (int64_t block = m_.blocks - 1; block >= 0; --block) {
        if (block + 1 < m_.blocks)
          blocks_.update_backward(block, value_tiles_[i], g, gradient, nullptr);
        for (const Worker& other : workers) {
          const float* from = &other.d_keys_values[(block * m_.states + first) * 2 * d];
          for (int64_t t = 0; t < count; ++t)
            add_floats(&g.qkv[(3 * t + 1) * d], from + t * 2 * d, 2 * d);
        }
        blocks_.project_backward(block, value_tiles_[i], g, gradient);
      }
      add_floats(gradient + m_.value_embedding + first * d, g.stream.data(), count * d);
    });
  }

 private:
  int64_t tiles_of(int64_t tokens) const {
    return round_up(round_up(tokens, kTileTokens) / kTileTokens, int64_t(workers.size()));
  }

  // Calls work(tile, first token, count) for this worker's share of the tokens.
  template <class Work>
  void for_own_tiles(int64_t tokens, int worker, const Work& work) const {
    const int64_t tiles = tiles_of(tokens), each = tiles / int64_t(workers.size());
    for (int64_t i = worker * each; i < (worker + 1) * each; ++i) {
      const int64_t first = tokens * i / tiles;
      work(i, first, tokens * (i + 1) / tiles - first);
    }
  }

  // Calls work(token, its row, its latent token).
  template <class Work>
  MASKEDNCM_INLINE void for_each_token(In<int64_t> chosen, const Work& work) const {
    const int64_t draws = m_.draws;
    for (int64_t i = 0; i < chosen.size; ++i) {
      const int64_t row = chosen[i], first = rows_.variables[row] * draws;
      for (int64_t draw = 0; draw < draws; ++draw) work(i * draws + draw, row, first + draw);
    }
  }

  // A variable's token for one draw of its noise, then its first query, key and value.
  float* latent(int64_t i) const { return &latents_[4 * i * blocks_.width()]; }

  void load_latents(int64_t first, int64_t count, TokenTile& tile) const {
    const int64_t d = blocks_.width();
    tile.count = count, tile.holds_values = false;
    for (int64_t t = 0; t < count; ++t) copy_floats(&tile.stream[t * d], latent(first + t), d);
  }

  void embed_noise(const float* noise, int64_t i) {
    const int64_t d = blocks_.width(), z = m_.noise_size, e = m_.noise_width, v = i / m_.draws;
    copy_floats(latent(i), p_ + m_.noise_out_bias + v * d, d);
    for (int64_t unit = 0; unit < e; ++unit) {
      float sum = p_[m_.noise_in_bias + v * e + unit];
      for (int64_t j = 0; j < z; ++j) {
        sum += (2 * noise[i * z + j] - 1) * p_[m_.noise_in_weight + (v * z + j) * e + unit];
      }
      const float active = noise_hidden_[i * e + unit] = max(0.0f, sum);
      add_floats(latent(i), p_ + m_.noise_out_weight + (v * e + unit) * d, d, active);
    }
  }

  void embed_noise_backward(const float* noise, int64_t i, const float* d_latent,
                            float* gradient) const {
    const int64_t d = blocks_.width(), z = m_.noise_size, e = m_.noise_width, v = i / m_.draws;
    add_floats(gradient + m_.noise_out_bias + v * d, d_latent, d);
    for (int64_t unit = 0; unit < e; ++unit) {
      const int64_t at = m_.noise_out_weight + (v * e + unit) * d;
      const float active = noise_hidden_[i * e + unit];
      Vec<float> products{};
      for (int64_t j = 0; j < d; j += kFloats) products += load(d_latent + j) * load(p_ + at + j);
      const float d_sum = float(active > 0) * lane_sum(products);
      add_floats(gradient + at, d_latent, d, active);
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
