// The elementary functions that a block needs, a vector at a time.
#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>

#include "simd.h"

constexpr float kLog2E = 1.44269504f;

// A float that has had this added holds the nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23f;

// The coefficients start with the highest power's.
template <size_t kCount>
INLINE Floats polynomial(Floats x, const float (&coefficients)[kCount]) {
  Floats sum = splat(coefficients[0]);
  UNROLLED for (size_t i = 1; i < kCount; ++i) sum = multiply_add(sum, x, splat(coefficients[i]));
  return sum;
}

// A function's steps each wait for the one before, for longer than a core can look ahead. So the functions below take
// several vectors, and do each step for all of them.
constexpr int kInterleaved = 4;

template <class Array>
constexpr size_t kCountOf = std::extent_v<std::remove_reference_t<Array>>;

// 2^x from -1/2 to 1/2, within 2e-7 of it and within 1e-4.
constexpr float kExactPowers[] = {0.00132647273f, 0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.0f};
constexpr float kRoughPowers[] = {0.0551716f, 0.2426111f, 0.6932610f, 0.9999281f};

// 2^x for x up to 126. It stops falling at 2^-100, so that no product with it is a slow denormal.
template <const auto& kCoefficients = kExactPowers, int kCount>
INLINE void power_of_two(Floats (&x)[kCount]) {
  constexpr float kBiasedRounder = kRounder + 127;
  Floats rounded[kCount], mantissa[kCount];
  UNROLLED for (int i = 0; i < kCount; ++i) x[i] = at_least(x[i], splat(-100.0f));
  UNROLLED for (int i = 0; i < kCount; ++i) rounded[i] = x[i] + kBiasedRounder;
  UNROLLED for (int i = 0; i < kCount; ++i) x[i] -= rounded[i] - kBiasedRounder, mantissa[i] = splat(kCoefficients[0]);
  UNROLLED for (size_t power = 1; power < kCountOf<decltype(kCoefficients)>; ++power) {
    UNROLLED for (int i = 0; i < kCount; ++i) {
      mantissa[i] = multiply_add(mantissa[i], x[i], splat(kCoefficients[power]));
      pin(mantissa[i]);  // or the compiler would finish one vector before it starts the next
    }
  }
  UNROLLED for (int i = 0; i < kCount; ++i) x[i] = mantissa[i] * Floats(Bits(rounded[i]) << 23);
}

// x becomes 1 + e^-x.
template <int kCount>
INLINE void one_over_sigmoid(Floats (&x)[kCount]) {
  UNROLLED for (Floats& each : x) each = at_most(each * -kLog2E, splat(60.0f));
  power_of_two(x);
  UNROLLED for (Floats& each : x) each += 1.0f;
}

template <int kCount>
INLINE void silu(Floats (&x)[kCount]) {
  Floats divisors[kCount];
  UNROLLED for (int i = 0; i < kCount; ++i) divisors[i] = x[i];
  one_over_sigmoid(divisors);
  UNROLLED for (int i = 0; i < kCount; ++i) x[i] /= divisors[i];
}

// Calls `work(first, x)` along `count` items of kVectors vectors each. `x` is an array to work in, which holds as many
// items as make kInterleaved vectors, or at the end a single one.
template <int kVectors = 1, class Work>
INLINE void interleaved(size_t count, Work work) {
  constexpr size_t kItems = ceil_div(kInterleaved, kVectors);
  size_t first = 0;
  for (Floats x[kItems * kVectors]; first + kItems <= count; first += kItems) work(first, x);
  for (Floats x[kVectors]; first < count; ++first) work(first, x);
}

// out = silu(gates) × ups
FLAT inline void swiglu(const float* gates, const float* ups, size_t count, float* out) {
  interleaved(count / kLanes, [=](size_t vector, auto& x) {
    const size_t first = vector * kLanes;
    UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) x[i] = load(gates + first + i * kLanes);
    silu(x);
    UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i)
        store(out + first + i * kLanes, x[i] * load(ups + first + i * kLanes));
  });
}

INLINE Floats square_root(Floats x) {
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

// A narrower floating-point type, by the two numbers of `torch.finfo`.
struct FloatFormat {
  float eps, smallest_normal;

  INLINE Floats nearest(Floats x) const {
    const Floats binade = at_least(Floats(Ints(x) & 0x7f800000), splat(smallest_normal));
    const Floats rounder = binade * (kRounder * eps);
    return x + rounder - rounder;
  }
};
