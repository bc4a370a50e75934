// The three number formats of a product's operands. In each, a 32-bit word holds one, two or four numbers of a row.
#pragma once

#include "functions.h"
#include "matrix.h"

enum class Side { kActivations, kWeights };

// Rows as a product reads them.
template <class Precision>
struct Operand {
  Strips<typename Precision::Word, Precision::kStripWords> words;
  float* scales = nullptr;  // for each row, in int8
};

struct Fp32 {
  using Word = float;
  static constexpr int kPerWord = 1, kStripWords = kStrip;

  // In fp32 a matrix is its own operand.
  static Operand<Fp32> operand_for(Matrix values, Arena&, int, int) { return {values}; }
  static void encode(Matrix, Range, int, const Operand<Fp32>&, Side) {}
};

struct Narrow {
  using Word = int32_t;
  static constexpr int kStripWords = 32;
  static constexpr int kSpareRows = 32;  // a matrix unit reads whole tiles, and drops the rows past the last
};

struct Bf16 : Narrow {
  static constexpr int kPerWord = 2;

  static Operand<Bf16> operand_for(Matrix, Arena& arena, int rows, int columns) {
    return {Strips<Word, kStripWords>::allocate(arena, rows + kSpareRows, ceil_div(columns, kPerWord))};
  }

  static void encode(Matrix from, Range rows, int columns, Operand<Bf16> to, Side) {
    using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
    for (int row = rows.first; row < rows.end; ++row) {
      for (int column = 0; column < round_up(columns, kStrip); column += kLanes) {
        const Floats x = load(from.at(row, column));
        const Bits to_even = x == x ? Bits(x) + 0x7fff + (Bits(x) >> 16 & 1) : ~Bits{};
        store(to.words.at(row, column / kPerWord), __builtin_convertvector(to_even >> 16, Halves));
      }
    }
  }
};

// Integers with a scale for each row, which needs no calibration.
//
// Without dot-product instructions, widening each pair of products to 32 bits costs more than making it. So sums stay
// in 16 bits for a whole strip of 128 numbers: 64 products to each half of a word. A row's scale keeps the Euclidean
// norm of those 64 numbers within 181 on both sides, so by Cauchy and Schwarz the sum is within 181² < 2^15, whatever
// the data. It may wrap around on the way, as the zero point makes it do, and still ends on the exact value.
//
// Every instruction set rounds in this way, also those that need not, so accuracy is the same on every CPU.
struct Int8 : Narrow {
  static constexpr int kPerWord = 4, kGroup = kPerWord * kStripWords;
  static constexpr float kNormLimit = 181 - 4;  // rounding 64 numbers adds at most √64 / 2
  static constexpr float kActivationLimit = 127;
  static constexpr float kWeightLimit = 63;        // vpmaddubsw saturates, and 2 × 255 × 63 stays below that
  static constexpr float kSmallestScale = 1e-18f;  // below it squares underflow, and the norm would bound nothing

  static Operand<Int8> operand_for(Matrix, Arena& arena, int rows, int columns) {
    return {Strips<Word, kStripWords>::allocate(arena, rows + kSpareRows, ceil_div(columns, kPerWord)),
            arena.take<float>(rows)};
  }

  // All the scales come first: each ends in a long chain of dependent steps, and those of several rows can overlap.
  static void encode(Matrix from, Range rows, int columns, Operand<Int8> to, Side side) {
    const bool weights = side == Side::kWeights;
    for (int row = rows.first; row < rows.end; ++row) {
      to.scales[row] = scale_of(from, row, columns, weights ? kWeightLimit : kActivationLimit);
    }
    const Floats rounder = splat(kRounder + (weights ? 0 : kZeroPoint));
    for (int row = rows.first; row < rows.end; ++row) {
      const Floats inverse = splat(1 / to.scales[row]);
      for (int column = 0; column < columns; column += kStrip) {
        const float* values = from.at(row, column);
        auto* bytes = reinterpret_cast<uint8_t*>(to.words.at(row, column / kPerWord));
        UNROLLED for (int i = 0; i < kStrip; i += kLanes) {
          store_bytes(bytes + i, Ints(multiply_add(load(values + i), inverse, rounder)));
        }
      }
    }
  }

 private:
  static INLINE float scale_of(Matrix from, int row, int columns, float limit) {
    Floats peak{}, norm_squared{}, not_finite{};
    for (int group = 0; group < columns; group += kGroup) {
      Floats squares{};
      for (int column = group; column < std::min(group + kGroup, columns); column += kStrip) {
        const float* values = from.at(row, column);
        Floats strip_peak{}, strip_squares{};
        UNROLLED for (int i = 0; i < kStrip; i += kLanes) {
          const Floats x = load(values + i);
          strip_peak = i ? at_least(strip_peak, magnitude(x)) : magnitude(x);
          strip_squares = multiply_add(x, x, strip_squares);
        }
        peak = at_least(peak, strip_peak), squares += strip_squares;
      }
      norm_squared = at_least(norm_squared, summed<kPerWord>(squares + exchanged<1>(squares)));
      not_finite = multiply_add(squares, Floats{}, not_finite);  // 0 or NaN, which a maximum would lose
    }
    const float scale = std::max(largest(peak) / limit, std::sqrt(largest(norm_squared)) / kNormLimit);
    return std::max(scale, kSmallestScale) + summed(not_finite)[0];
  }
};
