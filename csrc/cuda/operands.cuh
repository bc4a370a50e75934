// How wgmma is told where a tile lies in shared memory.
#pragma once

#include "hopper.cuh"

namespace path_fast {

// A tile of 128-byte rows, as TMA writes it with the 128-byte swizzle. Adding n moves 16 n bytes.
__device__ inline uint64_t swizzled_operand(const void* tile) {
  constexpr uint64_t kEightRows = 1024 >> 4, kSwizzle128 = 1;
  return (shared_address(tile) & 0x3FFFF) >> 4 | kEightRows << 32 | kSwizzle128 << 62;
}

// The same for a tile made of 8 x 8 matrices of 128 contiguous bytes each. Strides count 16 bytes.
__device__ inline uint64_t plain_operand(const void* tile, uint64_t next_8_terms, uint64_t next_8_rows) {
  return (shared_address(tile) & 0x3FFFF) >> 4 | next_8_terms << 16 | next_8_rows << 32;
}

}  // namespace path_fast
