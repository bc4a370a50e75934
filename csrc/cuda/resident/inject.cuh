// A worker between two network calls. As kernels/inject.py does, it finishes the last call's norm, keeps the result as
// y or z, and makes the next call's input.
#pragma once

#include "line.cuh"

namespace path_fast::resident {

// A lane's two octets of a row that its warp holds.
struct Row {
  uint4 octets[2];

  __device__ static size_t offset(size_t row, int half) {
    return row * kWidth + half * kWidth / 2 + threadIdx.x % 32 * 8;
  }

  __device__ static Row load(const bf16* from, int row) {
    const auto octet = [&](int half) { return *reinterpret_cast<const uint4*>(from + offset(row, half)); };
    return {{octet(0), octet(1)}};
  }

  __device__ void store(bf16* to, int row) const {
    store_16_bytes(to + offset(row, 0), octets[0]), store_16_bytes(to + offset(row, 1), octets[1]);
  }

  __device__ Row operator+(const Row& other) const {
    return {{add_rounded(octets[0], other.octets[0]), add_rounded(octets[1], other.octets[1])}};
  }

  __device__ Row normed(float eps) const {
    Octet wide[] = {Octet::unpack(octets[0]), Octet::unpack(octets[1])};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) squares += wide[i / 8].at[i % 8] * wide[i / 8].at[i % 8];
#pragma unroll
    for (int bit = 16; bit > 0; bit /= 2) squares += __shfl_xor_sync(~0u, squares, bit);
    const float factor = rsqrtf(squares / kWidth + eps);
#pragma unroll
    for (int i = 0; i < 16; ++i) wide[i / 8].at[i % 8] *= factor;
    return {{wide[0].pack(), wide[1].pack()}};
  }
};

// The band as it is once `calls` network calls are over. The group's warps take its rows in turn.
__device__ inline void inject_band(const Line& line, const Band& band, int calls) {
  constexpr int kWarps = 4 * group_size(kInject), kRows = kBandRows / kWarps;
  const int first_row = band.top + 4 * Post<kInject>::share() + threadIdx.x % kWarpgroup / 32;
  const int in_round = calls % (line.l_cycles + 1);
  const bool y_is_new = in_round == 0, y_is_next = in_round == line.l_cycles;

  Row fresh[kRows] = {}, other[kRows] = {}, c[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = first_row + i * kWarps;
    if (row >= band.end) continue;
    fresh[i] = Row::load(calls == 0 ? line.y : line.stream, row);
    other[i] = Row::load(y_is_new ? line.z : line.y, row);
    c[i] = Row::load(line.c, row);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (calls > 0) fresh[i] = fresh[i].normed(line.eps);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = first_row + i * kWarps;
    if (row >= band.end) break;
    const Row y = y_is_new ? fresh[i] : other[i], z = y_is_new ? other[i] : fresh[i];
    (y_is_next ? y + z : y + c[i] + z).store(line.stream, row);
    fresh[i].store(y_is_new ? line.y : line.z, row);
  }
}

// The two warpgroups take alternate bands. They have no ring, so each waits for its own input.
__device__ inline void inject(const Line& line, int warpgroup) {
  if (warpgroup == 2) return;
  for (int turn = warpgroup; turn < (line.calls + 1) * line.bands; turn += 2) {
    const int calls = turn / line.bands;
    const Band band = line.band(turn % line.bands);
    if (threadIdx.x % kWarpgroup == 0) line.await(kDown, band.index, calls * kLayers);
    line.warpgroup_sync();
    inject_band(line, band, calls);
    line.hand_on(kInject, band.index);
  }
}

}  // namespace path_fast::resident
