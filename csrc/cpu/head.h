// One head's columns of some rows, wherever in a strip they begin, and the three forms in which attention reads them.
#pragma once

#include "precision.h"

template <class Number>
class HeadOf {
 public:
  HeadOf(Matrix matrix, Range rows, Range columns) : HeadOf(matrix.data, kStrip, matrix.stride, rows, columns) {}

  // Of a tensor that is stored row by row.
  HeadOf(const Number* data, size_t pitch, Range rows, Range columns)
      : HeadOf(const_cast<Number*>(data), pitch, kStrip, rows, columns) {}

  int rows() const { return rows_; }
  int size() const { return columns_.size(); }
  HeadOf of_rows(Range some) const { return {data_, pitch_, stride_, some, columns_}; }

  // One vector of each row. Lanes past the head read as zeros, and are not written.
  class Lanes {
   public:
    INLINE Lanes(const HeadOf& head, int first) : pitch_(head.pitch_), count_(std::min(kLanes, head.size() - first)) {
      const int column = head.columns_.first + (count_ > 0 ? first : 0);
      in_strip_ = std::min(count_, kStrip - column % kStrip);
      here_ = head.data_ + column / kStrip * head.stride_ + column % kStrip;
      onward_ = head.stride_ - column % kStrip;
    }

    INLINE Floats read(size_t row) const {
      const Number* from = here_ + row * pitch_;
      if (__builtin_expect(in_strip_ == kLanes, true)) return load(from);
      Floats x = load_up_to(from, in_strip_);
      for (int lane = in_strip_; lane < count_; ++lane)
        x = kLaneNumbers == lane ? splat(load_first(from + onward_ + lane - in_strip_, 1)[0]) : x;
      return x;
    }

    INLINE void write(size_t row, Floats x) const {
      Number* to = here_ + row * pitch_;
      if (__builtin_expect(in_strip_ == kLanes, true)) return store(to, x);
      store_up_to(to, in_strip_, x);
      for (int lane = in_strip_; lane < count_; ++lane) store_first(to + onward_ + lane - in_strip_, 1, splat(x[lane]));
    }

   private:
    Number* here_;
    size_t pitch_, onward_;  // the latter to the start of the next strip
    int count_, in_strip_;
  };

  template <class Precision>
  FLAT void to_operand(Operand<Precision> to) const {
    for (int column = 0; column < size(); column += Precision::kPerWord * kLanes) {
      const Lanes parts[] = {{*this, column}, {*this, column + kLanes}};
      auto* words = to.at(0, column);
      for (int row = 0; row < rows_; ++row, words += Precision::kStripWords) {
        store(words, Precision::joined([&](int part) { return parts[part].read(row); }));
      }
    }
  }

  // Zeros fill up the last half of a strip.
  template <class Precision>
  FLAT void to_stack(Stack<Precision> to) const {
    for (int column = 0; column < round_up(size(), kStrip / 2); column += kLanes) {
      const Lanes lanes(*this, column);
      auto* words = to.at(0, column);
      for (int row = 0; row < rows_; row += Precision::kPerWord, words += kStrip) {
        store(words, Precision::stacked([&](int i) { return row + i < rows_ ? lanes.read(row + i) : Floats{}; }));
      }
    }
  }

  // A lane for each of at most kStrip rows, and zeros in the others up to a half of the strip.
  template <class Precision>
  FLAT void to_strip(typename Precision::Word* strip) const {
    for (int column = 0; column < size(); column += Precision::kPerWord * kLanes) {
      const Lanes parts[] = {{*this, column}, {*this, column + kLanes}};
      for (int first = 0; first < round_up(rows_, kStrip / 2); first += kLanes) {
        Floats square[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          const auto read = [&](int part) { return parts[part].read(first + i); };
          square[i] = first + i < rows_ ? Floats(Precision::joined(read)) : Floats{};
        }
        transpose(square);
        auto* to = strip + column / Precision::kPerWord * kStrip + first;
        UNROLLED for (int i = 0; i < kLanes; ++i) store(to + i * kStrip, square[i]);
      }
    }
  }

  // The way back from such a strip in fp32, with each row times its factor. It reads whole squares.
  FLAT void from_strip(const float* strip, const float* factors) const {
    for (int column = 0; column < size(); column += kLanes) {
      const Lanes lanes(*this, column);
      for (int first = 0; first < rows_; first += kLanes) {
        Floats square[kLanes];
        const Floats factor = load(factors + first);
        UNROLLED for (int i = 0; i < kLanes; ++i) square[i] = load(strip + (column + i) * kStrip + first) * factor;
        transpose(square);
        for (int i = 0; i < std::min(kLanes, rows_ - first); ++i) lanes.write(first + i, square[i]);
      }
    }
  }

  void from_matrix(Matrix from) const {
    for (int column = 0; column < size(); column += kLanes) {
      const Lanes lanes(*this, column);
      for (int row = 0; row < rows_; ++row) lanes.write(row, load(from.at(row, column)));
    }
  }

 private:
  HeadOf(Number* data, size_t pitch, size_t stride, Range rows, Range columns)
      : data_(data + rows.first * pitch), pitch_(pitch), stride_(stride), rows_(rows.size()), columns_(columns) {}

  Number* data_;
  size_t pitch_, stride_;  // from row to row, and from strip to strip
  int rows_;
  Range columns_;
};

using Head = HeadOf<float>;
