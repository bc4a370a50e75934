// The innermost loops: a few rows times one strip of columns, with the sums in registers.
//
// Each tile is a function of its own, fully unrolled and never inlined: otherwise compilers spill the sums. It stores
// them to memory that stays in the L1 cache, and whatever is fused with the product reads them there.
#pragma once

#include <array>
#include <type_traits>

#include "precision.h"

constexpr size_t kRightAhead = 8 * kStrip * sizeof(float);  // eight steps cover the latency of the L2 cache

// Into the L1 cache. The bytes may lie past the end of a buffer.
INLINE void prefetch(const void* from, size_t ahead, size_t bytes) {
  UNROLLED for (size_t byte = 0; byte < bytes; byte += Arena::kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + ahead + byte));
  }
}

// Memory that a tile asks for while it multiplies, a little in each turn, so that a later one finds it in the L2 cache.
struct Lookahead {
  uintptr_t address = 0, step = 0;

  // Spreads `bytes` over so many turns, as far as a cache line a turn reaches.
  static Lookahead over(const void* first, size_t bytes, size_t turns) {
    return {reinterpret_cast<uintptr_t>(first), std::min(Arena::kCacheLine, bytes / std::max<size_t>(turns, 1) + 1)};
  }

  INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

template <class Word>
struct TileInputs {
  const Word* left;    // at the tile's first row and first word
  size_t left_stride;  // between its strips
  const Word* right;   // one strip, with a row for each word of depth
  int depth;           // in words
  Lookahead* lookahead = nullptr;
  const float* left_scales = nullptr;
};

template <class Word>
using TileKernel = void (*)(const TileInputs<Word>&, float* sums);

INLINE Floats dot(Floats left, Floats right, Floats sum) { return dot_fp32(left, right, sum); }
#ifdef HAS_BF16
INLINE Floats dot(Ints left, Ints right, Floats sum) { return dot_bf16(left, right, sum); }
#endif
#ifndef HAS_MATRIX_UNIT
INLINE Ints dot(Ints left, Ints right, Ints sum) { return dot_int8(left, right, sum); }
#endif

// One word of depth: the outer product of a column of the left, whose rows are kRowStep apart, and a row of the right.
template <int kRowStep, class Word, class Sum, int kRows, int kVectors>
INLINE void outer_product(const Word* left, const Word* right, Sum (&sums)[kRows][kVectors]) {
  using Vector = decltype(splat(Word{}));
  Vector columns[kVectors];
  UNROLLED for (int v = 0; v < kVectors; ++v) columns[v] = load<Vector>(right + v * kLanes);
  UNROLLED for (int r = 0; r < kRows; ++r) {
    const Vector row = splat(load<Word>(left + r * kRowStep));
    UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = dot(row, columns[v], sums[r][v]);
  }
}

// `depth` words within one strip of the left. Its next strip, `stride` further on, is fetched meanwhile.
template <int kWidth, class Word, class Sum, int kRows, int kVectors>
INLINE void along_strip(const Word* left, size_t stride, const Word* right, int depth, Lookahead& lookahead,
                        Sum (&sums)[kRows][kVectors]) {
  size_t ahead = stride * sizeof(Word);
  const Word* const end = left + depth;
  _Pragma("GCC unroll 1") for (int odd = depth % kStepsATurn; odd > 0; --odd, ++left, right += kStrip) {
    outer_product<kWidth>(left, right, sums);
  }
  _Pragma("GCC unroll 1") for (; left != end; left += kStepsATurn, right += kStepsATurn * kStrip) {
    lookahead.advance();
    UNROLLED for (int step = 0; step < kStepsATurn; ++step) {
      prefetch(right + step * kStrip, kRightAhead, kStrip * sizeof(Word));
      outer_product<kWidth>(left + step, right + step * kStrip, sums);
    }
    prefetch(left, ahead, kStepsATurn * kRows * sizeof(Word));
    ahead += kStepsATurn * (kRows - 1) * sizeof(Word);
  }
}

template <int kRows, int kVectors>
INLINE void store_tile(float* to, const Floats (&sums)[kRows][kVectors]) {
  UNROLLED for (int r = 0; r < kRows; ++r) {
    UNROLLED for (int v = 0; v < kVectors; ++v) store(to + r * kStrip + v * kLanes, sums[r][v]);
  }
}

// In fp32 and bf16.
template <class Precision, int kVectors = kTileVectors, int kWidth = Precision::kStripWords>
struct Tile {
  using Word = typename Precision::Word;
  static constexpr int kMostRows = kTileRows;

  template <int kRows>
  __attribute__((noinline)) static void run(const TileInputs<Word>& in, float* out) {
    Lookahead lookahead = in.lookahead ? *in.lookahead : Lookahead{reinterpret_cast<uintptr_t>(in.right)};
    Floats sums[kRows][kVectors] = {};
    const Word* left = in.left;
    for (int done = 0; done < in.depth; done += kWidth, left += in.left_stride) {
      const int depth = std::min(in.depth - done, kWidth);
      along_strip<kWidth>(left, in.left_stride, in.right + size_t(done) * kStrip, depth, lookahead, sums);
    }
    store_tile(out, sums);
    if (in.lookahead) *in.lookahead = lookahead;
  }
};

// The left is a `Stack` too: the tile's rows are neighbouring columns of one strip, and the depth runs down that strip.
template <class Precision, int kVectors = kTileVectors>
struct TransposedTile {
  using Word = typename Precision::Word;
  static constexpr int kMostRows = kTileRows;

  template <int kRows>
  __attribute__((noinline)) static void run(const TileInputs<Word>& in, float* out) {
    Lookahead lookahead = in.lookahead ? *in.lookahead : Lookahead{reinterpret_cast<uintptr_t>(in.right)};
    Floats sums[kRows][kVectors] = {};
    const Word *left = in.left, *right = in.right;
    _Pragma("GCC unroll 1") for (int k = in.depth; k > 0; --k, left += kStrip, right += kStrip) {
      lookahead.advance();
      prefetch(left, kRightAhead, 1);
      prefetch(right, kRightAhead, kVectors * sizeof(Floats));
      outer_product<1>(left, right, sums);
    }
    store_tile(out, sums);
    if (in.lookahead) *in.lookahead = lookahead;
  }
};

// A strip that is at most half full takes a tile of half the width. `work` gets the number of vectors, as a type.
template <class Work>
INLINE void with_vectors_for(int lanes, Work work) {
  lanes > kStrip / 2 ? work(std::integral_constant<int, kTileVectors>{})
                     : work(std::integral_constant<int, kTileVectors / 2>{});
}

template <class Kind, int... kIndex>
constexpr auto kernels_of(std::integer_sequence<int, kIndex...>) {
  return std::array<TileKernel<typename Kind::Word>, sizeof...(kIndex)>{Kind::template run<kIndex + 1>...};
}

// `sums` gets `rows` rows, kStrip floats apart.
template <class Kind>
INLINE void run_tile(int rows, const TileInputs<typename Kind::Word>& in, float* sums) {
  static constexpr auto kKernels = kernels_of<Kind>(std::make_integer_sequence<int, Kind::kMostRows>{});
  kKernels[rows - 1](in, sums);
}
