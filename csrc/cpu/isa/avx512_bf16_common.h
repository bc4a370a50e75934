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

enum class Half : uint16_t {};  // one number in bf16

// As portable.h has them for floats, but for any count up to all the lanes.
inline Floats load_first(const Half* from, int count) {
  return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1 << count) - 1, from)), 16));
}
inline void store_first(Half* to, int count, Floats vector) {
  _mm256_mask_storeu_epi16(to, (1 << count) - 1, __m256i(_mm512_cvtneps_pbh(vector)));
}
