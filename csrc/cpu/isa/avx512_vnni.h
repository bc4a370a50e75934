// AVX-512 with int8 dot products: Cascade Lake and Ice Lake.
#pragma once

#include "avx512_common.h"

constexpr int kZeroPoint = 128;

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sum), __m512i(activations), __m512i(weights)));
}
