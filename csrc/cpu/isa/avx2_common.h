// What the AVX2 sets share. portable.h describes each name.
#pragma once

#include <immintrin.h>

#include <cstdint>

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Longs = uint64_t __attribute__((vector_size(32)));

constexpr int kTileRows = 6, kTileVectors = 2, kStepsATurn = 4;

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }

inline Floats dot_fp32(Floats activations, Floats weights, Floats sum) {
  // Given the intrinsic, GCC moves the sums from register to register.
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(activations), "x"(weights));
  return sum;
}

inline Floats at_least(Floats x, Floats floor) { return _mm256_max_ps(floor, x); }
inline Floats at_most(Floats x, Floats ceiling) { return _mm256_min_ps(ceiling, x); }

inline __m256i first_lanes(int count) { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count); }
inline Floats load_first(const float* from, int count) { return _mm256_maskload_ps(from, first_lanes(count)); }
inline void store_first(float* to, int count, Floats vector) { _mm256_maskstore_ps(to, first_lanes(count), vector); }

inline void store_bytes(uint8_t* to, Ints values) {
  const __m256i in_each_half = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0c080400));
  const __m256i joined = _mm256_permutevar8x32_epi32(in_each_half, _mm256_setr_epi32(0, 4, 0, 0, 0, 0, 0, 0));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(joined));
}

constexpr int kZeroPoint = 128;

inline Longs multiply_halves(Longs x) { return Longs(_mm256_mul_epu32(__m256i(x), __m256i(x >> 32))); }

inline void relax() { _mm_pause(); }
