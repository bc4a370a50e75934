// Arithmetic on plain row-major matrices whose rows are whole vectors. This block's weights fit the L1 cache, so
// nothing is packed, and a product is as shallow as 16.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "../simd.h"

namespace groups {

// Calls `work(first, size)` along `count` items, with a constant `size`: kSize while that fits, then its halves.
template <int kSize, class Work>
INLINE void in_tiles(int count, Work work, int first = 0) {
  for (; first + kSize <= count; first += kSize) work(first, std::integral_constant<int, kSize>{});
  if constexpr (kSize > 1) in_tiles<kSize / 2>(count, work, first);
}

// The left side of a product. It is read a number at a time, so its transpose is only other strides.
struct Left {
  const float* data;
  ptrdiff_t row_stride, depth_stride;
};

inline Left as_it_is(const float* data, int width) { return {data, width, 1}; }
inline Left transposed(const float* data, int width) { return {data, 1, width}; }

enum Result { kSet, kAdd };

template <int kRows, int kVectors>
INLINE void multiply_tile(Left left, const float* right, int depth, int width, Result result, float* out) {
  Floats sums[kRows][kVectors] = {};
  for (const float* column = left.data; depth > 0; --depth, column += left.depth_stride, right += width) {
    Floats row[kVectors];
    UNROLLED for (int v = 0; v < kVectors; ++v) row[v] = load(right + v * kLanes);
    UNROLLED for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(column[r * left.row_stride]);
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = dot_fp32(factor, row[v], sums[r][v]);
    }
  }
  UNROLLED for (int r = 0; r < kRows; ++r) {
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      float* place = out + r * width + v * kLanes;  // added last, as a long sum would round away the small terms
      store(place, result == kAdd ? load(place) + sums[r][v] : sums[r][v]);
    }
  }
}

// out (rows, width) = left (rows, depth) × right (depth, width)
FLAT inline void multiply(int rows, int depth, int width, Left left, const float* right, Result result, float* out) {
  constexpr int kSums = std::min(24, kTileRows * kTileVectors);  // that the vector registers have room for
  in_tiles<(kSums < 24 ? 2 : 4)>(width / kLanes, [&](int vector, auto vectors) {
    in_tiles<std::min(8, kSums / vectors)>(rows, [&](int row, auto count) {
      const Left own{left.data + row * left.row_stride, left.row_stride, left.depth_stride};
      const int column = vector * kLanes;
      multiply_tile<count, vectors>(own, right + column, depth, width, result, out + ptrdiff_t(row) * width + column);
    });
  });
}

// (rows, width) to (width, padded), with zeros for the rows that are not there.
inline void transpose(const float* from, int rows, int width, int padded, float* to) {
  for (int row = 0; row < padded; row += kLanes) {
    for (int column = 0; column < width; column += kLanes) {
      Floats square[kLanes];
      UNROLLED for (int i = 0; i < kLanes; ++i) {
        square[i] = row + i < rows ? load(from + ptrdiff_t(row + i) * width + column) : Floats{};
      }
      ::transpose(square);
      UNROLLED for (int i = 0; i < kLanes; ++i) store(to + ptrdiff_t(column + i) * padded + row, square[i]);
    }
  }
}

INLINE void add(const float* a, const float* b, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) store(out + i, load(a + i) + load(b + i));
}

// Unlike a call of memcpy, it costs nothing to start.
INLINE void copy(const float* from, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    Floats vector = load(from + i);
    pin(vector);
    store(to + i, vector);
  }
}

// out (items, width) = scale × the sum of each item's `heads` rows
INLINE void sum_heads(const float* from, int items, int heads, int width, float scale, float* out) {
  for (int item = 0; item < items; ++item, from += heads * width, out += width) {
    for (int column = 0; column < width; column += kLanes) {
      Floats sum = load(from + column);
      for (int head = 1; head < heads; ++head) sum += load(from + head * width + column);
      store(out + column, sum * scale);
    }
  }
}

// The other way: scale × an item's row is added to each of its heads.
INLINE void add_to_heads(const float* from, int items, int heads, int width, float scale, float* out) {
  for (int item = 0; item < items; ++item, from += width) {
    for (int head = 0; head < heads; ++head, out += width) {
      for (int i = 0; i < width; i += kLanes) store(out + i, multiply_add(load(from + i), splat(scale), load(out + i)));
    }
  }
}

// The mean of a × b along each of kRows rows. One row's sum would wait for itself at every step.
template <int kRows>
INLINE void mean_products(const float* a, const float* b, int width, float (&means)[kRows]) {
  Floats sums[kRows] = {};
  for (int i = 0; i < width; i += kLanes) {
    UNROLLED for (int r = 0; r < kRows; ++r) {
      sums[r] = multiply_add(load(a + r * width + i), load(b + r * width + i), sums[r]);
    }
  }
  UNROLLED for (int r = 0; r < kRows; ++r) means[r] = summed(sums[r])[0] / float(width);
}

// Rows after an RMS norm, and what it multiplied each by.
struct Normed {
  float *values, *factors;

  FLAT void normalize(int rows, int width, float eps) const {
    in_tiles<4>(rows, [&](int first, auto count) {
      float means[count], *row = values + ptrdiff_t(first) * width;
      mean_products(row, row, width, means);
      for (int r = 0; r < count; ++r) factors[first + r] = 1 / std::sqrt(means[r] + eps);
      for (int r = 0; r < count; ++r, row += width) {
        const float factor = factors[first + r];
        for (int i = 0; i < width; i += kLanes) store(row + i, load(row + i) * factor);
      }
    });
  }

  // In place, from the gradient of the norm's result to that of its input.
  FLAT void backward(int rows, int width, float* grad) const {
    in_tiles<4>(rows, [&](int first, auto count) {
      const float* row = values + ptrdiff_t(first) * width;
      float means[count], *own = grad + ptrdiff_t(first) * width;
      mean_products(row, own, width, means);
      for (int r = 0; r < count; ++r, row += width, own += width) {
        const float factor = factors[first + r];
        for (int i = 0; i < width; i += kLanes) {
          store(own + i, multiply_add(load(row + i), splat(-means[r]), load(own + i)) * factor);
        }
      }
    });
  }
};

}  // namespace groups
