// Eight neighbouring values of a row: the 16 bytes of bf16 that a thread moves with one instruction.
#pragma once

#include "hopper.cuh"

namespace path_fast {

struct Octet {
  float at[8];

  __device__ static Octet unpack(uint4 packed) {
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
    Octet octet;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      octet.at[2 * i] = __uint_as_float(pairs[i] << 16);
      octet.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xFFFF0000u);
    }
    return octet;
  }

  __device__ static Octet load(const float* from) {
    const float4 low = *reinterpret_cast<const float4*>(from), high = *reinterpret_cast<const float4*>(from + 4);
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  // This thread's values in the 32 columns `group` of a wgmma accumulator; `lower` selects the row 8 further down.
  // They are columns 8 (lane % 4) onwards if the weight's rows were loaded in the order of `weight_row`.
  template <int kCount>
  __device__ static Octet of(const float (&accumulator)[kCount], int group, int lower) {
    Octet octet;
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.at[i] = accumulator[16 * group + 4 * (i / 2) + 2 * lower + i % 2];
    return octet;
  }

  __device__ uint4 pack() const {
    return {pack_bf16(at[0], at[1]), pack_bf16(at[2], at[3]), pack_bf16(at[4], at[5]), pack_bf16(at[6], at[7])};
  }

  __device__ void store(bf16* to) const { store_16_bytes(to, pack()); }

  __device__ void store_e4m3(uint8_t* to, float factor) const {
    const auto pair = [&](int i) { return pack_e4m3(at[i] * factor, at[i + 1] * factor); };
    *reinterpret_cast<ushort4*>(to) = {pair(0), pair(2), pair(4), pair(6)};
  }
};

// Of two packed octets, in bf16.
__device__ inline uint4 add_rounded(uint4 a, uint4 b) {
  return {add_bf16_pairs(a.x, b.x), add_bf16_pairs(a.y, b.y), add_bf16_pairs(a.z, b.z), add_bf16_pairs(a.w, b.w)};
}

// Which row of a weight belongs in row `slot` of its tile in shared memory. wgmma deals a thread pairs of columns that
// lie 8 apart; in this order its four pairs are one octet, which leaves without a trip through shared memory.
__host__ __device__ constexpr int weight_row(int slot) {
  return slot / 32 * 32 + slot % 8 / 2 * 8 + slot % 32 / 8 * 2 + slot % 2;
}

// The four lanes that share a row of the accumulator.
__device__ inline float quad_sum(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

__device__ inline float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(~0u, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0u, value, 2));
}

// SiLU of 2 x. Callers fold the halving into a factor that they apply anyway.
__device__ inline float silu_of_twice(float x) { return fmaf(x, fast_tanh(x), x); }

}  // namespace path_fast
