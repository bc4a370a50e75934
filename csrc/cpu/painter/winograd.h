// Winograd's F(4×4, 3×3): 36 multiplications give 16 pixels of a 3 × 3 convolution, in place of 144.
//
// Each function is one side of the transform, along a row or a column. The polynomials are evaluated at 0, ±a, ±b and
// infinity. With a and b close to each other's inverse, rounding errors are smaller than with the textbook's 1 and 2.
#pragma once

#include <array>

#include "../simd.h"

namespace winograd {

constexpr int kOutputs = 4, kInputs = 6, kPoints = kInputs * kInputs;
constexpr float a = 0.6875f, b = 1.5f, aa = a * a, bb = b * b;  // short enough for every power below to be exact
constexpr float for_a = 2 * aa * (aa - bb), for_b = 2 * bb * (bb - aa);  // what the weights are divided by at ±a, ±b

INLINE Floats scaled_add(float factor, Floats x, Floats sum) { return multiply_add(splat(factor), x, sum); }

// Six pixels become six points.
INLINE std::array<Floats, kInputs> transform_input(const Floats (&d)[kInputs]) {
  const Floats even_a = scaled_add(-bb, d[2], d[4]), odd_a = scaled_add(-bb, d[1], d[3]);
  const Floats even_b = scaled_add(-aa, d[2], d[4]), odd_b = scaled_add(-aa, d[1], d[3]);
  return {scaled_add(aa * bb, d[0], scaled_add(-aa - bb, d[2], d[4])),
          scaled_add(a, odd_a, even_a),
          scaled_add(-a, odd_a, even_a),
          scaled_add(b, odd_b, even_b),
          scaled_add(-b, odd_b, even_b),
          scaled_add(aa * bb, d[1], scaled_add(-aa - bb, d[3], d[5]))};
}

INLINE std::array<Floats, kInputs> transform_weight(Floats g0, Floats g1, Floats g2) {
  const auto at = [&](float point, float divisor) {
    return scaled_add(point, g1, scaled_add(point * point, g2, g0)) / divisor;
  };
  return {g0 / (aa * bb), at(a, for_a), at(-a, for_a), at(b, for_b), at(-b, for_b), g2};
}

INLINE void transform_output(const Floats (&m)[kInputs], Floats (&y)[kOutputs]) {
  const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  y[0] = m[0] + even_a + even_b;
  y[1] = scaled_add(a, odd_a, b * odd_b);
  y[2] = scaled_add(aa, even_a, bb * even_b);
  y[3] = scaled_add(aa * a, odd_a, scaled_add(bb * b, odd_b, m[5]));
}

// The transposes of the last two, which take a gradient from the outputs to the points, and from there to the weights.
INLINE std::array<Floats, kInputs> transform_output_grad(const Floats (&y)[kOutputs]) {
  const Floats even_a = scaled_add(aa, y[2], y[0]), odd_a = scaled_add(aa, y[3], y[1]);
  const Floats even_b = scaled_add(bb, y[2], y[0]), odd_b = scaled_add(bb, y[3], y[1]);
  return {y[0],
          scaled_add(a, odd_a, even_a),
          scaled_add(-a, odd_a, even_a),
          scaled_add(b, odd_b, even_b),
          scaled_add(-b, odd_b, even_b),
          y[3]};
}

INLINE std::array<Floats, 3> transform_weight_grad(const Floats (&m)[kInputs]) {
  const Floats even_a = (m[1] + m[2]) * (1 / for_a), even_b = (m[3] + m[4]) * (1 / for_b);
  return {scaled_add(1 / (aa * bb), m[0], even_a + even_b),
          scaled_add(a / for_a, m[1] - m[2], (m[3] - m[4]) * (b / for_b)),
          scaled_add(aa, even_a, scaled_add(bb, even_b, m[5]))};
}

}  // namespace winograd
