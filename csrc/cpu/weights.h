// A weight as a product reads it: a strip for each kStrip outputs, with a row for each word of its inputs.
#pragma once

#include "weight_tile.h"

// Whatever the caller keeps between calls, by a pointer alone.
struct Packed {
  explicit Packed(Format format = kFp32) : format(format) {}
  virtual ~Packed() = default;

  const Format format;
};

// Where a packing thread keeps the rows of one strip before they are transposed.
template <class Precision>
struct PackingScratch {
  Matrix values;
  Operand<Precision> operand;

  void allocate(Arena& arena, int inputs) {
    const int padded = round_up(inputs, kLanes * Precision::kPerWord);
    values = Matrix::allocate(arena, kStrip, padded);
    operand = operand_for<Precision>(values, arena, kStrip, padded);
  }
};

template <class Precision>
struct Weight {
  using Word = typename Precision::Word;

  Word* data = nullptr;
  size_t stride = 0;  // from one strip to the next
  int inputs = 0, depth = 0, strips = 0;

  void allocate(Arena& arena, int input_count, int strip_count) {
    inputs = input_count, depth = ceil_div(inputs, Precision::kPerWord), strips = strip_count;
    stride =
        size_t(kScaleRows<Precision> + kStartRows<Precision> * ceil_div(depth, kWordsASum) + round_up(depth, kLanes)) *
        kStrip;
    data = arena.take<Word>(stride * strips);
  }

  Word* strip(int index) const { return data + index * stride; }

  // Not in int8. Row i has the weights of input i.
  Stack<Precision> by_input() const { return {{data, stride}}; }

  // `source(i)` is the row of PyTorch's weight that makes the strip's column i, or null if that is padding.
  template <class Source>
  void pack_strip(int index, Source source, const PackingScratch<Precision>& scratch) const {
    const int padded = round_up(round_up(depth, kLanes) * Precision::kPerWord, kStrip);
    for (int i = 0; i < kStrip; ++i) {
      const float* row = source(i);
      if (row) read_row(row, inputs, scratch.values, i);
      for (int column = row ? round_up(inputs, kStrip) : 0; column < padded; column += kLanes) {
        store(scratch.values.at(i, column), Floats{});
      }
    }
    encode(scratch.values, {0, kStrip}, padded, scratch.operand, Side::kWeights);
    Word* to = strip(index);
    if constexpr (Precision::kHasScales) std::memcpy(to, scratch.operand.scales, kStrip * sizeof(float)), to += kStrip;
    for (int first = 0; first < depth; first += kWordsASum) {
      const Range words{first, std::min(first + kWordsASum, depth)};
      to += kStartRows<Precision> * kStrip;
      transpose_to_strip(scratch.operand.words, {0, kStrip}, words, to);
      if constexpr (Precision::kHasScales) arrange(to, words.size());
      to += words.size() * kStrip;
    }
  }

 private:
  static constexpr int kWordsASum = Int8::kWordsASum;

  // What the int8 tile of this instruction set needs besides.
  static void arrange([[maybe_unused]] Word* words, [[maybe_unused]] int depth) {
    if constexpr (kZeroPoint != 0) {  // the sums that the zero point alone gives with the negated weights
      using Bytes = int8_t __attribute__((vector_size(sizeof(Ints))));
      const auto zero_points = splat(Word(kZeroPoint * 0x01010101u));
      for (int i = 0; i < kStrip; i += kLanes) {
        Ints sum{};
        for (int k = 0; k < depth; ++k) sum = dot(zero_points, Ints(-load<Bytes>(words + k * kStrip + i)), sum);
        store(words - kStrip + i, sum);
      }
    }
#ifdef HAS_INT8_SQUARES
    for (Word* rows = words; rows < words + depth * kStrip; rows += 2 * kStrip) {
      Word pairs[2 * kStrip];
      for (int i = 0; i < 2 * kStrip; ++i) pairs[i] = rows[i % 2 * kStrip + i / 2];
      std::copy_n(pairs, 2 * kStrip, rows);
    }
#endif
  }
};
