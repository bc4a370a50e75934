// Stands in for csrc/cuda/hopper.cuh: each instruction as the PTX manual describes it.
#pragma once

#include "machine.h"

struct CUtensorMap {
  const uint8_t* base;
  int rank;
  uint64_t sizes[5], strides[5];
  uint32_t box[5];
};

namespace path_fast {

constexpr int kWarpgroup = 128;

struct bf16 {
  uint16_t bits;
  bf16() = default;
  bf16(float value) : bits((__float_as_uint(value) + 0x7FFF + (__float_as_uint(value) >> 16 & 1)) >> 16) {}
  operator float() const { return __uint_as_float(bits << 16); }
};

inline float from_e4m3(uint8_t bits) {
  static const auto table = [] {
    std::vector<float> values;
    for (int i = 0; i < 127; ++i) values.push_back(i < 8 ? std::ldexp(i, -9) : std::ldexp(8 + i % 8, i / 8 - 10));
    values.push_back(NAN);
    return values;
  }();
  return bits & 128 ? -table[bits & 127] : table[bits];
}

inline uint16_t pack_e4m3(float low, float high) {
  const auto nearest = [](float value) {
    int bits = 0;
    while (bits < 126 && 2 * std::abs(value) > from_e4m3(bits) + from_e4m3(bits + 1)) ++bits;
    return bits | (value < 0) << 7;
  };
  return nearest(low) | nearest(high) << 8;
}

inline float half_of(uint32_t pair, int half) { return __uint_as_float(half ? pair & 0xFFFF0000u : pair << 16); }
inline uint32_t pack_bf16(float low, float high) { return bf16(low).bits | bf16(high).bits << 16; }
inline uint32_t add_bf16_pairs(uint32_t a, uint32_t b) {
  return pack_bf16(half_of(a, 0) + half_of(b, 0), half_of(a, 1) + half_of(b, 1));
}
inline float fast_tanh(float x) { return std::tanh(x); }
inline float fast_exp2(float x) { return std::exp2(x); }

template <class Layout>
Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(machine::block().shared);
}
inline uint32_t shared_address(const void* pointer) {
  return static_cast<const uint8_t*>(pointer) - machine::block().shared;
}

inline void cluster_sync() { machine::meet(machine::whole_cluster, machine::blocks.size() * blockDim.x); }
inline void named_sync(int id, int threads) { machine::meet(machine::block().meetings[id], threads); }
inline void named_arrive(int id, int threads) { machine::meet(machine::block().meetings[id], threads, false); }

// These order memory or move registers, which means nothing here.
inline void await_inputs() {}
inline void publish_to_tma() {}
inline void publish_to_wgmma() {}
inline void wgmma_fence() {}
inline void prefetch(const void*) {}
inline void prefetch_map(const CUtensorMap&) {}
template <int>
void shrink_registers() {}
template <int>
void grow_registers() {}
template <int kCount>
void pin(float (&)[kCount]) {}

struct Barrier {
  uint8_t arrivals, missing, parity;
  int32_t bytes;

  void init(int count) { *this = {uint8_t(count), uint8_t(count), 0, 0}; }
  static void publish_inits() {}
  Barrier& twin(int rank) { return *reinterpret_cast<Barrier*>(machine::blocks[rank].shared + shared_address(this)); }
  void count(int arrived, int expected_bytes) {
    missing -= arrived, bytes += expected_bytes;
    if (missing == 0 && bytes == 0) missing = arrivals, parity ^= 1;
  }
  void arrive_expecting(int expected) { count(1, expected); }
  void arrive() { count(1, 0); }
  void arrive_at(int rank) { twin(rank).arrive(); }
  void wait(int phase) {
    machine::wait_until([&] { return parity != phase; });
  }
};

struct alignas(128) Counter {
  uint32_t count;

  void increment() { ++count, machine::signalled = true; }
  void wait(uint32_t target) const {
    machine::wait_until([&] { return count >= target; });
  }
};

inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 3 & 0x70); }

inline void tma_load(int rank, void* to, const CUtensorMap& map, Barrier& done, std::array<int, 5> corner) {
  uint32_t rows = 1;
  for (int axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];
  for (uint32_t row = 0; row < rows; ++row) {
    const uint8_t* from = map.base + corner[0];
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const uint64_t index = corner[axis] + rest % map.box[axis];
      inside &= index < map.sizes[axis], from += index * map.strides[axis - 1];
    }
    for (uint32_t byte = 0; byte < map.box[0]; byte += 16) {
      uint8_t* place = machine::blocks[rank].shared + swizzled(shared_address(to) + row * map.box[0] + byte);
      inside ? std::memcpy(place, from + byte, 16) : std::memset(place, 0, 16);
    }
  }
  done.twin(rank).count(0, -static_cast<int>(rows * map.box[0]));
}

