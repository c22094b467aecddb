// The log-det acyclicity penalty and its gradient. Defined by reference.log_det_acyclicity.
//
//   value = -log det(I - m / s),   gradient = the transpose of (s I - m)^-1
//
// m, gradient  [batch, n, n], contiguous. An empty `gradient` asks for the value alone.
// Method       Gauss-Jordan elimination as a sum over walks (maths/walks.h), a panel of nodes at a
//              time. Nothing is subtracted, so a DAG gives exactly zero.
// Not finite   NaN or a negative entry gives NaN. A spectral radius of s or more gives infinity.
//              Either fills the gradient too.
// Work split   Over the batch or, for a lone large matrix, over the rows of each update.
#include "cpu/common/gemm.h"
#include "maths/walks.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kPanel = 32;

template <class T>
class LogDet {
 public:
  explicit LogDet(int64_t n)
      : n_(n),
        // An odd number of cache lines, so that rows do not compete for the same cache sets.
        stride_(round_up(n, 128 / sizeof(T)) + 64 / sizeof(T)),
        walks_(elements({n, stride_}), false),
        within_(kPanel * kPanel),
        leaving_(kPanel * stride_, false),
        entering_(n * kPanel, false) {}

  // `gradient` may be null.
  T operator()(const T* m, T s, T* gradient) {
    for (int64_t row = 0; row < n_; ++row) {
      T* to = &walks_[row * stride_];
      for (int64_t column = 0; column < n_; ++column) to[column] = as_walk(*m++, s);
      std::fill(to + n_, to + stride_, T(0));
    }
    double value = 0;
    for (int64_t first = 0; first < n_; first += kPanel) {
      const int64_t count = std::min(kPanel, n_ - first);
      value += close_panel(first, count);
      pass_through(first, count, gradient ? 0 : first + count);
    }
    for (int64_t row = 0; gradient && row < n_; ++row) {
      for (int64_t column = 0; column < n_; ++column) {
        *gradient++ = walk_gradient(walks_[column * stride_ + row], row == column, s, T(value));
      }
    }
    return T(value);
  }

 private:
  static constexpr int lanes = kLanes<T>;
  int64_t n_, stride_;
  Aligned<T> walks_, within_, leaving_, entering_;

  static MASKEDNCM_INLINE Vec<T> capped(Vec<T> x) { return min(splat(kMostWalks<T>), x); }

  // within_ = the walks among a panel's nodes. Returns the panel's share of the value.
  double close_panel(int64_t first, int64_t count) {
    T* within = within_.data();
    const int64_t width = round_up(count, lanes);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(&walks_[(first + i) * stride_ + first], width, within + i * kPanel);
    }
    double value = 0;
    for (int64_t k = 0; k < count; ++k) {
      const T loops = within[k * (kPanel + 1)], factor = any_number_of(loops);
      value += log_det_term(loops);
      Vec<T> onward[kPanel / lanes];
      MASKEDNCM_UNROLL
      for (int j = 0; j < kPanel / lanes; ++j) {
        onward[j] = capped(factor * load(within + k * kPanel + j * lanes));
      }
      for (T* row = within; row < within + count * kPanel; row += kPanel) {
        const T into = row[k];
        MASKEDNCM_UNROLL
        for (int j = 0; j < kPanel / lanes; ++j) {
          store(row + j * lanes, capped(load(row + j * lanes) + into * onward[j]));
        }
      }
    }
    return value;
  }

  // Adds the walks that pass through the panel, among the nodes from `from` on.
  void pass_through(int64_t first, int64_t count, int64_t from) {
    if (from >= n_) return;
    const int64_t width = round_up(n_, lanes) - from, stride = stride_;
    const auto add_product = [=](int64_t rows, const T* left, const T* right, const T* base,
                                 T* to) {
      product(rows, width, count, row_major(left, kPanel), right, stride,
              [=](int64_t row, int64_t column, Vec<T> sum) {
                const int64_t at = row * stride + column;
                store(to + at, capped(sum + load(base + at)));
              });
    };
    const T* own = &walks_[first * stride + from];
    add_product(count, within_.data(), own, own, leaving_.data());
    parallel_for(n_ - from, 128, [&](int64_t begin, int64_t end, int) {
      for (int64_t top = from + begin; top < from + end; top += 48) {
        const int64_t rows = std::min<int64_t>(48, from + end - top);
        for (int64_t row = top; row < top + rows; ++row) {
          std::copy_n(&walks_[row * stride + first], count, &entering_[row * kPanel]);
        }
        T* corner = &walks_[top * stride + from];
        add_product(rows, &entering_[top * kPanel], leaving_.data(), corner, corner);
      }
    });
  }
};

template <class T>
void log_det_acyclicity(In<T> m, int64_t n, double s, Out<T> value, Out<T> gradient) {
  require(m.size == elements({value.size, n, n}) && (gradient.empty() || gradient.size == m.size),
          "the shapes disagree");
  if (value.empty()) return;
  const int64_t grain = int64_t(5e5 / (double(n) * n * n + 2000)) + 1;
  parallel_for(value.size, grain, [&](int64_t begin, int64_t end, int) {
    LogDet<T> penalty(n);
    for (int64_t i = begin; i < end; ++i) {
      T* own_gradient = gradient.empty() ? nullptr : &gradient[i * n * n];
      value[i] = penalty(m.data + i * n * n, T(s), own_gradient);
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<log_det_acyclicity<float>>("log_det_acyclicity"),
                 kernel<log_det_acyclicity<double>>("log_det_acyclicity"))

}  // namespace maskedncm::MASKEDNCM_ISA
