// NEON with bf16 dot products and int8 matrix products: Apple's M2 and Graviton 3 onwards.
#pragma once

#include "neon_bf16.h"

#define HAS_INT8_SQUARES

// Each operand is two runs of eight bytes. Lane 2i + j gets the dot product of run i of the activations and run j of
// the weights, so one instruction does the work of two of `dot_int8`.
inline Ints square_int8(Ints activations, Ints weights, Ints sums) {
  return Ints(vmmlaq_s32(int32x4_t(sums), int8x16_t(activations), int8x16_t(weights)));
}
