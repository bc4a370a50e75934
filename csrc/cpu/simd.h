// Vectors of the one instruction set that this library is being built for, and what moves their lanes about.
//
// The build turns off the compiler's own contraction of a * b + c. Every rounding is therefore written out, and a
// number comes out the same whichever tile, task or thread computes it.
#pragma once

#include <cstring>
#include <utility>

#include ISA_HEADER

#define INLINE inline __attribute__((always_inline))
#define FLAT __attribute__((flatten))  // inlines its lambdas too, so that their vectors stay in registers
#define UNROLLED _Pragma("GCC unroll 32")

constexpr int kLanes = sizeof(Floats) / sizeof(float);
using Bits = uint32_t __attribute__((vector_size(sizeof(Floats))));

constexpr int ceil_div(int count, int size) { return (count + size - 1) / size; }
constexpr int round_up(int count, int size) { return ceil_div(count, size) * size; }

// Makes the compiler hold a vector in a register at this point, and forget what it knows of its value.
template <class Vector>
INLINE void pin([[maybe_unused]] Vector& vector) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(vector));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(vector));
#endif
}

template <class Vector = Floats>
INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
INLINE void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

#ifdef HAS_BF16
INLINE Floats load(const Half* from) { return load_first(from, kLanes); }
INLINE void store(Half* to, Floats vector) { store_first(to, kLanes, vector); }
#endif

// For the end of a row that has `count` numbers left. Lanes past it are zeros, and are not stored.
template <class Number>
INLINE Floats load_up_to(const Number* from, int count) {
  return count >= kLanes ? load(from) : count > 0 ? load_first(from, count) : Floats{};
}

template <class Number>
INLINE void store_up_to(Number* to, int count, Floats vector) {
  count >= kLanes ? store(to, vector) : count > 0 ? store_first(to, count, vector) : void();
}

INLINE Floats splat(float value) { return value - Floats{}; }  // x - 0 is x for every x; x + 0 is not
INLINE Ints splat(int32_t value) { return value - Ints{}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }

template <int... kLane>
constexpr Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}

constexpr Ints kLaneNumbers = lane_numbers(std::make_integer_sequence<int, kLanes>{});

// Lane i of the result is lane Pattern::source(i) of `a` followed by `b`.
template <class Pattern, class Vector, int... kLane>
INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){Pattern::source(kLane)...});
#endif
}

template <class Pattern, class Vector>
INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

template <int kDistance>
struct Exchange {
  static constexpr int source(int lane) { return lane ^ kDistance; }
};

// Lane i changes places with lane i ^ kDistance.
template <int kDistance>
INLINE Floats exchanged(Floats x) {
  return shuffle<Exchange<kDistance>>(x, x);
}

// Each lane gets the sum of all the lanes that are a multiple of kDistance away.
template <int kDistance = 1>
INLINE Floats summed(Floats x) {
  if constexpr (kDistance < kLanes) return summed<2 * kDistance>(x + exchanged<kDistance>(x));
  return x;
}

template <int kDistance = 1>
INLINE float largest(Floats x) {
  if constexpr (kDistance < kLanes) return largest<2 * kDistance>(at_least(x, exchanged<kDistance>(x)));
  return x[0];
}

template <int kHalf>
struct Interleave {
  static constexpr int source(int lane) { return kHalf * kLanes / 2 + lane / 2 + lane % 2 * kLanes; }
};

// A perfect shuffle of the rows, log2(kLanes) times over, is a transposition.
INLINE void transpose(Floats (&rows)[kLanes]) {
  UNROLLED for (int span = 1; span < kLanes; span *= 2) {
    Floats mixed[kLanes];
    UNROLLED for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = shuffle<Interleave<0>>(rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = shuffle<Interleave<1>>(rows[i], rows[i + kLanes / 2]);
    }
    UNROLLED for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}
