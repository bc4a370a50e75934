// Memory for a matrix as the products of training read it. In fp32 that is the matrix itself, and nothing is copied.
#pragma once

#include "../precision.h"
#include "../thinker/rows.h"

template <class Precision>
class Rounded {
 public:
  // To be the left side of a product with a weight, and to be a factor of a weight's gradient.
  enum Forms { kOperand = 1, kStack = 2, kBoth = 3 };

  Operand<Precision> operand;
  Stack<Precision> stack;

  // For a matrix that exists in fp32, and is given to `of`.
  static Rounded for_copy(Arena& arena, Forms forms, int rows, int columns) {
    return kIsExact<Precision> ? Rounded{} : for_tiles(arena, forms, rows, columns);
  }

  // For one that exists only here, and is given to `write`.
  static Rounded for_tiles(Arena& arena, Forms forms, int rows, int columns) {
    if constexpr (kIsExact<Precision>) return itself(Matrix::allocate(arena, rows, columns));
    Rounded room;
    if (forms & kOperand) room.operand = Operand<Precision>::allocate(arena, rows, columns);
    if (forms & kStack) room.stack = Stack<Precision>::allocate(arena, rows, columns);
    return room;
  }

  // `rows` begins at a multiple of kPerWord.
  INLINE void write(const float* tile, Range rows, int column) const {
    if (operand.words.data) operand.write(tile, rows, column);
    if (!kIsExact<Precision> && stack.words.data) stack.write(tile, rows, column);
  }

  // What `fill` has made of `values`.
  Rounded of(Matrix values) const {
    if constexpr (kIsExact<Precision>) return itself(values);
    return *this;
  }

  void fill(Matrix values, Range rows, int columns) const {
    for (int column = 0; !kIsExact<Precision> && column < columns; column += kStrip) {
      write(values.at(rows.first, column), rows, column);
    }
  }

  // The same for all rows, as a phase.
  Rounded filled(Team& team, Matrix values, int rows, int columns) const {
    if (!kIsExact<Precision>)
      for_few_rows(team, kEncode, {0, rows}, columns, [&](Range few) { fill(values, few, columns); });
    return of(values);
  }

 private:
  static Rounded itself(Matrix values) { return {{values}, {values}}; }
};
