// AVX2 with int8 dot products: Alder Lake onwards.
#pragma once

#include "avx2_common.h"

inline Ints dot_int8(Ints activations, Ints weights, Ints sum) {
  // Given the intrinsic, GCC moves the sums from register to register.
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(activations), "x"(weights));
  return sum;
}
