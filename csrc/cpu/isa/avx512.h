// AVX-512 without dot products: Skylake.
#pragma once

#include "avx512_common.h"

#define SHORT_SUMS

constexpr int kZeroPoint = 128;

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(activations), __m512i(weights));
  asm("vpaddw %1, %0, %0" : "+v"(sum) : "v"(pairs));  // a compiler would regroup these sums, and spill the tile
  return sum;
}

inline Ints widen(Ints sum) { return Ints(_mm512_madd_epi16(__m512i(sum), _mm512_set1_epi16(1))); }
