// Masked attention, forward and backward. Defined by reference.masked_attention.
//
//   out[a] = sum over keys b of softmax_b(scale * q[a] . k[b] + bias[a, b]) * v[b]
//
// shape        B, H, A (queries), K (keys), D, E, then the bias's first three extents.
// q, k, v      [B, H, A, D], [B, H, K, D] and [B, H, K, E].
// bias         [B or 1, H or 1, A or 1, K]. Minus infinity masks a pair out, even against NaN.
// Empty rows   Nothing to read, so the output row is zero rather than NaN.
// Two forms    Each mask is planned once a call: a sparse one as lists, a dense one as products.
// Listed       `listed_attention` is given the pairs instead, as rising positions in the bias's
//              shape. Its `bias` is empty or has an entry for each. So has `kept`, dropout's
//              factors, for one slice after another. Defined by reference.listed_attention.
// Backward     Recomputes the weights, unless they are listed: those the forward pass stores.
// Work split   Slices (batch, head), cut into runs of queries when threads outnumber them.
// Repeatable   The same inputs and thread count give the same bits.
#include <functional>
#include <optional>
#include <tuple>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "cpu/attention/masked_attention_dense.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using namespace attention;

template <class T>
struct Listed {
  In<int64_t> positions;
  In<T> kept, recalled;
  Out<T> stored;
};

template <class T>
struct Problem {
  int64_t batches, heads, bias_batches, bias_heads, bias_size;
  Sizes sizes;
  In<T> q, k, v, bias;
  std::optional<Listed<T>> listed;
  std::vector<Plan<T>> plans;
  std::vector<int64_t> bias_starts, kept_starts;  // of each mask and of each slice, then the end
  int64_t parts, grain;  // runs of queries in a slice, and the fewest runs worth a thread

  Problem(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v, In<T> bias,
          std::optional<Listed<T>> listed, int64_t out_size)
      : q(q), k(k), v(v), bias(bias), listed(listed) {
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
                out_size == elements({batches, heads, sizes.queries, sizes.value_width}),
            "the shapes disagree");

    plans.resize(bias_batches * bias_heads);
    parts = std::clamp<int64_t>(thread_count() / (batches * heads), 1, blocks());
    const int64_t cells = elements({bias_batches, bias_heads, bias_size});
    for (int64_t start = 0; start <= cells; start += bias_size) bias_starts.push_back(start);
    listed ? plan_from_list(cells) : plan_from_bias(cells);
    grain = 1 + 1024 * parts / (sizes.queries * (plans[0].is_dense ? 1 + sizes.keys / 8 : 1));
  }

  void plan_from_bias(int64_t cells) {
    require(bias.size == cells, "the shapes disagree");
    parallel_for(plans.size(), 1 + 50000 / bias_size, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) plans[i].assign(sizes, &bias[i * bias_size]);
    });
  }

  void plan_from_list(int64_t cells) {
    const auto [positions, kept, recalled, stored] = *listed;
    const int64_t *first = positions.begin(), *last = positions.end();
    require(
        bias_size == sizes.queries * sizes.keys && (bias.empty() || bias.size == positions.size),
        "the shapes disagree");
    require_indices(positions, cells, "a pair lies outside the mask");
    require(std::adjacent_find(first, last, std::greater_equal<>()) == last, "pairs must rise");
    for (int64_t& start : bias_starts) start = std::lower_bound(first, last, start) - first;
    for (std::size_t i = 0; i < plans.size(); ++i) {
      plans[i].readable.assign(sizes, {first + bias_starts[i], bias_count(i)}, i * bias_size,
                               bias.empty() ? nullptr : &bias[bias_starts[i]]);
    }
    kept_starts.assign(1, 0);
    for (int64_t run = 0; run < runs(); run += parts) {
      kept_starts.push_back(kept_starts.back() + bias_count(mask_of(run)));
    }
    require((kept.empty() || kept.size == kept_starts.back()) &&
                recalled.size + stored.size == kept_starts.back(),
            "the shapes disagree");
  }

  int64_t bias_count(int64_t mask) const { return bias_starts[mask + 1] - bias_starts[mask]; }
  int64_t blocks() const { return (sizes.queries + kQueryBlock - 1) / kQueryBlock; }
  int64_t runs() const { return batches * heads * parts; }

  int64_t mask_of(int64_t run) const {
    const int64_t slice = run / parts;
    return slice / heads % bias_batches * bias_heads + slice % heads % bias_heads;
  }

  Slice<T> slice_of(int64_t run) const {
    const int64_t slice = run / parts, part = run % parts;
    Slice<T> own{blocks() * part / parts * kQueryBlock,
                 std::min(blocks() * (part + 1) / parts * kQueryBlock, sizes.queries),
                 &q[slice * sizes.queries * sizes.width],
                 &k[slice * sizes.keys * sizes.width],
                 &v[slice * sizes.keys * sizes.value_width],
                 listed ? nullptr : &bias[mask_of(run) * bias_size]};
    if (!listed) return own;
    const auto share = [&](auto all) {
      return all.empty() ? nullptr : all.data + kept_starts[slice];
    };
    own.kept = share(listed->kept), own.recalled = share(listed->recalled);
    own.stored = share(listed->stored);
    return own;
  }
};

// One thread's scratch, for whichever form each slice takes.
template <class T, bool backward, bool is_large>
class Worker {
 public:
  explicit Worker(const Sizes& sizes)
      : sizes_(sizes),
        any_width_(sizes),
        odd_width_(sizes),
        usual_widths_(sizes, sizes, sizes, sizes) {}

