// The shared vector maths, exposed so that tests can check it and benchmarks can find a core's
// matrix-product rate and the memory bandwidth.
#include <vector>

#include "cpu/common/gemm.h"
#include "cpu/common/random.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

template <class T>
void probe_gemm(In<T> a, In<T> b, Out<T> c, int64_t m, int64_t n, int64_t k) {
  require(a.size == elements({m, k}) && b.size == elements({k, n}) && c.size == elements({m, n}),
          "the shapes disagree");
  gemm(m, n, k, row_major(a.data, k), b.data, n, c.data, n);
}

// Shares out `count` products that stay in cache, and nothing else. Returns their operations.
double probe_products(int64_t count) {
  constexpr int64_t m = 96, n = 64;
  parallel_for(count, 1, [](int64_t begin, int64_t end, int) {
    const Aligned<float> a(m * n), b(n * n), c(m * n);
    std::fill_n(a.data(), m * n, 0.3f);
    std::fill_n(b.data(), n * n, 0.7f);
    for (int64_t i = begin; i < end; ++i) {
      gemm(m, n, n, row_major<float>(a.data(), n), b.data(), n, c.data(), n);
      asm volatile("" : : "r"(c.data()) : "memory");  // or the unused result could be dropped
    }
  });
  return 2.0 * double(count) * m * n * n;
}

template <class T>
void probe_exp(In<T> x, Out<T> y) {
  require(x.size == y.size, "the shapes disagree");
  for (int64_t i = 0; i < x.size; i += kLanes<T>) {
    store_first(&y[i], vector_exp(load_first(&x[i], x.size - i)), x.size - i);
  }
}

void probe_uniforms(int64_t seed, int64_t stream, Out<float> out) {
  const RandomStream random(seed, stream);
  for (int64_t i = 0; i < out.size; i += kLanes<float>) {
    store_first(&out[i], random.consecutive_uniforms(std::uint32_t(i)), out.size - i);
  }
}

// Reads every whole vector once, and returns the largest byte seen.
int64_t probe_read(In<std::uint8_t> bytes) {
  std::vector<std::uint8_t> largest(thread_count());
  parallel_for(bytes.size / kVectorBytes, 4096, [&](int64_t begin, int64_t end, int worker) {
    Vec<std::uint8_t> seen{};
    for (int64_t i = begin; i < end; ++i) seen = max(seen, load(&bytes[i * kVectorBytes]));
    largest[worker] = lane_max(seen);
  });
  return *std::max_element(largest.begin(), largest.end());
}

}  // namespace

MASKEDNCM_EXPORT(kernel<probe_gemm<float>>("probe_gemm"), kernel<probe_gemm<double>>("probe_gemm"),
                 kernel<probe_exp<float>>("probe_exp"), kernel<probe_exp<double>>("probe_exp"),
                 kernel<probe_uniforms>("probe_uniforms"), kernel<probe_read>("probe_read"),
                 kernel<probe_products>("probe_products"))

}  // namespace maskedncm::MASKEDNCM_ISA
