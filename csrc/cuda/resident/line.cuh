// The assembly line: its stations, the bands of rows that move along it, and who waits for whom.
//
// A "block" is here always one of the Thinker's. A CUDA block is a "worker".
#pragma once

#include "../launch.cuh"
#include "../main_loops.cuh"

namespace path_fast::resident {

constexpr int kLayers = 2, kWidth = 512, kInner = 1536, kHeads = 8;
constexpr int kBandRows = 64;  // at most: wgmma covers 64

// The products come first, in the order of their weights.
enum Station { kQkv, kOut, kGateUp, kDown, kAttention, kInject, kStations };

// The workers that share one band, each with columns, a head or rows of its own. A station may have two such groups.
__host__ __device__ constexpr int group_size(Station station) {
  constexpr int kSizes[] = {24, 8, 48, 16, kHeads, 4};
  return kSizes[station];
}

__host__ __device__ constexpr int groups(Station station) { return station == kDown || station == kAttention ? 2 : 1; }

__host__ __device__ constexpr int first_worker(int station) {
  return station == 0 ? 0 : first_worker(station - 1) + groups(Station(station - 1)) * group_size(Station(station - 1));
}

constexpr int kWorkers = first_worker(kStations);

// kernels/hopper_resident.py mirrors this struct. Activations are (batch * tokens, columns).
//
// One buffer of each kind is enough: a band's rows are written again only after its later stations have finished with
// them. But attention also reads the keys and values of other bands, which may be a block ahead, so `qkv` has two.
struct Recursion {
  Queue queue;
  const bf16* weights[kLayers][4];
  const float *cos, *sin;
  const bf16* c;
  bf16 *y, *z;
  bf16 *stream, *qkv[kLayers], *mixed, *middle, *hidden;
  float *stream_squares, *middle_squares;  // a part from each worker that writes the row
  Counter* done;                           // (bands, kStations), all zero
  int batch, tokens, rounds, l_cycles;
  float eps;
};

// Neighbouring tokens of one sample.
struct Band {
  int index, sample, first_token;
  int top, end;  // its rows
};

// One band on its way through one block. Blocks count from the start of the kernel.
struct Job {
  int block;
  Band band;

  __device__ int layer() const { return block % kLayers; }
};

// The kernel's one parameter.
struct Line : Recursion {
  CUtensorMap weight_maps[kLayers][4];
  CUtensorMap stream_map, qkv_maps[kLayers], mixed_map, middle_map, hidden_map;  // a box is one step of one band
  int band_rows, sample_bands, bands, calls;

  __device__ Band band(int index) const {
    const int sample = index / sample_bands, first_token = index % sample_bands * band_rows;
    const int top = sample * tokens + first_token;
    return {index, sample, first_token, top, top + min(band_rows, tokens - first_token)};
  }

  // Every station takes its jobs in this one order, which is why no wait can be circular.
  __device__ Job job(int index) const { return {index / bands, band(index % bands)}; }
  __device__ int jobs() const { return calls * kLayers * bands; }

  // Until `station` has finished this band so many `times`. No worker can count twice before its whole group has
  // counted once, since its next input depends on all of them.
  __device__ void await(Station station, int band, uint32_t times) const {
    done[band * kStations + station].wait(times * group_size(station));
  }

  // For a whole warpgroup, after its last store.
  __device__ void hand_on(Station station, int band) const {
    warpgroup_sync();
    if (threadIdx.x % kWarpgroup == 0) done[band * kStations + station].increment();
  }

  __device__ static void warpgroup_sync() { named_sync(3 + threadIdx.x / kWarpgroup, kWarpgroup); }
};

// A worker's place at its station.
template <Station kStation>
struct Post {
  __device__ static int rank() { return blockIdx.x - first_worker(kStation); }
  __device__ static int group() { return rank() / group_size(kStation); }
  __device__ static int share() { return rank() % group_size(kStation); }
};

}  // namespace path_fast::resident
