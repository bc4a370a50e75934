// The tile that multiplies by a packed weight. In int8 each instruction set sums in its own way.
#pragma once

#include "tile.h"

// A packed strip in int8 begins with a row of column scales. Where activations have a zero point, the words of each sum
// follow a row of starting values that cancel it.
template <class Precision>
constexpr int kScaleRows = Precision::kHasScales;
template <class Precision>
constexpr int kStartRows = Precision::kHasScales && kZeroPoint != 0;

INLINE Floats rescaled(Ints sums, const TileInputs<int32_t>& in, int row, int column) {
  return to_floats(sums) * load(in.right + column) * in.left_scales[row];
}

// For integer sums that lie in `tile`.
INLINE void rescale(float* tile, int rows, const TileInputs<int32_t> in) {
  for (int r = 0; r < rows; ++r, tile += kStrip) {
    UNROLLED for (int i = 0; i < kStrip; i += kLanes) store(tile + i, rescaled(load<Ints>(tile + i), in, r, i));
  }
}

template <class Precision>
struct WeightTile : Tile<Precision> {};

#if defined(HAS_MATRIX_UNIT)

template <class Precision>
struct MatrixUnitTile {
  using Word = int32_t;
  static constexpr int kMostRows = MatrixUnit::kRows, kWidth = Precision::kStripWords;

  template <int kRows>
  static void run(const TileInputs<Word>& in, float* out) {
    multiply(in, out);
    if constexpr (Precision::kHasScales) rescale(out, kRows, in);
  }

  __attribute__((noinline)) static void multiply(const TileInputs<Word>& in, float* out) {
    MatrixUnit::clear();
    for (int done = 0; done < in.depth; done += MatrixUnit::kDepth) {
      const Word* left = in.left + done / kWidth * in.left_stride + done % kWidth;
      MatrixUnit::accumulate<Precision::kHasScales>(left, in.right + size_t(kScaleRows<Precision> + done) * kStrip);
      UNROLLED for (int i = 0; i < MatrixUnit::kDepth / kStepsATurn; ++i) in.lookahead->advance();
    }
    MatrixUnit::store_sums(out);
  }
};

template <>
struct WeightTile<Int8> : MatrixUnitTile<Int8> {};
template <>
struct WeightTile<Bf16> : MatrixUnitTile<Bf16> {};

#elif defined(HAS_INT8_SQUARES)

// A register holds the sums of two rows by two columns, and a step takes two words of depth. Packing has put those of
// each column side by side.
template <>
struct WeightTile<Int8> {
  using Word = int32_t;
  static constexpr int kMostRows = 6, kWidth = Int8::kStripWords;

  template <int kRows>
  __attribute__((noinline)) static void run(const TileInputs<Word>& in, float* out) {
    constexpr int kDown = ceil_div(kRows, 2), kAcross = kStrip / 2;
    Lookahead lookahead = *in.lookahead;
    Ints sums[kDown][kAcross] = {};
    const Word* right = in.right + kStrip;
    _Pragma("GCC unroll 1") for (size_t done = 0; done < size_t(in.depth); done += 2, right += 2 * kStrip) {
      const Word* left = in.left + done / kWidth * in.left_stride + done % kWidth;
      lookahead.advance();
      Ints rows[kDown];
      UNROLLED for (int r = 0; r < kDown; ++r) {
        rows[r] = Ints(Longs{load<uint64_t>(left + 2 * r * kWidth), load<uint64_t>(left + (2 * r + 1) * kWidth)});
      }
      UNROLLED for (int c = 0; c < kAcross; ++c) {
        Ints columns = load<Ints>(right + c * kLanes);
        pin(columns);  // or all are loaded first, and the sums spill
        UNROLLED for (int r = 0; r < kDown; ++r) sums[r][c] = square_int8(rows[r], columns, sums[r][c]);
      }
    }
    UNROLLED for (int r = 0; r < kRows; ++r) {
      UNROLLED for (int c = 0; c < kAcross; c += 2) {
        const Ints row = Ints(Longs{Longs(sums[r / 2][c])[r % 2], Longs(sums[r / 2][c + 1])[r % 2]});
        store(out + r * kStrip + 2 * c, rescaled(row, in, r, 2 * c));
      }
    }
    *in.lookahead = lookahead;
  }
};

#else

template <>
struct WeightTile<Int8> {
  using Word = int32_t;
  static constexpr int kMostRows = kTileRows, kWidth = Int8::kStripWords;

  template <int kRows>
  __attribute__((noinline)) static void run(const TileInputs<Word>& given, float* out) {
    const TileInputs<Word> in = given;  // a store to `out` might change `given`, for all that the compiler knows
    Lookahead lookahead = *in.lookahead;
    const Word *left = in.left, *right = in.right + kStrip;
    Ints sums[kRows][kTileVectors];
#ifdef SHORT_SUMS
    UNROLLED for (int i = 0; i < kRows * kTileVectors; ++i) store(out + i * kLanes, Ints{});
    for (int done = 0; done < in.depth; done += kWidth, left += in.left_stride, right += kWidth * kStrip) {
      start(right, sums);
      along_strip<kWidth>(left, in.left_stride, right, std::min(in.depth - done, kWidth), lookahead, sums);
      asm volatile("" ::: "memory");  // the totals stay in `out`, or GCC keeps copies of them on the stack
      UNROLLED for (int r = 0; r < kRows; ++r) {
        UNROLLED for (int v = 0; v < kTileVectors; ++v) {
          float* total = out + r * kStrip + v * kLanes;
          store(total, load<Ints>(total) + widen(sums[r][v]));
        }
      }
    }
    rescale(out, kRows, in);
#else
    start(right, sums);
    for (int done = 0; done < in.depth; done += kWidth, left += in.left_stride, right += kWidth * kStrip) {
      along_strip<kWidth>(left, in.left_stride, right, std::min(in.depth - done, kWidth), lookahead, sums);
    }
    UNROLLED for (int r = 0; r < kRows; ++r) {
      UNROLLED for (int v = 0; v < kTileVectors; ++v) {
        store(out + r * kStrip + v * kLanes, rescaled(sums[r][v], in, r, v * kLanes));
      }
    }
#endif
    *in.lookahead = lookahead;
  }

 private:
  template <int kRows>
  static INLINE void start(const Word*& right, Ints (&sums)[kRows][kTileVectors]) {
    UNROLLED for (int r = 0; r < kRows; ++r) {
      UNROLLED for (int v = 0; v < kTileVectors; ++v) {
        sums[r][v] = kStartRows<Int8> ? load<Ints>(right + v * kLanes) : Ints{};
      }
    }
    right += kStartRows<Int8> * kStrip;
  }
};

#endif
