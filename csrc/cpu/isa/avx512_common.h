// What the AVX-512 sets share. portable.h describes each name.
#pragma once

#include <immintrin.h>

#include <cstdint>

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Longs = uint64_t __attribute__((vector_size(64)));

constexpr int kTileRows = 14, kTileVectors = 2, kStepsATurn = 2;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }

inline Floats dot_fp32(Floats activations, Floats weights, Floats sum) {
  // Given the intrinsic, GCC moves the sums from register to register.
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(activations), "v"(weights));
  return sum;
}

inline Floats at_least(Floats x, Floats floor) { return _mm512_max_ps(floor, x); }
inline Floats at_most(Floats x, Floats ceiling) { return _mm512_min_ps(ceiling, x); }

inline Floats load_first(const float* from, int count) { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
inline void store_first(float* to, int count, Floats vector) { _mm512_mask_storeu_ps(to, (1 << count) - 1, vector); }

inline void store_bytes(uint8_t* to, Ints values) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(values)));
}

inline Longs multiply_halves(Longs x) { return Longs(_mm512_mul_epu32(__m512i(x), __m512i(x >> 32))); }

inline void relax() { _mm_pause(); }
