// Inside a worker. One producer thread waits for each job's input and streams it into a ring. Two consumer warpgroups
// take turns at whole jobs, as in product.cuh: one hands its result on while the other computes.
#pragma once

#include "../ring.cuh"
#include "line.cuh"

namespace path_fast::resident {

constexpr int kStages = 12, kThreads = 2 * kWarpgroup + 32;

using Stage = uint8_t[kBandRows][kStepBytes];  // the rows past a band's end hold anything

struct Shared {
  uint8_t weights[128 * 1024];
  Ring<Stage, kStages> ring;
  Barrier weights_in;
  Barrier input_ready[2];  // tells a consumer that it may read its job's input from global memory

  __device__ void init() {
    if (threadIdx.x < kStages) ring.init(threadIdx.x);
    if (threadIdx.x == 0) weights_in.init(1), input_ready[0].init(1), input_ready[1].init(1);
    Barrier::publish_inits();
    __syncthreads();
  }
};

// A worker's jobs are its turns, and each takes the same number of the ring's slots.
struct Turn {
  int index, count, steps;

  // Only a slot's stage and the parity of its lap matter, so this need not grow.
  __device__ int first_slot() const { return index % (2 * kStages) * steps; }

  // Between these two the consumer has the ring to itself, so it cannot mistake an earlier lap for its own.
  __device__ void begin() const {
    if (index > 0) named_sync(1 + index % 2, 2 * kWarpgroup);
  }
  __device__ void end() const {
    if (index + 1 < count) named_arrive(2 - index % 2, 2 * kWarpgroup);
  }
};

// Where a stage comes from: 64 channels of one band.
struct Box {
  const CUtensorMap& map;
  int step, first_token, sample;
};

template <class Worker>
__device__ void feed(const Line& line, Shared& shared, const Worker& worker) {
  auto& ring = shared.ring;
  for (Turn turn = worker.first_turn(); turn.index < turn.count; ++turn.index) {
    const Job job = worker.job(turn.index);
    worker.await_input(job);
    shared.input_ready[turn.index % 2].arrive();
    publish_to_tma();
    for (int step = 0, slot = turn.first_slot(); step < turn.steps; ++step, ++slot) {
      const int stage = slot % kStages;
      const Box box = worker.box(job, step);
      ring.empty[stage].wait(~(slot / kStages) & 1);  // a new barrier lets the first lap through
      ring.full[stage].arrive_expecting(line.band_rows * kStepBytes);
      tma_load_3d(ring.stages[stage], box.map, ring.full[stage], box.step * kStepBytes, box.first_token, box.sample);
    }
  }
}

template <class Worker>
__device__ void convey(const Line& line, int warpgroup) {
  Shared& shared = shared_memory<Shared>();
  const Worker worker{{}, line, shared};
  shared.init();
  if (warpgroup < 2) {
    Turn turn = worker.first_turn();
    for (turn.index = warpgroup; turn.index < turn.count; turn.index += 2) worker.work(worker.job(turn.index), turn);
  } else if (threadIdx.x % 32 == 0) {
    worker.prepare();
    feed(line, shared, worker);
  }
}

}  // namespace path_fast::resident
