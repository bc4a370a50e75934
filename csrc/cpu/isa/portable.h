// Any CPU, in the compiler's generic vectors. This header is also the list of what an instruction set supplies.
#pragma once

#include <cstdint>

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Longs = uint64_t __attribute__((vector_size(16)));

// The register tile: its sums, a row of weights and one activation have to fit the vector registers.
constexpr int kTileRows = 3, kTileVectors = 4;
constexpr int kStepsATurn = 2;  // of depth, in each turn of its loop. More would outgrow the cache of decoded code

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

// The same, as a step of the tile.
inline Floats dot_fp32(Floats activations, Floats weights, Floats sum) { return activations * weights + sum; }

// Both give `x` if either is NaN.
inline Floats at_least(Floats x, Floats floor) { return floor > x ? floor : x; }
inline Floats at_most(Floats x, Floats ceiling) { return ceiling < x ? ceiling : x; }

// Some lanes, but not all. The others load as zeros, and their memory is not touched.
inline Floats load_first(const float* from, int count) {
  return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

inline void store_first(float* to, int count, Floats vector) {
  for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
}

// The low byte of each lane.
inline void store_bytes(uint8_t* to, Ints values) {
  for (int lane = 0; lane < 4; ++lane) to[lane] = static_cast<uint8_t>(values[lane]);
}

// What is added to every int8 activation, for instructions that want one operand unsigned.
constexpr int kZeroPoint = 0;

// Adds the four products of each lane's bytes to its sum. A set with SHORT_SUMS keeps that as two 16-bit halves that
// wrap around, the first for bytes 0 and 1, until `widen` joins them: precision.h says why nothing is lost.
#define SHORT_SUMS

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  using Signed = int16_t __attribute__((vector_size(16)));
  using Halves = uint16_t __attribute__((vector_size(16)));
  const auto high = [](Ints bytes) { return Halves(Signed(bytes) >> 8); };
  const auto low = [&](Ints bytes) { return high(Ints(Halves(bytes) << 8)); };
  return Ints(Halves(sum) + low(activations) * low(weights) + high(activations) * high(weights));
}

inline Ints widen(Ints sum) {
  using Unsigned = uint32_t __attribute__((vector_size(16)));
  return (Ints(Unsigned(sum) << 16) >> 16) + (sum >> 16);
}

// The lower half of each lane times its upper half.
inline Longs multiply_halves(Longs x) { return (x & 0xffffffff) * (x >> 32); }

// One turn of a spinning wait.
inline void relax() {}

// A set may add HAS_BF16 (avx512_bf16.h), HAS_INT8_SQUARES (neon_i8mm.h) and HAS_MATRIX_UNIT (amx.h).
