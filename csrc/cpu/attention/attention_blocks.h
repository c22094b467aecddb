// Pre-norm Transformer blocks on a tile of tokens, forward and backward.
//
// A token reads itself and a list of value tokens, whose keys and values are computed beforehand.
// Matrices hold one token a row. `fixed_width` is the model's width, or 0 to read it at run time.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/attention/attention_layout.h"
#include "cpu/common/gemm.h"

namespace maskedncm::MASKEDNCM_ISA {

using Floats = Aligned<float>;
constexpr int kFloats = kLanes<float>;

// What a layer norm keeps for its backward pass.
struct NormRecord {
  Floats standardised, inverse_deviation, output;
  NormRecord(int64_t tokens, int64_t width)
      : standardised(tokens * width), inverse_deviation(tokens + kFloats), output(tokens * width) {}
};

struct BlockRecord {
  NormRecord attention_norm, feedforward_norm;
  Floats qkv, weights, mixed, hidden;
  BlockRecord(const AttentionLayout& m, int64_t tokens, int64_t edges)
      : attention_norm(tokens, m.width),
        feedforward_norm(tokens, m.width),
        qkv(tokens * 3 * m.width),
        weights(edges * m.heads + kFloats),
        mixed(tokens * m.width),
        hidden(tokens * m.hidden) {}
};

struct TokenTile {
  int64_t count = 0;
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
  Floats stream, qkv, narrow, hidden, scores, transposes;
  TileGradients(const AttentionLayout& m, int64_t tokens, int64_t most_reads)
      : stream(tokens * m.width),
        qkv(tokens * 3 * m.width),
        narrow(tokens * m.width),
        hidden(tokens * m.hidden),
        scores(most_reads + 1),
        transposes(tokens ? m.down_bias - m.qkv_weight : 0) {}
};

// Reading what another core wrote is many times faster in order than piecemeal.
inline void fetch(const float* data, int64_t count) {
  for (int64_t i = 0; i < count; i += 16)
    static_cast<void>(*static_cast<const volatile float*>(data + i));
}

inline void exp_in_place(float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += kFloats) store(x + i, vector_exp(load(x + i)));
}

// Vector arithmetic on `length` floats, a multiple of `step`.
template <int step>
struct Line {
  using Pack = typename VectorOf<float, 4 * step>::unaligned;

