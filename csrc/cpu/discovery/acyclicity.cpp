// The acyclicity penalty and its gradient. Defined by reference.acyclicity.
//
//   value = tr(exp(m)) - n,   gradient = the transpose of exp(m)
//
// m, gradient  [batch, n, n], contiguous. An empty `gradient` asks for the value alone.
// Structure    Only strongly connected blocks add to the value, so a DAG gives exactly zero. The
//              gradient is block triangular in each connected part, and zero between parts.
// Not finite   NaN anywhere in a matrix gives NaN. A block that overflows gives infinity. Where
//              exp(m) overflows, even between blocks, that part's gradient is infinite.
// Quick form   In float64, `quick_acyclicity` keeps the digits of the value and of the gradient as
// a
//              whole, but not those of the gradient's faintest entries.
// Work split   Over the batch or, for a lone large matrix, over the rows of each product.
#include <numeric>
#include <vector>

#include "cpu/discovery/quick_exponential.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

// Up to here, finding the structure costs more than it saves.
constexpr int64_t kAlwaysDense = 16;

// An order of the nodes that makes a matrix block diagonal by connected parts, and each part
// upper triangular by strongly connected blocks.
class BlockOrder {
 public:
  std::vector<int64_t> nodes;

  template <class T>
  BlockOrder(const T* m, int64_t n) : nodes(n), block_(n, -1), part_(n) {
    const int64_t blocks = find_blocks(m, n);
    if (blocks > 1) find_parts(m, n);
    std::iota(nodes.begin(), nodes.end(), 0);
    std::stable_sort(nodes.begin(), nodes.end(), [&](int64_t a, int64_t b) {
      return part_[a] != part_[b] ? part_[a] < part_[b] : block_[a] > block_[b];
    });
  }

  // The position after the block, or the part, that starts at position `first`.
  int64_t block_end(int64_t first) const { return run_end(block_, first); }
  int64_t part_end(int64_t first) const { return run_end(part_, first); }

 private:
  std::vector<int64_t> block_, part_;

  int64_t run_end(const std::vector<int64_t>& label, int64_t first) const {
    int64_t last = first + 1;
    while (last < int64_t(nodes.size()) && label[nodes[last]] == label[nodes[first]]) ++last;
    return last;
  }

  // Tarjan's algorithm, which numbers a block after all those that it points to.
  template <class T>
  int64_t find_blocks(const T* m, int64_t n) {
    std::vector<int64_t> found(n, -1), lowest(n), next(n), path, open;
    int64_t clock = 0, blocks = 0;
    const auto enter = [&](int64_t node) {
      found[node] = lowest[node] = clock++;
      path.push_back(node);
      open.push_back(node);
    };
    for (int64_t root = 0; root < n; ++root) {
      if (found[root] < 0) enter(root);
      while (!path.empty()) {
        const int64_t node = path.back();
        int64_t child = next[node], low = lowest[node];
        for (; child < n; ++child) {
          if (m[node * n + child] == 0) continue;
          if (found[child] < 0) break;
          if (block_[child] < 0) low = std::min(low, lowest[child]);
        }
        next[node] = child;
        lowest[node] = low;
        if (child < n) {
          enter(child);
          continue;
        }
        path.pop_back();
        if (low < found[node]) continue;
        for (; block_[node] < 0; open.pop_back()) block_[open.back()] = blocks;
        ++blocks;
      }
    }
    return blocks;
  }

  template <class T>
  void find_parts(const T* m, int64_t n) {
    std::iota(part_.begin(), part_.end(), 0);
    const auto leader = [&](int64_t node) {
      while (part_[node] != node) node = part_[node] = part_[part_[node]];
      return node;
    };
    for (int64_t from = 0; from < n; ++from) {
      const int64_t own = leader(from);
      for (int64_t to = 0; to < n; ++to) {
        if (m[from * n + to] != 0) part_[leader(to)] = own;
      }
    }
    for (int64_t node = 0; node < n; ++node) part_[node] = leader(node);
  }
};

template <class T, bool quick>
class Acyclicity {
 public:
  explicit Acyclicity(int64_t n)
      : n_(n),
        all_(n),
        begin_(n),
        end_(n),
        part_(n * n, false),
        scratch_(exp_scratch_size<T>(n), false) {
    std::iota(all_.begin(), all_.end(), 0);
  }

