// The engine's one layout: a matrix is cut into strips of columns, and each strip is stored row by row.
//
// A strip is as wide as the register tile. So a matrix can stand on either side of a product, transposed or not, with
// strides that the compiler knows; a tile's result is one run of memory; and no two strips share a cache line.
#pragma once

#include <algorithm>

#include "memory.h"
#include "simd.h"

constexpr int kStrip = kTileVectors * kLanes;

template <class T, int kWidth>
struct Strips {
  T* data = nullptr;
  size_t stride = 0;  // from one strip to the next

  template <class Memory>
  static Strips allocate(Memory& arena, int rows, int columns) {
    const size_t stride = size_t(rows | 1) * kWidth;  // odd, or a row's strips would all fall into one cache set
    return {arena.template take<T>(stride * ceil_div(columns, kWidth)), stride};
  }

  INLINE T* at(size_t row, size_t column) const {
    return data + column / kWidth * stride + row * kWidth + column % kWidth;
  }

  Strips from_column(size_t column) const { return {at(0, column), stride}; }  // where a strip begins
};

// Columns that only fill up the last strip hold zeros.
using Matrix = Strips<float, kStrip>;

struct Range {
  int first, end;

  int size() const { return end - first; }
  Range within(Range other) const { return {std::max(first, other.first), std::min(end, other.end)}; }

  // One of `count` parts that are as equal as can be. They are cut at multiples of kStep from `first`.
  template <int kStep = 1>
  Range part(int index, int count) const {
    const int64_t steps = ceil_div(size(), kStep);
    return within({first + int(steps * index / count) * kStep, first + int(steps * (index + 1) / count) * kStep});
  }
};

// Calls `visit` with equal parts of at most kMost: 81 rows are seven tiles of 11 or 12, and none is a slow sliver.
// They are cut at multiples of kStep from the range's first.
template <int kMost, int kStep = 1, class Visit>
INLINE void in_parts(Range range, Visit visit) {
  const int steps = ceil_div(range.size(), kStep), count = ceil_div(steps, kMost / kStep);
  if (count == 0) return;
  const int size = steps / count, larger = steps % count;
  for (int index = 0, first = range.first; index < count; ++index) {
    const int end = std::min(range.end, first + (size + (index < larger)) * kStep);
    visit(Range{first, end});
    first = end;
  }
}

inline void read_row(const float* from, int columns, Matrix to, int row) {
  for (int column = 0; column < round_up(columns, kStrip); column += kLanes) {
    store(to.at(row, column), load_up_to(from + column, columns - column));
  }
}

inline void write_row(Matrix from, int row, int columns, float* to) {
  for (int column = 0; column < columns; column += kLanes) {
    store_up_to(to + column, columns - column, load(from.at(row, column)));
  }
}

// Up to kStrip `rows` become the columns of one strip. `columns` starts at a multiple of kLanes, and is rounded up to
// one. The last row is repeated to fill its vector.
template <class T, int kWidth>
void transpose_to_strip(Strips<T, kWidth> from, Range rows, Range columns, T* strip) {
  for (int first = 0; first < rows.size(); first += kLanes) {
    for (int column = columns.first; column < columns.end; column += kLanes) {
      Floats square[kLanes];
      UNROLLED for (int i = 0; i < kLanes; ++i) {
        square[i] = load(from.at(std::min(rows.first + first + i, rows.end - 1), column));
      }
      transpose(square);
      UNROLLED for (int i = 0; i < kLanes; ++i) store(strip + (column - columns.first + i) * kStrip + first, square[i]);
    }
  }
}
