// The three number formats of a product's operands. In each, a 32-bit word holds one, two or four numbers.
//
// A word's numbers are neighbours along the depth of the product. Where that runs along rows, they are `joined` from
// vectors that follow each other. Where it runs down the columns, they are `stacked` from the same lane of several
// rows.
#pragma once

#include "api.h"
#include "functions.h"
#include "matrix.h"

enum class Side { kActivations, kWeights };

// Rows as the left side of a product.
template <class Precision, int kWidth = Precision::kStripWords>
struct Operand {
  using Words = Strips<typename Precision::Word, kWidth>;
  static constexpr int kPerWord = Precision::kPerWord;

  Words words;
  float* scales = nullptr;  // for each row, in int8

  template <class Memory>
  static Operand allocate(Memory& memory, int rows, int columns) {
    return {Words::allocate(memory, rows + Precision::kSpareRows, ceil_div(columns, kPerWord)),
            Precision::kHasScales ? memory.template take<float>(rows) : nullptr};
  }

  INLINE auto* at(size_t row, size_t column) const { return words.at(row, column / kPerWord); }
  Operand from_column(size_t column) const { return {words.from_column(column / kPerWord), scales}; }

  // A tile is some rows of one strip of a matrix. Not in int8, where a scale takes the whole row.
  INLINE void write(const float* tile, Range rows, int column) const {
    auto* to = at(rows.first, column);
    for (int row = rows.size(); row > 0; --row, tile += kStrip, to += kWidth) {
      UNROLLED for (int i = 0; i < kStrip; i += kPerWord * kLanes) {
        store(to + i / kPerWord, Precision::joined([&](int part) { return load(tile + i + part * kLanes); }));
      }
    }
  }

  INLINE void read(Range rows, int column, float* tile) const {
    const auto* from = at(rows.first, column);
    for (int row = rows.size(); row > 0; --row, tile += kStrip, from += kWidth) {
      const auto* numbers = reinterpret_cast<const typename Precision::Number*>(from);
      UNROLLED for (int i = 0; i < kStrip; i += kLanes) store(tile + i, load(numbers + i));
    }
  }
};

// Rows as the right side of a product, or as its left side transposed: kPerWord of them make a row of words.
template <class Precision>
struct Stack {
  using Words = Strips<typename Precision::Word, kStrip>;
  static constexpr int kPerWord = Precision::kPerWord;

  Words words;

  static Stack allocate(Arena& arena, int rows, int columns) {
    return {Words::allocate(arena, ceil_div(rows, kPerWord), columns)};
  }

  INLINE auto* at(size_t row, size_t column) const { return words.at(row / kPerWord, column); }

  // `rows` begins at a multiple of kPerWord. Zeros fill up the last word.
  INLINE void write(const float* tile, Range rows, int column) const {
    auto* to = at(rows.first, column);
    for (int left = rows.size(); left > 0; left -= kPerWord, tile += kPerWord * kStrip, to += kStrip) {
      UNROLLED for (int i = 0; i < kStrip; i += kLanes) {
        store(to + i,
              Precision::stacked([&](int row) { return row < left ? load(tile + row * kStrip + i) : Floats{}; }));
      }
    }
  }
};

struct Fp32 {
  using Number = float;
  using Word = float;
  using Unscaled = Fp32;  // the format of MLP-T, and of attention where it has none of its own
  static constexpr Format kFormat = kFp32;
  static constexpr int kPerWord = 1, kStripWords = kStrip, kSpareRows = 0;
  static constexpr bool kHasScales = false;

  // `part(i)` gives each of kPerWord vectors.
  template <class Part>
  static INLINE Floats joined(Part part) {
    return part(0);
  }
  template <class Part>
  static INLINE Floats stacked(Part part) {
    return part(0);
  }
};

struct Narrow {
  using Word = int32_t;
  static constexpr int kStripWords = 32;
#if defined(HAS_MATRIX_UNIT) || defined(HAS_INT8_SQUARES)
  static constexpr int kSpareRows = 32;  // these read whole tiles, and drop the rows past the last
#else
  static constexpr int kSpareRows = 0;
#endif
};

#ifdef HAS_BF16

struct Bf16 : Narrow {
  using Number = Half;
  using Unscaled = Bf16;
  static constexpr Format kFormat = kBf16;
  static constexpr int kPerWord = 2;
  static constexpr bool kHasScales = false;

  template <class Part>
  static INLINE Ints joined(Part part) {
    return to_bf16(part(0), part(1));
  }
  template <class Part>
  static INLINE Ints stacked(Part part) {
    const Halves both = Halves(joined(part));
    return Ints(shuffle<Alternate>(both, both));
  }

