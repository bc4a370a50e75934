// Gaussian noise that is a function of its place, and so of no thread's history.
#pragma once

#include "../functions.h"

// The noise of one row in one update.
class Noise {
 public:
  Noise(uint64_t seed, uint64_t update, uint64_t row) : key_(mix(mix(seed + update) + row)) {}

  // Box and Muller's transform, for the columns from `first` on.
  Floats at(int first) const {
    Bits radius, angle;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint64_t bits = mix(key_ + uint64_t(first + lane));
      radius[lane] = uint32_t(bits), angle[lane] = uint32_t(bits >> 32);
    }
    return square_root(-2.0f * logarithm(uniform(radius))) * sine(3.14159265f * (uniform(angle) - 0.5f));
  }

 private:
  static uint64_t mix(uint64_t x) {  // with SplitMix64's constants
    x *= 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  static Floats uniform(Bits bits) { return (to_floats(Ints(bits >> 9)) + 0.5f) * 0x1p-23f; }  // in (0, 1)

  // With x = 2^e m and m within a factor of √2 of 1, ln m = 2 artanh((m - 1) / (m + 1)).
  static Floats logarithm(Floats x) {
    const Ints exponent = (Ints(x) - Ints(splat(0.70710678f))) >> 23;
    const Floats m = Floats(Bits(x) - (Bits(exponent) << 23)), s = (m - 1.0f) / (m + 1.0f);
    return to_floats(exponent) * 0.69314718f + s * polynomial(s * s, {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f});
  }

  static Floats sine(Floats x) {  // up to a quarter turn either way
    return x * polynomial(x * x, {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f});
  }

  uint64_t key_;
};
