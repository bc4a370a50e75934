// AVX-512 with int8 and bf16 dot products: Zen 4 and Sapphire Rapids onwards.
#pragma once

#include "avx512_vnni.h"

#define HAS_BF16

// Adds the two products of each lane's halves to its sum.
inline Floats dot_bf16(Ints activations, Ints weights, Floats sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(activations), __m512bh(weights));
}