 private:
  using Halves = uint16_t __attribute__((vector_size(sizeof(Floats))));

  struct Alternate {
    static constexpr int source(int half) { return half / 2 + half % 2 * kLanes; }
  };
};

#else

using Bf16 = Fp32;  // the narrowest format without scales that this set has

#endif

// Integers with a scale for each row, which needs no calibration.
//
// Without dot-product instructions, widening each pair of products to 32 bits costs more than making it. So those sets
// keep their sums in 16 bits for a whole strip of 128 numbers: 64 products to each half of a word. A row's scale keeps
// the Euclidean norm of those 64 numbers within 181 on both sides, so by Cauchy and Schwarz the sum is within
// 181² < 2^15, whatever the data. It may wrap around on the way, as the zero point makes it do, and still ends on the
// exact value. All other sets use the whole range on both sides.
struct Int8 : Narrow {
  using Unscaled = Bf16;
  static constexpr Format kFormat = kInt8;
  static constexpr int kPerWord = 4;
  static constexpr bool kHasScales = true;
#ifdef SHORT_SUMS
  static constexpr int kWordsASum = kStripWords;
  static constexpr float kWeightLimit = 63;  // vpmaddubsw saturates, and 2 × 255 × 63 stays below that
#else
  static constexpr int kWordsASum = 1 << 15;  // 4 × 127² × 2^15 < 2^31
  static constexpr float kWeightLimit = 127;
#endif
  static constexpr float kActivationLimit = 127;
  static constexpr float kNormLimit = 181 - 4;     // rounding 64 numbers adds at most √64 / 2
  static constexpr float kSmallestScale = 1e-18f;  // below it squares underflow, and the norm would bound nothing

  // All the scales come first: each ends in a long chain of dependent steps, and those of several rows can overlap.
  static void quantise(Matrix from, Range rows, int columns, Operand<Int8> to, Side side);

 private:
  static INLINE float scale_of(Matrix from, int row, int columns, float limit) {
    constexpr int kGroup = kPerWord * kWordsASum;
    [[maybe_unused]] Floats peak{}, norm_squared{}, not_finite{};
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
#ifdef SHORT_SUMS
      norm_squared = at_least(norm_squared, summed<kPerWord>(squares + exchanged<1>(squares)));
#endif
      not_finite = multiply_add(squares, Floats{}, not_finite);  // 0 or NaN, which a maximum would lose
    }
    float scale = std::max(largest(peak) / limit, kSmallestScale);
#ifdef SHORT_SUMS
    scale = std::max(scale, std::sqrt(largest(norm_squared)) / kNormLimit);
#endif
    return scale + summed(not_finite)[0];
  }
};

inline void Int8::quantise(Matrix from, Range rows, int columns, Operand<Int8> to, Side side) {
  const bool weights = side == Side::kWeights;
  for (int row = rows.first; row < rows.end; ++row) {
    to.scales[row] = scale_of(from, row, columns, weights ? kWeightLimit : kActivationLimit);
  }
  const Floats rounder = splat(kRounder + (weights ? 0 : kZeroPoint));
  for (int row = rows.first; row < rows.end; ++row) {
    const Floats inverse = splat(1 / to.scales[row]);
    for (int column = 0; column < columns; column += kStrip) {
      const float* values = from.at(row, column);
      auto* bytes = reinterpret_cast<uint8_t*>(to.at(row, column));
      UNROLLED for (int i = 0; i < kStrip; i += kLanes) {
        store_bytes(bytes + i, Ints(multiply_add(load(values + i), inverse, rounder)));
      }
    }
  }
}

template <class Precision>
constexpr bool kIsExact = std::is_same_v<Precision, Fp32>;

// Room for the operand of `values`. In fp32 a matrix is its own.
template <class Precision>
Operand<Precision> operand_for(Matrix values, Arena& arena, int rows, int columns) {
  if constexpr (kIsExact<Precision>) return {values};
  return Operand<Precision>::allocate(arena, rows, columns);
}

// Fills that room.
template <class Precision>
void encode(Matrix from, Range rows, int columns, Operand<Precision> to, Side side = Side::kActivations) {
  if constexpr (Precision::kHasScales) {
    Precision::quantise(from, rows, columns, to, side);
  } else if constexpr (!kIsExact<Precision>) {
    for (int column = 0; column < columns; column += kStrip) to.write(from.at(rows.first, column), rows, column);
  }
}
