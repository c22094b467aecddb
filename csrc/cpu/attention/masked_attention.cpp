// Masked attention, forward and backward. Defined by reference.masked_attention.
//
//   out[a] = sum over keys b of softmax_b(scale * q[a] . k[b] + bias[a, b]) * v[b]
//
// shape        B, H, A (queries), K (keys), D, E, then the bias's first three extents.
// q, k, v      [B, H, A, D], [B, H, K, D] and [B, H, K, E].
// bias         [B or 1, H or 1, A or 1, K]. Minus infinity masks a pair out, even against NaN.
// Empty rows   Nothing to read, so the output row is zero rather than NaN.
// Two forms    Each mask is planned once a call: a sparse one as lists, a dense one as products.
// Backward     Recomputes the weights, so the forward pass keeps nothing.
// Work split   Slices (batch, head), cut into runs of queries when threads outnumber them.
// Repeatable   The same inputs and thread count give the same bits.
#include <optional>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "cpu/attention/masked_attention_dense.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using namespace attention;

template <class T>
struct Problem {
  int64_t batches, heads, bias_batches, bias_heads, bias_size;
  Sizes sizes;
  In<T> q, k, v, bias;
  std::vector<Plan<T>> plans;
  int64_t parts, grain;  // runs of queries in a slice, and the fewest runs worth a thread

  Problem(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v, In<T> bias, int64_t out_size)
      : q(q), k(k), v(v), bias(bias) {
    require(shape.size == 9, "a shape has nine extents");
    for (int64_t extent : shape) require(extent > 0 && extent < 1 << 30, "an extent is not valid");
    batches = shape[0], heads = shape[1], bias_batches = shape[6], bias_heads = shape[7];
    sizes = {shape[2], shape[3], shape[4], shape[5], shape[8] == 1 ? 0 : shape[3], scale};
    for (int axis = 0; axis < 3; ++axis) {
      require(shape[6 + axis] == 1 || shape[6 + axis] == shape[axis], "the bias does not fit");
    }
    bias_size = shape[8] * sizes.keys;
    require(q.size == elements({batches, heads, sizes.queries, sizes.width}) &&
                k.size == elements({batches, heads, sizes.keys, sizes.width}) &&
                v.size == elements({batches, heads, sizes.keys, sizes.value_width}) &&
                out_size == elements({batches, heads, sizes.queries, sizes.value_width}) &&
                bias.size == elements({bias_batches, bias_heads, bias_size}),
            "the shapes disagree");

    plans.resize(bias_batches * bias_heads);
    parallel_for(plans.size(), 1 + 50000 / bias_size, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) plans[i].assign(sizes, &bias[i * bias_size]);
    });
    parts = std::clamp<int64_t>(thread_count() / (batches * heads), 1, blocks());
    grain = 1 + 1024 * parts / (sizes.queries * (plans[0].is_dense ? 1 + sizes.keys / 8 : 1));
  }

  int64_t blocks() const { return (sizes.queries + kQueryBlock - 1) / kQueryBlock; }
  int64_t runs() const { return batches * heads * parts; }

  int64_t mask_of(int64_t run) const {
    const int64_t slice = run / parts;
    return slice / heads % bias_batches * bias_heads + slice % heads % bias_heads;
  }

  Slice<T> slice_of(int64_t run) const {
    const int64_t slice = run / parts, part = run % parts;
    return {blocks() * part / parts * kQueryBlock,
            std::min(blocks() * (part + 1) / parts * kQueryBlock, sizes.queries),
            &q[slice * sizes.queries * sizes.width],
            &k[slice * sizes.keys * sizes.width],
            &v[slice * sizes.keys * sizes.value_width],
            &bias[mask_of(run) * bias_size]};
  }
};

// One thread's scratch, for whichever form each slice takes.
template <class T, bool backward>
class Worker {
 public:
  explicit Worker(const Sizes& sizes) : sizes_(sizes), any_width_(sizes), usual_width_(sizes) {}

  void run(const Slice<T>& slice, const Plan<T>& plan) {
    if (plan.is_dense) {
      if (!dense_) dense_.emplace(sizes_, backward);
      run(*dense_, slice, plan);
    } else if (sizes_.width == kUsualWidth && sizes_.value_width == kUsualWidth) {
      run(usual_width_, slice, plan.readable);
    } else {
      run(any_width_, slice, plan.readable);
    }
  }

 private:
  static constexpr int kUsualWidth = 32;

  template <class Form, class Mask>
  static void run(Form& form, const Slice<T>& slice, const Mask& mask) {
    backward ? form.backward(slice, mask) : form.forward(slice, mask);
  }

