// Pre-norm Transformer blocks on a tile of tokens, forward and backward.
//
// A token reads itself and a list of value tokens, whose keys and values are computed beforehand.
// Matrices hold one token a row. `fixed_width` is the model's width, or 0 to read it at run time.
#pragma once

#include <vector>

#include "cpu/attention/attention_norm.h"
#include "cpu/attention/attention_reads.h"
#include "cpu/common/gemm.h"

namespace maskedncm::MASKEDNCM_ISA {

struct BlockRecord {
  NormRecord attention_norm, feedforward_norm;
  Floats qkv, weights, inverse_totals, mixed, hidden;
  BlockRecord(const AttentionLayout& m, int64_t tokens, int64_t edges)
      : attention_norm(tokens, m.width),
        feedforward_norm(tokens, m.width),
        qkv(tokens * 3 * m.width),
        weights(edges * m.heads + kFloats),
        inverse_totals(tokens * m.heads + kFloats),
        mixed(tokens * m.width),
        hidden(tokens * m.hidden) {}
};

struct TokenTile {
  int64_t count = 0;
  bool holds_values = false;       // which read only themselves, and so need no queries
  std::vector<In<int64_t>> reads;  // the value tokens that each token reads beside itself
  Floats stream;                   // the residual stream
  std::vector<BlockRecord> blocks;
  TokenTile(const AttentionLayout& m, int64_t tokens, int64_t most_reads)
      : reads(tokens), stream(tokens * m.width) {
    for (int64_t b = 0; b < m.blocks; ++b)
      blocks.emplace_back(m, tokens, tokens * (most_reads + 1));
  }
};

// A worker's room for the gradients of a tile's activations.
struct TileGradients {
  Floats stream, qkv, narrow, hidden, transposes;
  TileGradients(const AttentionLayout& m, int64_t tokens)
      : stream(tokens * m.width),
        qkv(tokens * 3 * m.width),
        narrow(tokens * m.width),
        hidden(tokens * m.hidden),
        transposes(tokens ? m.down_bias - m.qkv_weight : 0) {}
};

// Reading what another core wrote is many times faster in order than piecemeal.
inline void fetch(const float* data, int64_t count) {
  for (int64_t i = 0; i < count; i += 16)
    static_cast<void>(*static_cast<const volatile float*>(data + i));
}

// `count` is a whole number of vectors.
MASKEDNCM_INLINE void copy_floats(float* to, const float* from, int64_t count) {
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i += kFloats)
      store(to + i, load(from + i));
}

MASKEDNCM_INLINE void add_floats(float* to, const float* from, int64_t count, float factor = 1) {
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i += kFloats) {
    store(to + i, load(to + i) + factor * load(from + i));
  }
}

template <int fixed_width>
class AttentionBlocks {
 public:
  AttentionBlocks(const AttentionLayout& layout, const float* parameters)
      : m_(layout),
        p_(parameters),
        keys_values_(layout.blocks * layout.states * 2 * layout.width) {}

  int64_t width() const { return fixed_width ? fixed_width : m_.width; }

  // [value tokens, key then value] of one block.
  float* keys_values(int64_t block) const { return &keys_values_[block * m_.states * 2 * width()]; }

  // The backward pass multiplies by transposed weights. Making them on every thread costs less than
  // passing them between cores.
  void refresh_transposes(TileGradients& g) const {
    const int64_t d = width(), f = m_.hidden;
    const int64_t starts[] = {m_.qkv_weight, m_.out_weight, m_.up_weight, m_.down_weight};
    const int64_t rows[] = {d, d, d, f}, columns[] = {3 * d, d, f, d};
    for (int which = 0; which < 4; ++which) {
      for (int64_t block = 0; block < m_.blocks; ++block) {
        const int64_t at = starts[which] + block * rows[which] * columns[which];
        transpose(rows[which], columns[which], p_ + at, columns[which], transposed_at(at, g),
                  rows[which]);
      }
    }
  }

