// AVX2 with FMA: Haswell and Zen onwards.
#pragma once

#include "avx2_common.h"

#define SHORT_SUMS

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(activations), __m256i(weights));
  asm("vpaddw %1, %0, %0" : "+x"(sum) : "x"(pairs));  // a compiler would regroup these sums, and spill the tile
  return sum;
}

inline Ints widen(Ints sum) { return Ints(_mm256_madd_epi16(__m256i(sum), _mm256_set1_epi16(1))); }
