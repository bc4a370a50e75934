// NEON with int8 dot products: Apple Silicon, and Graviton 2 onwards. portable.h describes each name.
#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <cstring>

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Longs = uint64_t __attribute__((vector_size(16)));

constexpr int kTileRows = 5, kTileVectors = 4, kStepsATurn = 4;

inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return Floats(vfmaq_f32(float32x4_t(sum), float32x4_t(b), float32x4_t(a)));
}

inline Floats dot_fp32(Floats activations, Floats weights, Floats sum) {
  return multiply_add(activations, weights, sum);
}

inline Floats at_least(Floats x, Floats floor) { return floor > x ? floor : x; }
inline Floats at_most(Floats x, Floats ceiling) { return ceiling < x ? ceiling : x; }

inline Floats load_first(const float* from, int count) {
  return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

inline void store_first(float* to, int count, Floats vector) {
  for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
}

inline void store_bytes(uint8_t* to, Ints values) {
  const int16x4_t halves = vmovn_s32(int32x4_t(values));
  const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
  std::memcpy(to, &bytes, 4);
}

constexpr int kZeroPoint = 0;

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  return Ints(vdotq_s32(int32x4_t(sum), int8x16_t(weights), int8x16_t(activations)));
}

inline Longs multiply_halves(Longs x) {
  return Longs(vmull_u32(vmovn_u64(uint64x2_t(x)), vshrn_n_u64(uint64x2_t(x), 32)));
}

inline void relax() { asm volatile("yield"); }