  // `gradient` may be null.
  T operator()(const T* m, T* gradient) {
    if ((n_ <= kAlwaysDense || has_hub(m)) && exponentiate(m, all_.data(), n_, {})) {
      if (gradient) scatter(all_.data(), n_, gradient);
      return T(trace(n_));
    }
    bool holds_nan = false;
    for (int64_t i = 0; i < n_ * n_; ++i) holds_nan |= m[i] != m[i];
    const T fill = holds_nan ? std::numeric_limits<T>::quiet_NaN() : 0;
    if (gradient) std::fill_n(gradient, n_ * n_, fill);
    if (holds_nan) return fill;

    const BlockOrder order(m, n_);
    double value = 0;
    for (int64_t first = 0, last; first < n_; first = last) {
      last = order.part_end(first);
      value += gradient ? part_with_gradient(m, order, first, last, gradient)
                        : blocks_alone(m, order, first, last);
    }
    return T(value);
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  int64_t n_;
  std::vector<int64_t> all_, begin_, end_;
  Aligned<T> part_, scratch_;

  // Whether node 0 has an arc to and from every other, which makes them all one block.
  bool has_hub(const T* m) const {
    for (int64_t i = 1; i < n_; ++i) {
      if (m[i] == 0 || m[i * n_] == 0) return false;
    }
    return true;
  }

  // part_ = exp(m restricted to these nodes) - I, unless that is not finite.
  bool exponentiate(const T* m, const int64_t* nodes, int64_t count, DiagonalBlocks blocks) {
    if (count == 1) return std::isfinite(part_[0] = std::expm1(m[nodes[0] * (n_ + 1)]));
    T* part = part_.data();
    if (nodes != all_.data()) {
      for (int64_t i = 0; i < count; ++i) {
        const T* row = m + nodes[i] * n_;
        _Pragma("GCC unroll 4") for (int64_t j = 0; j < count; ++j) {
          part[i * count + j] = row[nodes[j]];
        }
      }
      m = part;
    }
    if constexpr (quick) {
      bool triangular = blocks.end;
      for (int64_t i = 0; triangular && i < count; ++i) triangular = blocks.end[i] == i + 1;
      if (quick_exp_minus_identity(count, m, part, scratch_.data(), blocks, triangular)) {
        return true;
      }
    }
    return exp_minus_identity(count, m, count, part, count, scratch_.data(), blocks);
  }

  double trace(int64_t count) const {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += part_[i * (count + 1)];
    return sum;
  }

  void scatter(const int64_t* nodes, int64_t count, T* gradient) const {
    for (int64_t j = 0; j < count; ++j) {
      T* row = gradient + nodes[j] * n_;
      const T* column = &part_[j];
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) row[nodes[i]] = column[i * count];
      row[nodes[j]] += 1;
    }
  }

  double blocks_alone(const T* m, const BlockOrder& order, int64_t first, int64_t last) {
    double value = 0;
    for (int64_t end; first < last; first = end) {
      end = order.block_end(first);
      value +=
          exponentiate(m, &order.nodes[first], end - first, {}) ? trace(end - first) : kInfinity;
    }
    return value;
  }

  double part_with_gradient(const T* m, const BlockOrder& order, int64_t first, int64_t last,
                            T* gradient) {
    for (int64_t begin = first, end; begin < last; begin = end) {
      end = order.block_end(begin);
      std::fill_n(&begin_[begin - first], end - begin, begin - first);
      std::fill_n(&end_[begin - first], end - begin, end - first);
    }
    const int64_t count = last - first, *nodes = &order.nodes[first];
    const bool finite = exponentiate(m, nodes, count, {begin_.data(), end_.data()});
    if (!finite) std::fill_n(part_.data(), count * count, kInfinity);
    scatter(nodes, count, gradient);
    return finite ? trace(count) : blocks_alone(m, order, first, last);
  }
};

template <class T, bool quick = false>
void acyclicity(In<T> m, int64_t n, Out<T> value, Out<T> gradient) {
  require(m.size == elements({value.size, n, n}) && (gradient.empty() || gradient.size == m.size),
          "the shapes disagree");
  if (value.empty()) return;
  const int64_t grain = int64_t(1e5 / (double(n) * n * n + 500)) + 1;
  parallel_for(value.size, grain, [&](int64_t begin, int64_t end, int) {
    Acyclicity<T, quick> penalty(n);
    for (int64_t i = begin; i < end; ++i) {
      value[i] = penalty(m.data + i * n * n, gradient.empty() ? nullptr : &gradient[i * n * n]);
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<acyclicity<float>>("acyclicity"), kernel<acyclicity<double>>("acyclicity"),
                 kernel<acyclicity<double, true>>("quick_acyclicity"))

}  // namespace maskedncm::MASKEDNCM_ISA