  static MASKEDNCM_INLINE float dot(const float* a, const float* b, int64_t length) {
    typename VectorOf<float, 4 * step>::type sum{};
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i += step) {
      sum += *reinterpret_cast<const Pack*>(a + i) * *reinterpret_cast<const Pack*>(b + i);
    }
    if constexpr (step == 1) {
      return sum[0];
    } else {
      return lane_sum(sum);
    }
  }

  // to = factor * from, or to += factor * from.
  template <bool accumulate = true>
  static MASKEDNCM_INLINE void add(float* to, float factor, const float* from, int64_t length) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i += step) {
      Pack& target = *reinterpret_cast<Pack*>(to + i);
      const auto term = factor * *reinterpret_cast<const Pack*>(from + i);
      target = accumulate ? target + term : term;
    }
  }
};
using WideLine = Line<kFloats>;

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

  void normalise(int64_t at, const float* x, int64_t count, NormRecord& record) const {
    const int64_t d = width();
    float* inverse = record.inverse_deviation.data();
    for (int64_t t = 0; t < count; ++t) {
      Vec<float> sum{}, squares{};
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < d; i += kFloats) sum += load(x + t * d + i);
      const float mean = lane_sum(sum) * (1.0f / float(d));
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < d; i += kFloats) {
        const Vec<float> centred = load(x + t * d + i) - mean;
        store(&record.standardised[t * d + i], centred);
        squares += centred * centred;
      }
      inverse[t] = lane_sum(squares);
    }
    for (int64_t t = 0; t < count; t += kFloats) {
      store(inverse + t, 1.0f / vector_sqrt(load(inverse + t) * (1.0f / float(d)) + 1e-5f));
    }
    float *standardised = record.standardised.data(), *output = record.output.data();
    for (int64_t i = 0; i < d; i += kFloats) {
      const Vec<float> gain = load(p_ + at + i), bias = load(p_ + at + d + i);
      for (int64_t t = 0; t < count; ++t) {
        const Vec<float> value = load(standardised + t * d + i) * inverse[t];
        store(standardised + t * d + i, value);
        store(output + t * d + i, value * gain + bias);
      }
    }
  }

  // Adds to dx the gradient through a layer norm whose output has the gradient dy.
  void normalise_backward(int64_t at, const NormRecord& record, const float* dy, int64_t count,
                          float* dx, float* gradient) const {
    const int64_t d = width();
    const float *standardised = record.standardised.data(), *gain = p_ + at;
    const float* inverse = record.inverse_deviation.data();
    for (int64_t i = 0; i < d; i += kFloats) {
      Vec<float> by_gain = load(gradient + at + i), by_bias = load(gradient + at + d + i);
      for (int64_t t = 0; t < count; ++t) {
        by_gain += load(dy + t * d + i) * load(standardised + t * d + i);
        by_bias += load(dy + t * d + i);
      }
      store(gradient + at + i, by_gain);
      store(gradient + at + d + i, by_bias);
    }
    for (int64_t t = 0; t < count; ++t, dy += d, dx += d, standardised += d) {
      Vec<float> sum{}, along{};
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < d; i += kFloats) {
        const Vec<float> scaled = load(dy + i) * load(gain + i);
        sum += scaled;
        along += scaled * load(standardised + i);
      }
      const float mean = lane_sum(sum) * (1.0f / float(d));
      const float slope = lane_sum(along) * (1.0f / float(d)), scale = inverse[t];
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < d; i += kFloats) {
        const Vec<float> rest =
            load(dy + i) * load(gain + i) - mean - slope * load(standardised + i);
        store(dx + i, load(dx + i) + rest * scale);
      }
    }
  }

  // A block's first half: queries, keys and values.
  void project(int64_t block, TokenTile& tile) const {
    const int64_t d = width();
    BlockRecord& record = tile.blocks[block];
    normalise(m_.attention_norm + block * 2 * d, tile.stream.data(), tile.count,
              record.attention_norm);
    gemm(tile.count, 3 * d, d, row_major<float>(record.attention_norm.output.data(), d),
         p_ + m_.qkv_weight + block * 3 * d * d, 3 * d, record.qkv.data(), 3 * d);
  }

  // Its second half: attention, then the feed-forward layer.
  void update(int64_t block, TokenTile& tile) const {
    const int64_t d = width(), f = m_.hidden, n = tile.count;
    BlockRecord& record = tile.blocks[block];
    by_head_size([&](auto line, int64_t size) { attend<decltype(line)>(block, tile, size); });
    add_linear(record.mixed.data(), n, d, p_ + m_.out_weight + block * d * d,
               p_ + m_.out_bias + block * d, tile.stream.data());
    normalise(m_.feedforward_norm + block * 2 * d, tile.stream.data(), n, record.feedforward_norm);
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
    normalise_backward(m_.feedforward_norm + block * 2 * d, record.feedforward_norm,
                       g.narrow.data(), n, g.stream.data(), gradient);
    add_column_sums(g.stream.data(), n, d, gradient + m_.out_bias + block * d);
    linear_backward(m_.out_weight + block * d * d, record.mixed.data(), g.stream.data(), n, d, g,
                    gradient);
    by_head_size([&](auto line, int64_t size) {
      attend_backward<decltype(line)>(block, tile, size, g, d_keys_values);
    });
  }

  // From g.qkv, adds to g.stream.
  void project_backward(int64_t block, const TokenTile& tile, TileGradients& g,
                        float* gradient) const {
    const int64_t d = width();
    const NormRecord& norm = tile.blocks[block].attention_norm;
    linear_backward(m_.qkv_weight + block * 3 * d * d, norm.output.data(), g.qkv.data(), tile.count,
                    3 * d, g, gradient);
    normalise_backward(m_.attention_norm + block * 2 * d, norm, g.narrow.data(), tile.count,
                       g.stream.data(), gradient);
  }

 private:
  float* transposed_at(int64_t at, TileGradients& g) const {
    return &g.transposes[at - m_.qkv_weight];
  }

  template <class Work>
  MASKEDNCM_INLINE void by_head_size(const Work& work) const {
    const int64_t size = width() / m_.heads;
    if (fixed_width && m_.heads == 1) return work(WideLine{}, fixed_width);
    if (fixed_width && m_.heads == 4) return work(Line<std::min(kFloats, 8)>{}, fixed_width / 4);
    if (size % 4 == 0) return work(Line<4>{}, size);
    work(Line<1>{}, size);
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

  // The weights lie in the order token, head, then itself and each token that it reads.
  template <class L>
  MASKEDNCM_INLINE void attend(int64_t block, TokenTile& tile, int64_t size) const {
    const int64_t d = width();
    const float scale = 1.0f / std::sqrt(float(size));
    const BlockRecord& record = tile.blocks[block];
    const float *others = keys_values(block), *qkv = record.qkv.data();
    float* weights = record.weights.data();
    for (int64_t t = 0; t < tile.count; ++t) {
      const In<int64_t> reads = tile.reads[t];
      for (int64_t head = 0; head < d; head += size, weights += reads.size + 1) {
        const float* query = qkv + t * 3 * d + head;
        float largest = weights[0] = L::dot(query, query + d, size);
        for (int64_t e = 0; e < reads.size; ++e) {
          weights[e + 1] = L::dot(query, others + reads[e] * 2 * d + head, size);
          largest = max(largest, weights[e + 1]);
        }
        for (int64_t e = 0; e <= reads.size; ++e) weights[e] = (weights[e] - largest) * scale;
      }
    }
    exp_in_place(record.weights.data(), weights - record.weights.data());
    weights = record.weights.data();
    for (int64_t t = 0; t < tile.count; ++t) {
      const In<int64_t> reads = tile.reads[t];
      for (int64_t head = 0; head < d; head += size, weights += reads.size + 1) {
        float total = 0;
        for (int64_t e = 0; e <= reads.size; ++e) total += weights[e];
        const float inverse = 1.0f / total;
        float* mixed = &record.mixed[t * d + head];
        L::template add<false>(mixed, weights[0] *= inverse, qkv + (3 * t + 2) * d + head, size);
        for (int64_t e = 0; e < reads.size; ++e) {
          L::add(mixed, weights[e + 1] *= inverse, others + (2 * reads[e] + 1) * d + head, size);
        }
      }
    }
  }

  template <class L>
  MASKEDNCM_INLINE void attend_backward(int64_t block, const TokenTile& tile, int64_t size,
                                        TileGradients& g, float* d_others) const {
    const int64_t d = width();
    const float scale = 1.0f / std::sqrt(float(size));
    const BlockRecord& record = tile.blocks[block];
    const float *others = keys_values(block), *weights = record.weights.data();
    float* scores = g.scores.data();
    for (int64_t t = 0; t < tile.count; ++t) {
      const In<int64_t> reads = tile.reads[t];
      for (int64_t head = 0; head < d; head += size, weights += reads.size + 1) {
        const float *query = &record.qkv[t * 3 * d + head], *d_mixed = &g.narrow[t * d + head];
        float* d_query = &g.qkv[t * 3 * d + head];
        scores[0] = L::dot(d_mixed, query + 2 * d, size);
        float mean = weights[0] * scores[0];
        for (int64_t e = 0; e < reads.size; ++e) {
          scores[e + 1] = L::dot(d_mixed, others + (2 * reads[e] + 1) * d + head, size);
          mean += weights[e + 1] * scores[e + 1];
        }
        const float own = weights[0] * (scores[0] - mean) * scale;
        L::template add<false>(d_query, own, query + d, size);
        L::template add<false>(d_query + d, own, query, size);
        L::template add<false>(d_query + 2 * d, weights[0], d_mixed, size);
        for (int64_t e = 0; e < reads.size; ++e) {
          const int64_t key = reads[e] * 2 * d + head;
          const float score = weights[e + 1] * (scores[e + 1] - mean) * scale;
          L::add(d_query, score, others + key, size);
          L::add(d_others + key, score, query, size);
          L::add(d_others + key + d, weights[e + 1], d_mixed, size);
        }
      }
    }
  }

  const AttentionLayout& m_;
  const float* p_;
  Floats keys_values_;
};

}  // namespace maskedncm::MASKEDNCM_ISA
