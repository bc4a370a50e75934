// bf16 in AVX-512's vectors.
#pragma once

#include "avx512_common.h"

#define HAS_BF16

// Adds the two products of each lane's halves to its sum.
inline Floats dot_bf16(Ints activations, Ints weights, Floats sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(activations), __m512bh(weights));
}

// The numbers of `first` and then those of `second`, each rounded to the nearest, and to even in a tie.
inline Ints to_bf16(Floats first, Floats second) { return Ints(_mm512_cvtne2ps_pbh(second, first)); }