  // A block's first half: queries, keys and values.
  void project(int64_t block, TokenTile& tile) const {
    const int64_t d = width(), skipped = tile.holds_values ? d : 0;
    BlockRecord& record = tile.blocks[block];
    normalise<fixed_width>(p_ + m_.attention_norm + block * 2 * d, tile.stream.data(), tile.count,
                           d, record.attention_norm);
    gemm(tile.count, 3 * d - skipped, d, row_major<float>(record.attention_norm.output.data(), d),
         p_ + m_.qkv_weight + block * 3 * d * d + skipped, 3 * d, &record.qkv[skipped], 3 * d);
  }

  // Its second half: attention, then the feed-forward layer.
  void update(int64_t block, TokenTile& tile) const {
    const int64_t d = width(), f = m_.hidden, n = tile.count;
    BlockRecord& record = tile.blocks[block];
    if (tile.holds_values) {
      for (int64_t t = 0; t < n; ++t)
        copy_floats(&record.mixed[t * d], &record.qkv[(3 * t + 2) * d], d);
    } else {
      by_heads([&](const auto& attending) { attending.forward(reads_of(block, tile)); });
    }
    add_linear(record.mixed.data(), n, d, p_ + m_.out_weight + block * d * d,
               p_ + m_.out_bias + block * d, tile.stream.data());
    normalise<fixed_width>(p_ + m_.feedforward_norm + block * 2 * d, tile.stream.data(), n, d,
                           record.feedforward_norm);
    const float* bias = p_ + m_.up_bias + block * f;
    float* hidden = record.hidden.data();
    product(n, f, d, row_major<float>(record.feedforward_norm.output.data(), d),
            p_ + m_.up_weight + block * d * f, f, [=](int64_t t, int64_t i, Vec<float> sum) {
              store(hidden + t * f + i, max(Vec<float>{}, sum + load(bias + i)));
            });
    add_linear(hidden, n, f, p_ + m_.down_weight + block * f * d, p_ + m_.down_bias + block * d,
               tile.stream.data());
  }

  // From g.stream, writes g.qkv and adds to the gradient of the value tokens' keys and values.
  void update_backward(int64_t block, const TokenTile& tile, TileGradients& g, float* gradient,
                       float* d_keys_values) const {
    const int64_t d = width(), f = m_.hidden, n = tile.count;
    const BlockRecord& record = tile.blocks[block];
    const int64_t down = m_.down_weight + block * f * d;
    const float* hidden = record.hidden.data();
    float* d_hidden = g.hidden.data();
    add_column_sums(g.stream.data(), n, d, gradient + m_.down_bias + block * d);
    gemm(f, d, n, transposed(hidden, f), g.stream.data(), d, gradient + down, d, true);
    product(n, f, d, row_major<float>(g.stream.data(), d), transposed_at(down, g), f,
            [=](int64_t t, int64_t i, Vec<float> sum) {
              store(d_hidden + t * f + i, load(hidden + t * f + i) > 0 ? sum : Vec<float>{});
            });
    add_column_sums(d_hidden, n, f, gradient + m_.up_bias + block * f);
    linear_backward(m_.up_weight + block * d * f, record.feedforward_norm.output.data(), d_hidden,
                    n, f, g, gradient);
    norm_backward(m_.feedforward_norm + block * 2 * d, record.feedforward_norm, n, g, gradient);
    add_column_sums(g.stream.data(), n, d, gradient + m_.out_bias + block * d);
    linear_backward(m_.out_weight + block * d * d, record.mixed.data(), g.stream.data(), n, d, g,
                    gradient);
    if (tile.holds_values) {
      for (int64_t t = 0; t < n; ++t) {
        std::fill_n(&g.qkv[(3 * t + 1) * d], d, 0.0f);
        copy_floats(&g.qkv[(3 * t + 2) * d], &g.narrow[t * d], d);
      }
    } else {
      by_heads([&](const auto& attending) {
        attending.backward(reads_of(block, tile), g.narrow.data(), g.qkv.data(), d_keys_values);
      });
    }
  }

