// How TMA is told where a weight lies, and how it brings the rows into the order of weight_row() with nothing packed.
#pragma once

#include "launch.cuh"
#include "main_loops.cuh"

namespace path_fast {

// Row 8 g + 2 p + b is at (b, p, g), so each stride includes the one before, as cuTensorMapEncodeTiled asks. A box is
// one pair p from each of four g, which are eight neighbouring slots.
inline bool describe_weight(CUtensorMap& map, int device, const void* weight, uint64_t rows, uint64_t row_bytes) {
  const uint64_t sizes[] = {row_bytes, 2, 4, rows / 8};
  const uint64_t strides[] = {row_bytes, 2 * row_bytes, 8 * row_bytes};
  const uint32_t box[] = {kStepBytes, 2, 1, 4};
  return describe(map, device, weight, 4, sizes, strides, box);
}

// One step of kRows rows from `first_row`, a multiple of 32.
template <int kRows, int kBlocks>
__device__ void load_weight_rows(uint8_t (*to)[kStepBytes], const CUtensorMap& map, Barrier& done, int step,
                                 int first_row) {
#pragma unroll
  for (int slot = 0; slot < kRows; slot += 8) {
    const int row = weight_row(slot);
    tma_load_4d<kBlocks>(to[slot], map, done, step * kStepBytes, row % 8 / 2, first_row / 8 + row / 8);
  }
}

}  // namespace path_fast
