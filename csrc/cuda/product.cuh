// x @ weight^T, warp-specialised. Its parameters are the main loop (main_loops.cuh) and the epilogue (epilogues.cuh).
//
// One producer thread streams tiles into a ring of shared-memory stages by TMA. Consumer warpgroups multiply them by
// wgmma. Two consumers take turns at whole tiles, so one's epilogue runs while the other keeps the tensor cores busy:
// at a depth of 512 the epilogue is too large a share of a tile to leave exposed.
#pragma once

#include "main_loops.cuh"
#include "ring.cuh"
#include "weight_map.cuh"

namespace path_fast {

template <int kRows_, int kCols_, int kStages_, int kConsumers_, int kCluster_>
struct Tile {
  static constexpr int kRows = kRows_, kCols = kCols_, kStages = kStages_;
  static constexpr int kConsumers = kConsumers_, kCluster = kCluster_;
  static constexpr int kSlabs = kRows / 64;  // wgmma covers 64 rows
  // Weights come in two pieces: gate and up, and in a cluster one from each block.
  static constexpr int kPieces = kCols >= 64 ? 2 : 1, kPieceRows = kCols / kPieces;
  // Registers move between whole warpgroups, so a producer that gives some up needs one to itself.
  static constexpr int kThreads = kConsumers == 1 ? kWarpgroup + 32 : 3 * kWarpgroup;

  struct Stage {
    uint8_t x[kRows][kStepBytes];
    uint8_t weight[kCols][kStepBytes];
  };

  using Ring = path_fast::Ring<Stage, kStages, kCluster>;
};

// The tiles of one block, in the order in which it computes them. The blocks of a cluster take tiles that lie one above
// the other; neighbouring clusters share their rows, so each row of x comes from memory once.
template <class T>
struct Schedule {
  int across, count;

  __device__ Schedule(int rows, int across) : across(across) {
    const int tiles = (rows + T::kRows * T::kCluster - 1) / (T::kRows * T::kCluster) * across;
    count = (tiles - cluster() + clusters() - 1) / clusters();
  }

  __device__ static int cluster() { return blockIdx.x / T::kCluster; }
  __device__ static int clusters() { return gridDim.x / T::kCluster; }
  __device__ static int rank() { return blockIdx.x % T::kCluster; }
  __device__ int top(int turn) const {
    return ((cluster() + turn * clusters()) / across * T::kCluster + rank()) * T::kRows;
  }
  __device__ int column(int turn) const { return (cluster() + turn * clusters()) % across; }
};

template <class T, class Epilogue>
__device__ void produce(typename T::Ring& ring, const CUtensorMap& x, const CUtensorMap& weight,
                        const Schedule<T>& schedule, int steps, const Epilogue& epilogue) {
  const auto load_weight = [&](int stage, int column, int step) {
    ring.full[stage].arrive_expecting(sizeof(typename T::Stage));
#pragma unroll
    for (int piece = 0; piece < T::kPieces; ++piece) {
      if (T::kCluster > 1 && piece != schedule.rank()) continue;
      load_weight_rows<T::kPieceRows, T::kCluster>(&ring.stages[stage].weight[piece * T::kPieceRows], weight,
                                                   ring.full[stage], step, epilogue.first_weight_row(column, piece));
    }
  };

  // Weights do not come from the previous kernel, so the first ones load while it still runs.
  const int early = min(steps, T::kStages);
  prefetch_map(x);
  for (int step = 0; step < early; ++step) load_weight(step, schedule.column(0), step);
  await_inputs();

  for (int turn = 0, slot = 0; turn < schedule.count; ++turn) {
    const int top = schedule.top(turn), column = schedule.column(turn);
    for (int step = 0; step < steps; ++step, ++slot) {
      const int stage = slot % T::kStages;
      if (slot >= T::kStages) ring.empty[stage].wait((slot / T::kStages - 1) & 1);
      if (slot >= early) load_weight(stage, column, step);
      tma_load_2d(ring.stages[stage].x, x, ring.full[stage], step * kStepBytes, top);
    }
  }
}

template <class T, class Loop, class Epilogue>
__device__ void consume(typename T::Ring& ring, const Schedule<T>& schedule, int steps, int consumer,
                        const Scales& scales, const Epilogue& epilogue) {
  const int row_in_slab = threadIdx.x % kWarpgroup / 32 * 16 + threadIdx.x % 32 / 4;
  await_inputs();

  for (int turn = consumer; turn < schedule.count; turn += T::kConsumers) {
    const int row = schedule.top(turn) + row_in_slab, column = schedule.column(turn);
    typename Epilogue::Inputs inputs[T::kSlabs][2];
#pragma unroll
    for (int i = 0; i < 2 * T::kSlabs; ++i) inputs[i / 2][i % 2] = epilogue.fetch(row + i / 2 * 64 + i % 2 * 8, column);
    Loop loop(scales, epilogue, row, column, steps);

    // Taking turns is also what keeps a consumer from mistaking an earlier lap of the ring for its own.
    if (T::kConsumers == 2 && turn > 0) named_sync(1 + consumer, 2 * kWarpgroup);
    loop.multiply(ring, turn * steps, steps);
    if (T::kConsumers == 2 && turn + 1 < schedule.count) named_arrive(2 - consumer, 2 * kWarpgroup);
    wgmma_wait<0>();
    ring.release((turn + 1) * steps - 1);
#pragma unroll
    for (auto& part : loop.total) pin(part);

#pragma unroll
    for (int i = 0; i < 2 * T::kSlabs; ++i) {
      const auto octet = [&](int group) { return loop.octet(i / 2, group, i % 2); };
      epilogue.finish(row + i / 2 * 64 + i % 2 * 8, column, inputs[i / 2][i % 2], octet);
    }
  }
}

template <class T, class Loop, class Epilogue>
__global__ void __launch_bounds__(T::kThreads, 1)
    thinker_product(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap weight, int steps,
                    const Scales scales, const Epilogue epilogue) {
  auto& ring = shared_memory<typename T::Ring>();
  if (threadIdx.x < T::kStages) {
    ring.init(threadIdx.x);
    Barrier::publish_inits();
  }
  T::kCluster > 1 ? cluster_sync() : __syncthreads();

  const Schedule<T> schedule(epilogue.rows, epilogue.cols / Epilogue::kOutCols);
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / kWarpgroup, 0);  // the shuffle proves it uniform
  if (warpgroup == T::kConsumers) {
    if constexpr (T::kConsumers == 2) shrink_registers<40>();
    if (threadIdx.x % kWarpgroup == 0) produce<T>(ring, x, weight, schedule, steps, epilogue);
  } else {
    if constexpr (T::kConsumers == 2) grow_registers<232>();
    consume<T, Loop>(ring, schedule, steps, warpgroup, scales, epilogue);
  }
  if constexpr (T::kCluster > 1) cluster_sync();  // a block must outlive its partner's arrivals at its barriers
}

}  // namespace path_fast
