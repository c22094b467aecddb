// exp(M) - I in float64, in about half the products of matrix_exponential.h.
//
// It gives up the relative accuracy of each faint entry: the result is accurate as a whole, and so
// is its trace. An entry that no walk reaches is still exactly zero.
#pragma once

#include "cpu/discovery/matrix_exponential.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace exponential {

// The Taylor series of degree 18 in five products, as in "Computing the matrix exponential with an
// optimized Taylor polynomial approximation", but without the identity:
//
//   y = a b + c,   exp(x) - I = (y + d) y + kShareOfY y + e
//
// Each of a to e is a mix of x, x^2, x^3 and x^6. Matching the series term by term has several
// solutions for them, and this one cancels least.
constexpr int kPowers[] = {1, 2, 3, 6};
constexpr double kMixes[5][4] = {
    {1.4059892894192667e-06, 1.1247914315354133e-07, 1.2497682572615703e-08, 0},
    {38083.5, 17472.375, 0, 1},
    {1.6125176868819238, 0.07122912172133387, 0.0029909869115921006, 3.4689174187293366e-05},
    {-1.680158138789062, -0.05717798464788655, 0.0069821012248805206, -3.3497501708607054e-05},
    {18.977158224241858, 2.000116014975223, 0.42108104943688435, -0.00026748043271311394}};
constexpr double kShareOfY = -11.148502971774368;

// The first term left out has a norm of |m^6|^3 |m| / 19! at most, and each squaring takes 18 bits
// off its effect. While |x| <= 10, the later terms no more than double it.
inline double squarings_for_error(double norm, double sixth_norm, double error) {
  constexpr double log2_factorial_19 = 56.75;
  const double bits = 3 * std::log2(sixth_norm) + std::log2(2 * norm / error) - log2_factorial_19;
  return std::ceil(std::max({0., bits / 18, std::log2(norm / 10)}));
}

}  // namespace exponential

// As exp_minus_identity. It also returns false, with `out` untouched, where the cycles are so faint
// that the careful form is the quicker way to their digits. `triangular` says that there are none
// but loops.
inline bool quick_exp_minus_identity(int64_t n, const double* m, double* out, double* scratch,
                                     DiagonalBlocks blocks, bool triangular) {
  using namespace exponential;
  constexpr int lanes = kLanes<double>;
  const int64_t stride = stride_for<double>(n), size = n * stride;
  double* const at[5] = {scratch, scratch + size, scratch + 2 * size, scratch + 3 * size,
                         scratch + 4 * size};
  std::fill_n(scratch, 4 * size, 0.);
  for (int64_t row = 0; row < n; ++row) std::copy_n(m + row * n, n, at[0] + row * stride);
  add_product(n, stride, blocks, at[0], at[0], at[1]);
  add_product(n, stride, blocks, at[1], at[0], at[2]);
  add_product(n, stride, blocks, at[2], at[2], at[3]);

  const double norm = norm_of(at[0], n, stride, at[4]);
  const double sixth_norm = norm_of(at[3], n, stride, at[4]);
  double least_trace = 0;
  for (int64_t i = 0; i < size; i += stride + 1) {
    least_trace += at[0][i] + at[1][i] / 2 + at[2][i] / 6 + at[3][i] / 720;
  }
  const double error = std::min(0x1p-52, triangular ? 1 : 1e-11 * std::abs(least_trace) / n);
  if (!std::isfinite(norm + sixth_norm) || error == 0) return false;
  const double squarings = squarings_for_error(norm, sixth_norm, error);
  if (squarings + 2 > squarings_for<double>(n, norm) + 5 || squarings > 50) return false;

  double halvings[4];
  for (int j = 0; j < 4; ++j) halvings[j] = std::ldexp(1., -kPowers[j] * int(squarings));
  for (int64_t i = 0; i < size; i += lanes) {
    Vec<double> powers[4];
    MASKEDNCM_UNROLL
    for (int j = 0; j < 4; ++j) powers[j] = load(at[j] + i) * halvings[j];
    MASKEDNCM_UNROLL
    for (int mix = 0; mix < 5; ++mix) {
      const double* share = kMixes[mix];
      store(at[mix] + i, share[0] * powers[0] + share[1] * powers[1] + share[2] * powers[2] +
                             share[3] * powers[3]);
    }
  }
  double *y = at[2], *left = at[3], *sum = at[4];
  add_product(n, stride, blocks, at[0], at[1], y);
  for (int64_t i = 0; i < size; i += lanes) {
    store(left + i, load(left + i) + load(y + i));
    store(sum + i, load(sum + i) + kShareOfY * load(y + i));
  }
  add_product(n, stride, blocks, left, y, sum);

  for (int step = 0; step < squarings; ++step) {
    for (int64_t i = 0; i < size; i += lanes) store(y + i, 2 * load(sum + i));
    add_product(n, stride, blocks, sum, sum, y);
    std::swap(sum, y);
  }
  return copy_if_finite(n, sum, stride, out, n);
}

}  // namespace maskedncm::MASKEDNCM_ISA
