// Which row of PyTorch's weight makes each column of a product's result.
#pragma once

#include "../api.h"
#include "../matrix.h"

class Order {
 public:
  static Order plain(int outputs) { return {outputs, 1, 0}; }

  // A strip of gates, then the same units' ups, and so on. One task then has both.
  static Order of_gates(int units) { return {units, 2, 0}; }

  // Queries, keys and values each start a strip. RoPE turns channel j of a head with channel j + head_dim / 2. Here the
  // two are neighbours, and so lie in one vector whatever the head's size. Attention cannot see an order that queries
  // and keys share.
  static Order of_heads(const Shape& shape) { return {shape.width, 3, shape.width / shape.heads}; }

  int columns() const { return parts_ * round_up(size_, kStrip); }

  // Null for a column that only fills up a strip.
  template <class T>
  T* row_of(T* weight, size_t stride, int column) const {
    const int padded = round_up(size_, kStrip), strip = column / kStrip;
    const int part = parts_ == 2 ? strip % 2 : column / padded;
    int row = parts_ == 2 ? strip / 2 * kStrip + column % kStrip : column % padded;
    if (row >= size_) return nullptr;
    if (head_dim_ && part < 2) row += row % head_dim_ / 2 + row % 2 * head_dim_ / 2 - row % head_dim_;
    return weight + size_t(part * size_ + row) * stride;
  }

 private:
  Order(int size, int parts, int head_dim) : size_(size), parts_(parts), head_dim_(head_dim) {}

  int size_, parts_, head_dim_;
};
