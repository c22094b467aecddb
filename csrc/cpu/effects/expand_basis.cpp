// The functions of the covariates that `effect` regresses on. Defined by reference.expand_basis.
//
//   out = [1,  x,  ramps,  jumps,  bumps]
//   ramp = clamp((x[source] - start) * slope, 0, 1)
//   jump = x[pair[0]] > cut[0] and x[pair[1]] > cut[1]
//   bump = exp(-|x * scale - landmark|^2 / 2)
//
// x           [rows, inputs]. `scale` has an entry for each input.
// source      The input that each ramp reads; `start` and `slope` go with it.
// pairs, cuts [jumps, 2].
// landmarks   [count, inputs], already scaled.
// out         [rows, 1 + inputs + ramps + jumps + count].
// Work split  Over rows, a tile at a time, so that distances never leave the registers.
#include "cpu/common/gemm.h"
#include "runtime/threads.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int64_t kTile = 48;

void expand_basis(In<double> x, int64_t rows, In<int64_t> source, In<double> start,
                  In<double> slope, In<int64_t> pairs, In<double> cuts, In<double> scale,
                  In<double> landmarks, int64_t count, Out<double> out) {
  const int64_t inputs = scale.size, ramps = source.size, jumps = pairs.size / 2;
  require(x.size == elements({rows, inputs}) && start.size == ramps && slope.size == ramps &&
              pairs.size == 2 * jumps && cuts.size == pairs.size &&
              landmarks.size == elements({count, inputs}) && count <= out.size + landmarks.size,
          "the shapes disagree");
  const int64_t first_bump = 1 + inputs + ramps + jumps, width = first_bump + count;
  require(out.size == elements({rows, width}), "the shapes disagree");
  require_indices(source, inputs, "a ramp's input is out of range");
  require_indices(pairs, inputs, "a jump's input is out of range");

  // -|z - c|^2 / 2 is the product of [z, -|z|^2 / 2, 1] and [c, 1, -|c|^2 / 2].
  const int64_t depth = inputs + 2, padded = round_up(count, kLanes<double>);
  const Aligned<double> right(elements({depth, padded}));
  transpose(count, inputs, landmarks.data, inputs, right.data(), padded);
  for (int64_t k = 0; k < count; ++k) {
    right[inputs * padded + k] = 1;
    for (int64_t j = 0; j < inputs; ++j) {
      right[(inputs + 1) * padded + k] -= right[j * padded + k] * right[j * padded + k] / 2;
    }
  }

  parallel_for(rows, 4 * kTile, [&](int64_t begin, int64_t end, int) {
    const Aligned<double> left(kTile * depth);
    for (int64_t first = begin; first < end; first += kTile) {
      const int64_t height = std::min(kTile, end - first);
      double* tile = out.data + first * width;
      for (int64_t row = 0; row < height; ++row) {
        const double* values = x.data + (first + row) * inputs;
        double *to = tile + row * width, *z = &left[row * depth], squares = 0;
        to[0] = 1;
        for (int64_t j = 0; j < inputs; ++j) {
          to[1 + j] = values[j];
          z[j] = values[j] * scale[j];
          squares += z[j] * z[j];
        }
        z[inputs] = -squares / 2;
        z[inputs + 1] = 1;
        double* ramp = to + 1 + inputs;
        for (int64_t k = 0; k < ramps; ++k) ramp[k] = values[source[k]];
        for (int64_t k = 0; k < ramps; k += kLanes<double>) {
          const int64_t rest = ramps - k;
          const auto rise = (load_first(ramp + k, rest) - load_first(&start[k], rest)) *
                            load_first(&slope[k], rest);
          store_first(ramp + k, min(splat(1.), max(Vec<double>{}, rise)), rest);
        }
        for (int64_t k = 0; k < 2 * jumps; k += 2) {
          ramp[ramps + k / 2] =
              int(values[pairs[k]] > cuts[k]) & int(values[pairs[k + 1]] > cuts[k + 1]);
        }
      }
      product(height, padded, depth, row_major(left.data(), depth), right.data(), padded,
              [=](int64_t row, int64_t column, Vec<double> exponent) {
                store_first(tile + row * width + first_bump + column,
                            vector_exp(min(Vec<double>{}, exponent)), count - column);
              });
    }
  });
}

}  // namespace

MASKEDNCM_EXPORT(kernel<expand_basis>("expand_basis"))

}  // namespace maskedncm::MASKEDNCM_ISA