  // From g.qkv, adds to g.stream.
  void project_backward(int64_t block, const TokenTile& tile, TileGradients& g,
                        float* gradient) const {
    const int64_t d = width(), n = tile.count, at = m_.qkv_weight + block * 3 * d * d;
    const int64_t skipped = tile.holds_values ? d : 0, outputs = 3 * d - skipped;
    const NormRecord& norm = tile.blocks[block].attention_norm;
    const float* dy = &g.qkv[skipped];
    gemm(d, outputs, n, transposed<float>(norm.output.data(), d), dy, 3 * d,
         gradient + at + skipped, 3 * d, true);
    gemm(n, d, outputs, row_major(dy, 3 * d), transposed_at(at, g) + skipped * d, d,
         g.narrow.data(), d);
    norm_backward(m_.attention_norm + block * 2 * d, norm, n, g, gradient);
  }

  // From g.narrow, adds to g.stream.
  void norm_backward(int64_t at, const NormRecord& record, int64_t count, TileGradients& g,
                     float* gradient) const {
    normalise_backward<fixed_width>(p_ + at, record, g.narrow.data(), count, width(),
                                    g.stream.data(), gradient + at);
  }

 private:
  float* transposed_at(int64_t at, TileGradients& g) const {
    return &g.transposes[at - m_.qkv_weight];
  }

  Reads reads_of(int64_t block, const TokenTile& tile) const {
    const BlockRecord& record = tile.blocks[block];
    return {tile.count,         tile.reads.data(),     record.qkv.data(),
            keys_values(block), record.weights.data(), record.inverse_totals.data(),
            record.mixed.data()};
  }

  template <int heads = 1, class Work>
  void by_heads(const Work& work) const {
    if constexpr (heads > std::min(kFloats, 8)) {
      work(Attending<fixed_width, 0>(m_));
    } else {
      m_.heads == heads ? work(Attending<fixed_width, heads>(m_)) : by_heads<2 * heads>(work);
    }
  }

  // stream += x * weight + bias
  void add_linear(const float* x, int64_t count, int64_t inputs, const float* weight,
                  const float* bias, float* stream) const {
    const int64_t d = width();
    product(count, d, inputs, row_major(x, inputs), weight, d,
            [=](int64_t t, int64_t i, Vec<float> sum) {
              store(stream + t * d + i, load(stream + t * d + i) + sum + load(bias + i));
            });
  }

  // For y = x * weight, where x is `width` wide. Its gradient goes to g.narrow.
  void linear_backward(int64_t at, const float* x, const float* dy, int64_t count, int64_t outputs,
                       TileGradients& g, float* gradient) const {
    const int64_t d = width();
    gemm(d, outputs, count, transposed(x, d), dy, outputs, gradient + at, outputs, true);
    gemm(count, d, outputs, row_major(dy, outputs), transposed_at(at, g), d, g.narrow.data(), d);
  }

  static void add_column_sums(const float* x, int64_t rows, int64_t columns, float* sums) {
    for (int64_t i = 0; i < columns; i += 16) {
      Vec<float> sum[16 / kFloats] = {};
      for (int64_t t = 0; t < rows; ++t) {
        MASKEDNCM_UNROLL
        for (int j = 0; j < 16 / kFloats; ++j) sum[j] += load(x + t * columns + i + j * kFloats);
      }
      MASKEDNCM_UNROLL
      for (int j = 0; j < 16 / kFloats; ++j) {
        store(sums + i + j * kFloats, load(sums + i + j * kFloats) + sum[j]);
      }
    }
  }

  const AttentionLayout& m_;
  const float* p_;
  Floats keys_values_;
};

}  // namespace maskedncm::MASKEDNCM_ISA
