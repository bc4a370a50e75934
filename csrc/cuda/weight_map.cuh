// How TMA is told where a weight lies.
#pragma once

#include "launch.cuh"
#include "main_loops.cuh"

namespace path_fast {

// A box is one step of `box_rows` rows, and its outer coordinate counts 32 rows. Three extra dimensions make TMA itself
// put the rows into the order of weight_row(), so nothing is packed.
inline bool describe_weight(CUtensorMap& map, int device, const void* weight, uint64_t rows, uint64_t row_bytes,
                            uint32_t box_rows) {
  const uint64_t sizes[] = {row_bytes, 2, 4, 4, rows / 32};
  const uint64_t strides[] = {weight_row(1) * row_bytes, weight_row(2) * row_bytes, weight_row(8) * row_bytes,
                              32 * row_bytes};
  const uint32_t box[] = {kStepBytes, 2, 4, 4, box_rows / 32};
  return describe(map, device, weight, 5, sizes, strides, box);
}

}  // namespace path_fast
