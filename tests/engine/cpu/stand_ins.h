// Instructions that this processor may lack, as Intel's manual describes them. Included before a set's own header.
#pragma once

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace stand_in {

union Row {
  __m512i whole;
  __m512 whole_floats;
  uint8_t unsigned_bytes[64];
  int8_t bytes[64];
  uint16_t halves[32];
  int32_t ints[16];
  float floats[16];
};

inline float widened(uint16_t half) {
  Row row;
  row.ints[0] = int32_t(uint32_t{half} << 16);
  return row.floats[0];
}

__attribute__((noinline)) inline __m512i vpdpbusd(__m512i sums, __m512i left, __m512i right) {
  Row s{sums}, a{left}, b{right};
  for (int i = 0; i < 64; ++i) s.ints[i / 4] += a.unsigned_bytes[i] * b.bytes[i];
  return s.whole;
}

__attribute__((noinline)) inline __m512 vdpbf16ps(__m512 sums, __m512i left, __m512i right) {
  Row s{__m512i(sums)}, a{left}, b{right};
  for (int i = 0; i < 32; ++i) s.floats[i / 2] += widened(a.halves[i ^ 1]) * widened(b.halves[i ^ 1]);
  return s.whole_floats;
}

// Denormals become zeros, and NaNs quiet.
__attribute__((noinline)) inline __m512i vcvtne2ps2bf16(__m512 upper, __m512 lower) {
  Row parts[] = {{__m512i(lower)}, {__m512i(upper)}}, out;
  for (int i = 0; i < 32; ++i) {
    const uint32_t bits = parts[i / 16].ints[i % 16], size = bits & 0x7fffffff;
    out.halves[i] = (size < 0x800000 ? bits - size : size > 0x7f800000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return out.whole;
}

inline thread_local Row tiles[8][16];
inline thread_local bool configured = false;

inline Row* tile(int number) {
  if (!configured) std::abort();  // the processor would fault
  return tiles[number];
}

inline void configure(const void* given) {
  uint8_t wanted[64] = {1};  // the palette; bytes a row from 16 on, as 16-bit numbers; rows from 48 on
  for (int i = 0; i < 8; ++i) wanted[16 + 2 * i] = 64, wanted[48 + i] = 16;
  if (std::memcmp(given, wanted, 64)) std::abort();
  configured = true;
}

inline void load(int to, const void* from, size_t stride) {
  for (int row = 0; row < 16; ++row) std::memcpy(tile(to) + row, static_cast<const char*>(from) + row * stride, 64);
}

inline void store(int from, void* to, size_t stride) {
  for (int row = 0; row < 16; ++row) std::memcpy(static_cast<char*>(to) + row * stride, tile(from) + row, 64);
}

template <bool kInt8>
__attribute__((noinline)) void multiply(Row* sums, const Row* a, const Row* b) {
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
      if (kInt8) {
        for (int i = 0; i < 64; ++i) sums[m].ints[i / 4] += a[m].bytes[4 * k + i % 4] * b[k].bytes[i];
      } else {
        for (int i = 0; i < 32; ++i)
          sums[m].floats[i / 2] += widened(a[m].halves[2 * k + i % 2]) * widened(b[k].halves[i]);
      }
    }
  }
}

}  // namespace stand_in

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbssd
#undef _tile_dpbf16ps
#define _mm512_dpbusd_epi32 stand_in::vpdpbusd
#define _mm512_dpbf16_ps(sums, a, b) stand_in::vdpbf16ps(sums, __m512i(a), __m512i(b))
#define _mm512_cvtne2ps_pbh stand_in::vcvtne2ps2bf16
#define _tile_loadconfig stand_in::configure
#define _tile_release() (stand_in::configured = false)
#define _tile_zero(number) std::memset(stand_in::tile(number), 0, sizeof stand_in::tiles[0])
#define _tile_loadd stand_in::load
#define _tile_stored stand_in::store
#define _tile_dpbssd(s, a, b) stand_in::multiply<true>(stand_in::tile(s), stand_in::tile(a), stand_in::tile(b))
#define _tile_dpbf16ps(s, a, b) stand_in::multiply<false>(stand_in::tile(s), stand_in::tile(a), stand_in::tile(b))
#define syscall(...) 0