  Sizes sizes_;
  SparseAttention<T> any_width_;
  SparseAttention<T, sizeof(T) == 4 ? kUsualWidth : 0> usual_width_;
  std::optional<DenseAttention<T>> dense_;
};

// Faulting in a fresh output 4 kB at a time can take longer than the sparse form itself. NumPy
// gives the same advice for its own large arrays.
template <class T>
void ask_for_huge_pages([[maybe_unused]] Out<T> array) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t page = 2 << 20;
  const std::uintptr_t begin = round_up(std::uintptr_t(array.begin()), page);
  const std::uintptr_t end = std::uintptr_t(array.end()) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <class T>
void add_into(T* to, const T* from, int64_t size) {
  for (int64_t i = 0; i < size; ++i) to[i] += from[i];
}

template <class T>
void masked_attention(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v, In<T> bias,
                      Out<T> out) {
  const Problem<T> problem(shape, scale, q, k, v, bias, out.size);
  const Sizes& sizes = problem.sizes;
  ask_for_huge_pages(out);
  parallel_for(problem.runs(), problem.grain, [&](int64_t begin, int64_t end, int) {
    Worker<T, false> worker(sizes);
    for (int64_t run = begin; run < end; ++run) {
      Slice<T> slice = problem.slice_of(run);
      slice.out = &out[run / problem.parts * sizes.queries * sizes.value_width];
      worker.run(slice, problem.plans[problem.mask_of(run)]);
    }
  });
}

// `bias_grad` is empty when it is not wanted.
template <class T>
void masked_attention_backward(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v,
                               In<T> bias, In<T> upstream, Out<T> q_grad, Out<T> k_grad,
                               Out<T> v_grad, Out<T> bias_grad) {
  const Problem<T> problem(shape, scale, q, k, v, bias, upstream.size);
  require(q_grad.size == q.size && k_grad.size == k.size && v_grad.size == v.size &&
              (bias_grad.empty() || bias_grad.size == bias.size),
          "a gradient's shape differs from its input's");
  const Sizes& sizes = problem.sizes;
  const int64_t k_size = sizes.keys * sizes.width, v_size = sizes.keys * sizes.value_width;
  for (Out<T> gradient : {q_grad, k_grad, v_grad}) ask_for_huge_pages(gradient);

  // Runs after a slice's first, and workers that may share a mask, sum into copies of their own.
  const Aligned<T> k_copies((problem.parts - 1) * k.size, false);
  const Aligned<T> v_copies((problem.parts - 1) * v.size, false);
  std::vector<std::vector<Aligned<T>>> bias_copies(thread_count());
  parallel_for(problem.runs(), problem.grain, [&](int64_t begin, int64_t end, int index) {
    Worker<T, true> worker(sizes);
    if (!bias_grad.empty()) bias_copies[index].resize(problem.plans.size());
    for (int64_t run = begin; run < end; ++run) {
      const int64_t at = run / problem.parts, part = run % problem.parts;
      Slice<T> slice = problem.slice_of(run);
      slice.upstream = &upstream[at * sizes.queries * sizes.value_width];
      slice.q_grad = &q_grad[at * sizes.queries * sizes.width];
      slice.k_grad = (part ? &k_copies[(part - 1) * k.size] : k_grad.data) + at * k_size;
      slice.v_grad = (part ? &v_copies[(part - 1) * v.size] : v_grad.data) + at * v_size;
      std::fill_n(slice.k_grad, k_size, T(0));
      std::fill_n(slice.v_grad, v_size, T(0));
      if (!bias_grad.empty()) {
        Aligned<T>& copy = bias_copies[index][problem.mask_of(run)];
        if (!copy.data()) copy = Aligned<T>(problem.bias_size);
        slice.bias_grad = copy.data();
      }
      worker.run(slice, problem.plans[problem.mask_of(run)]);
    }
  });

  for (int64_t copy = 0; copy + 1 < problem.parts; ++copy) {
    add_into(k_grad.data, &k_copies[copy * k.size], k.size);
    add_into(v_grad.data, &v_copies[copy * v.size], v.size);
  }
  std::fill(bias_grad.begin(), bias_grad.end(), T(0));
  for (const std::vector<Aligned<T>>& copies : bias_copies) {
    for (std::size_t mask = 0; mask < copies.size(); ++mask) {
      const T* copy = copies[mask].data();
      if (copy) add_into(&bias_grad[mask * problem.bias_size], copy, problem.bias_size);
    }
  }
}

}  // namespace

MASKEDNCM_EXPORT(kernel<masked_attention<float>>("masked_attention"),
                 kernel<masked_attention<double>>("masked_attention"),
                 kernel<masked_attention_backward<float>>("masked_attention_backward"),
                 kernel<masked_attention_backward<double>>("masked_attention_backward"))

}  // namespace maskedncm::MASKEDNCM_ISA