inline void tma_load_2d(void* to, const CUtensorMap& map, Barrier& done, int inner, int outer) {
  tma_load(machine::current->rank, to, map, done, {inner, outer});
}

inline void tma_load_3d(void* to, const CUtensorMap& map, Barrier& done, int inner, int middle, int outer) {
  tma_load(machine::current->rank, to, map, done, {inner, middle, outer});
}

template <int kBlocks>
void tma_load_4d(void* to, const CUtensorMap& map, Barrier& done, int inner, int third, int outer) {
  const int first = kBlocks == 1 ? machine::current->rank : 0;
  for (int rank = first; rank < first + kBlocks; ++rank) tma_load(rank, to, map, done, {inner, 0, third, outer});
}

inline void store_16_bytes(void* global, uint4 value) { *static_cast<uint4*>(global) = value; }

inline void copy_async(uint4& shared, const void* global) {
  machine::current->copies.push_back([&shared, global] { std::memcpy(&shared, global, 16); });
}

inline void await_copies() {
  for (auto& copy : std::exchange(machine::current->copies, {})) copy();
}

inline void mma(float* d, uint4 a, uint2 b) {
  machine::exchange({a.x, a.y, a.z, a.w, b.x, b.y}, [&](auto warp) {
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < 4; ++i) {
      for (int k = 0; k < 16; ++k) {
        const uint32_t left = warp[lane / 4 * 4 + k % 8 / 2][k / 8 * 2 + i / 2];
        const uint32_t right = warp[(lane % 4 * 2 + i % 2) * 4 + k % 8 / 2][4 + k / 8];
        d[i] += half_of(left, k % 2) * half_of(right, k % 2);
      }
    }
  });
}

// The 32 bytes that one wgmma takes of an operand's row, in an order that both operands share. These products are most
// of the emulator's time, so it takes four terms at once.
using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

template <int kTerms>
__attribute__((always_inline)) inline void read_operand(const uint8_t* shared, uint64_t operand, unsigned row,
                                                        Floats (&terms)[kTerms / 4]) {
  const uint32_t start = (operand & 0x3FFF) << 4, leading = (operand >> 16 & 0x3FFF) << 4;
  const uint32_t group = start + row / 8 * ((operand >> 32 & 0x3FFF) << 4);
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    const uint8_t* bytes =
        shared + (operand >> 62 ? swizzled(group + row % 8 * 128 + 16 * half) : group + row % 8 * 16 + half * leading);
    if constexpr (kTerms == 32) {
      for (int k = 0; k < 16; ++k) terms[4 * half + k / 4][k % 4] = from_e4m3(bytes[k]);
    } else {
      const Words pairs = *reinterpret_cast<const Words*>(bytes);
      terms[2 * half] = Floats(pairs << 16), terms[2 * half + 1] = Floats(pairs & 0xFFFF0000u);
    }
  }
}

template <int kTerms, int kCount>
void start_product(float (&d)[kCount], uint64_t a, uint64_t b, int add) {
  machine::current->products.back().push_back([&d, a, b, add] {
    const uint8_t* shared = machine::block().shared;
    const unsigned lane = threadIdx.x % 32, top = threadIdx.x % kWarpgroup / 32 * 16 + lane / 4;
    Floats upper[kTerms / 4], lower[kTerms / 4], right[kTerms / 4];
    read_operand<kTerms>(shared, a, top, upper), read_operand<kTerms>(shared, a, top + 8, lower);
    for (unsigned i = 0; i < kCount / 2; ++i) {
      read_operand<kTerms>(shared, b, i / 2 * 8 + lane % 4 * 2 + i % 2, right);
      Floats above = {}, below = {};
#pragma GCC unroll 8
      for (int k = 0; k < kTerms / 4; ++k) above += upper[k] * right[k], below += lower[k] * right[k];
      float* sums = &d[i / 2 * 4 + i % 2];
      sums[0] = (add ? sums[0] : 0) + ((above[0] + above[1]) + (above[2] + above[3]));
      sums[2] = (add ? sums[2] : 0) + ((below[0] + below[1]) + (below[2] + below[3]));
    }
  });
}

template <int kCount>
void wgmma(float (&d)[kCount], uint64_t a, uint64_t b, int add) {
  start_product<16>(d, a, b, add);
}
inline void wgmma_e4m3(float (&d)[64], uint64_t a, uint64_t b, int add) { start_product<32>(d, a, b, add); }
inline void wgmma_commit() { machine::current->products.emplace_back(); }

template <int kPending>
void wgmma_wait() {
  for (auto& groups = machine::current->products; groups.size() > kPending + 1; groups.pop_front()) {
    for (auto& product : groups.front()) product();
  }
  __syncwarp();  // a warp waits as one
}

}  // namespace path_fast