  void run(const Slice<T>& slice, const Plan<T>& plan) {
    if (plan.is_dense) {
      if (!dense_) dense_.emplace(sizes_, backward);
      run(*dense_, slice, plan);
      return;
    }
    switch (sizes_.width == sizes_.value_width ? sizes_.width : 0) {
      case 8:
        return run(std::get<0>(usual_widths_), slice, plan.readable);
      case 16:
        return run(std::get<1>(usual_widths_), slice, plan.readable);
      case 32:
        return run(std::get<2>(usual_widths_), slice, plan.readable);
      case 64:
        return run(std::get<3>(usual_widths_), slice, plan.readable);
      default:
        if (sizes_.width % kLanes<T> && sizes_.width < 4 * kLanes<T>) {
          return run(odd_width_, slice, plan.readable);
        }
        return run(any_width_, slice, plan.readable);
    }
  }

 private:
  template <int width>
  using OfWidth = SparseAttention<T, sizeof(T) == 4 ? width : 0, is_large>;

  template <class Form, class Mask>
  static void run(Form& form, const Slice<T>& slice, const Mask& mask) {
    backward ? form.backward(slice, mask) : form.forward(slice, mask);
  }

  Sizes sizes_;
  SparseAttention<T, 0, is_large> any_width_;
  SparseAttention<T, 0, is_large, 16 / sizeof(T)> odd_width_;
  std::tuple<OfWidth<8>, OfWidth<16>, OfWidth<32>, OfWidth<64>> usual_widths_;
  std::optional<DenseAttention<T>> dense_;
};

// Calls work(worker) with the worker that suits these sizes.
template <class T, bool backward, class Work>
void with_worker(const Sizes& sizes, const Work& work) {
  if (sizes.keys * sizes.width * sizeof(T) > 256 << 10) {
    work(Worker<T, backward, true>(sizes));
  } else {
    work(Worker<T, backward, false>(sizes));
  }
}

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
void forward(const Problem<T>& problem, Out<T> out) {
  const Sizes& sizes = problem.sizes;
  ask_for_huge_pages(out);
  parallel_for(problem.runs(), problem.grain, [&](int64_t begin, int64_t end, int) {
    with_worker<T, false>(sizes, [&](auto&& worker) {
      for (int64_t run = begin; run < end; ++run) {
        Slice<T> slice = problem.slice_of(run);
        slice.out = &out[run / problem.parts * sizes.queries * sizes.value_width];
        worker.run(slice, problem.plans[problem.mask_of(run)]);
      }
    });
  });
}

// `bias_grad` is empty when it is not wanted.
template <class T>
void backward(const Problem<T>& problem, In<T> upstream, Out<T> q_grad, Out<T> k_grad,
              Out<T> v_grad, Out<T> bias_grad) {
  const In<T> q = problem.q, k = problem.k, v = problem.v, bias = problem.bias;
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
    if (!bias_grad.empty()) bias_copies[index].resize(problem.plans.size());
    with_worker<T, true>(sizes, [&](auto&& worker) {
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
          if (!copy.data()) copy = Aligned<T>(problem.bias_count(problem.mask_of(run)));
          (problem.listed ? slice.pair_grad : slice.bias_grad) = copy.data();
        }
        worker.run(slice, problem.plans[problem.mask_of(run)]);
      }
    });
  });

  for (int64_t copy = 0; copy + 1 < problem.parts; ++copy) {
    add_into(k_grad.data, &k_copies[copy * k.size], k.size);
    add_into(v_grad.data, &v_copies[copy * v.size], v.size);
  }
  std::fill(bias_grad.begin(), bias_grad.end(), T(0));
  for (const std::vector<Aligned<T>>& copies : bias_copies) {
    for (std::size_t mask = 0; mask < copies.size(); ++mask) {
      const T* copy = copies[mask].data();
      if (copy)
        add_into(bias_grad.data + problem.bias_starts[mask], copy, problem.bias_count(mask));
    }
  }
}

template <class T>
void masked_attention(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v, In<T> bias,
                      Out<T> out) {
  forward<T>({shape, scale, q, k, v, bias, std::nullopt, out.size}, out);
}

template <class T>
void masked_attention_backward(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v,
                               In<T> bias, In<T> upstream, Out<T> q_grad, Out<T> k_grad,
                               Out<T> v_grad, Out<T> bias_grad) {
  backward<T>({shape, scale, q, k, v, bias, std::nullopt, upstream.size}, upstream, q_grad, k_grad,
              v_grad, bias_grad);
}

template <class T>
void listed_attention(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v, In<T> bias,
                      In<int64_t> positions, In<T> kept, Out<T> out, Out<T> weights) {
  forward<T>({shape, scale, q, k, v, bias, Listed<T>{positions, kept, {}, weights}, out.size}, out);
}

template <class T>
void listed_attention_backward(In<int64_t> shape, double scale, In<T> q, In<T> k, In<T> v,
                               In<T> bias, In<int64_t> positions, In<T> kept, In<T> weights,
                               In<T> upstream, Out<T> q_grad, Out<T> k_grad, Out<T> v_grad,
                               Out<T> bias_grad) {
  backward<T>({shape, scale, q, k, v, bias, Listed<T>{positions, kept, weights, {}}, upstream.size},
              upstream, q_grad, k_grad, v_grad, bias_grad);
}

}  // namespace

MASKEDNCM_EXPORT(kernel<masked_attention<float>>("masked_attention"),
                 kernel<masked_attention<double>>("masked_attention"),
                 kernel<masked_attention_backward<float>>("masked_attention_backward"),
                 kernel<masked_attention_backward<double>>("masked_attention_backward"),
                 kernel<listed_attention<float>>("listed_attention"),
                 kernel<listed_attention<double>>("listed_attention"),
                 kernel<listed_attention_backward<float>>("listed_attention_backward"),
                 kernel<listed_attention_backward<double>>("listed_attention_backward"))

}  // namespace maskedncm::MASKEDNCM_ISA
