// Stages in shared memory that one producer fills by TMA, and that the four warps of a consumer give back.
#pragma once

#include "hopper.cuh"

namespace path_fast {

// Slots number the stages' uses from the start of the kernel. In a cluster, each block's producer fills all the rings.
template <class Stage, int kStages, int kCluster = 1>
struct Ring {
  Stage stages[kStages];
  Barrier full[kStages], empty[kStages];

  __device__ void init(int stage) {
    full[stage].init(1);
    empty[stage].init(4 * kCluster);
  }

  __device__ const Stage& acquire(int slot) {
    full[slot % kStages].wait(slot / kStages & 1);
    return stages[slot % kStages];
  }

  __device__ void release(int slot) {
    const int lane = threadIdx.x % 32;
    if constexpr (kCluster == 1) {
      if (lane == 0) empty[slot % kStages].arrive();
    } else {
      if (lane < kCluster) empty[slot % kStages].arrive_at(lane);
    }
  }
};

}  // namespace path_fast
