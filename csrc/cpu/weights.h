// A weight as a product reads it: a strip for each kStrip outputs, with a row for each word of its inputs.
#pragma once

#include "tile.h"

// Whatever the caller keeps between calls, by a pointer alone.
struct Packed {
  virtual ~Packed() = default;
};

// Where a packing thread keeps the rows of one strip before they are transposed.
template <class Precision>
struct PackingScratch {
  Matrix values;
  Operand<Precision> operand;

  void allocate(Arena& arena, int inputs) {
    values = Matrix::allocate(arena, kStrip, inputs);
    operand = Precision::operand_for(values, arena, kStrip, inputs);
  }
};

template <class Precision>
struct Weight {
  using Word = typename Precision::Word;
  static constexpr int kGroupWords = Precision::kStripWords, kExtra = kExtraRows<Precision>;

  Word* data;
  size_t stride;  // from one strip to the next
  int inputs, depth, strips;

  void allocate(Arena& arena, int input_count, int strip_count) {
    inputs = input_count, depth = ceil_div(inputs, Precision::kPerWord), strips = strip_count;
    stride = size_t(round_up(depth, kLanes) + kExtra * (1 + ceil_div(depth, kGroupWords))) * kStrip;
    data = arena.take<Word>(stride * strips);
  }

  Word* strip(int index) const { return data + index * stride; }

  // `source(i)` is the row of PyTorch's weight that makes the strip's column i, or null if that is padding.
  template <class Source>
  void pack_strip(int index, Source source, const PackingScratch<Precision>& scratch) const {
    const int padded = round_up(depth, kLanes) * Precision::kPerWord;
    for (int i = 0; i < kStrip; ++i) {
      const float* row = source(i);
      if (row) read_row(row, inputs, scratch.values, i);
      for (int column = row ? round_up(inputs, kStrip) : 0; column < padded; column += kLanes) {
        store(scratch.values.at(i, column), Floats{});
      }
    }
    Precision::encode(scratch.values, {0, kStrip}, padded, scratch.operand, Side::kWeights);
    Word* to = strip(index);
    if constexpr (kExtra) std::memcpy(to, scratch.operand.scales, kStrip * sizeof(float)), to += kStrip;
    for (int first = 0; first < depth; first += kGroupWords, to += (kExtra + kGroupWords) * kStrip) {
      const Range group{first, std::min(first + kGroupWords, depth)};
      transpose_to_strip(scratch.operand.words, {0, kStrip}, group, to + kExtra * kStrip);
      if constexpr (kExtra != 0 && kZeroPoint != 0) cancel_zero_point(to, group.size());
    }
  }

 private:
  // A group's first row gets the sums that the zero point alone gives with the negated weights.
  static void cancel_zero_point(Word* group, int depth) {
    using Bytes = int8_t __attribute__((vector_size(sizeof(Ints))));
    const auto zero_points = splat(Word(kZeroPoint * 0x01010101u));
    for (int i = 0; i < kStrip; i += kLanes) {
      Ints sum{};
      for (int k = 1; k <= depth; ++k) sum = dot(zero_points, Ints(-load<Bytes>(group + k * kStrip + i)), sum);
      store(group + i, sum);
    }
  }
};
