// The whole recursion in one launch, for small batches. The weights stay in shared memory from start to end.
//
// A think of one puzzle is thousands of dependent kernels, each too short to fill the GPU. Here the multiprocessors are
// the stations of an assembly line instead, and rows move along it in bands of up to 64, through the L2 cache:
//
//   inject (4) -> QKV (24) -> attention (16) -> out (8) -> gate and up (48) -> down (32) -> QKV or inject
//
// There is no barrier across the grid. A station starts on a band as soon as the one before has finished that band, so
// the bands of a sample, and the samples of a batch, are at different stations at the same time.
#include <climits>

#include "resident/attention.cuh"
#include "resident/inject.cuh"
#include "resident/product.cuh"
#include "weight_map.cuh"

namespace path_fast::resident {

static_assert(kWorkers == 132, "one for each multiprocessor of an H100 SXM or H200; kernels/hopper_resident.py has it");

__global__ void __launch_bounds__(kThreads, 1) thinker_resident(const __grid_constant__ Line line) {
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / kWarpgroup, 0);  // the shuffle proves it uniform
  if (blockIdx.x < first_worker(kOut)) return convey<ProductWorker<kQkv>>(line, warpgroup);
  if (blockIdx.x < first_worker(kGateUp)) return convey<ProductWorker<kOut>>(line, warpgroup);
  if (blockIdx.x < first_worker(kDown)) return convey<ProductWorker<kGateUp>>(line, warpgroup);
  if (blockIdx.x < first_worker(kAttention)) return convey<ProductWorker<kDown>>(line, warpgroup);
  if (blockIdx.x < first_worker(kInject)) return convey<AttentionWorker>(line, warpgroup);
  inject(line, warpgroup);
}

// Tokens have a dimension of their own, so a sample's last band reads zeros and not the next sample.
static bool describe_rows(CUtensorMap& map, const Line& line, const bf16* rows, uint64_t cols) {
  const uint64_t sizes[] = {cols * sizeof(bf16), uint64_t(line.tokens), uint64_t(line.batch)};
  const uint64_t strides[] = {sizes[0], sizes[0] * sizes[1]};
  const uint32_t box[] = {kStepBytes, uint32_t(line.band_rows), 1};
  return describe(map, line.queue.device, rows, 3, sizes, strides, box);
}

static bool describe_all(Line& line) {
  constexpr int kShapes[4][2] = {{3 * kWidth, kWidth}, {kWidth, kWidth}, {2 * kInner, kWidth}, {kWidth, kInner}};
  for (int layer = 0; layer < kLayers; ++layer) {
    if (!describe_rows(line.qkv_maps[layer], line, line.qkv[layer], 3 * kWidth)) return false;
    for (int i = 0; i < 4; ++i) {
      const auto [rows, depth] = kShapes[i];
      const bf16* weight = line.weights[layer][i];
      if (!describe_weight(line.weight_maps[layer][i], line.queue.device, weight, rows, depth * sizeof(bf16)))
        return false;
    }
  }
  return describe_rows(line.stream_map, line, line.stream, kWidth) &&
         describe_rows(line.mixed_map, line, line.mixed, kWidth) &&
         describe_rows(line.middle_map, line, line.middle, kWidth) &&
         describe_rows(line.hidden_map, line, line.hidden, kInner);
}

// Returns a cudaError_t.
extern "C" int path_fast_resident(const Recursion* recursion) {
  Line line{*recursion};
  // Bands of equal size, 41 and 40 rather than 64 and 17, keep the longest load short.
  line.sample_bands = (line.tokens + kBandRows - 1) / kBandRows;
  line.band_rows = (line.tokens + line.sample_bands - 1) / line.sample_bands;
  line.bands = line.batch * line.sample_bands;
  const int64_t calls = int64_t{line.rounds} * (line.l_cycles + 1);
  line.calls = calls;
  if (calls * kLayers * line.bands > INT_MAX / 2 || !describe_all(line)) return cudaErrorInvalidValue;
  return launch_together(thinker_resident, kWorkers, kThreads, sizeof(Shared), line.queue, line);
}

}  // namespace path_fast::resident
