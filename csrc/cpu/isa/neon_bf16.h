// NEON with int8 and bf16 dot products: Apple's M2 and Graviton 3 onwards.
#pragma once

#include "neon.h"

#define HAS_BF16

inline Floats dot_bf16(Ints activations, Ints weights, Floats sum) {
  const auto halves = [](Ints words) { return vreinterpretq_bf16_s32(int32x4_t(words)); };
  return Floats(vbfdotq_f32(float32x4_t(sum), halves(weights), halves(activations)));
}

inline Ints to_bf16(Floats first, Floats second) {
  const bfloat16x8_t lower = vcvtq_low_bf16_f32(float32x4_t(first));
  return Ints(vreinterpretq_s32_bf16(vcvtq_high_bf16_f32(lower, float32x4_t(second))));
}

enum class Half : uint16_t {};

inline Floats load_first(const Half* from, int count) {
  uint16x4_t halves{};
  std::memcpy(&halves, from, count * sizeof(Half));
  return Floats(vshll_n_u16(halves, 16));
}

inline void store_first(Half* to, int count, Floats vector) {
  const bfloat16x4_t halves = vcvt_bf16_f32(float32x4_t(vector));
  std::memcpy(to, &halves, count * sizeof(Half));
}
