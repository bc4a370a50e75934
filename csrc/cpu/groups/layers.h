// The block's layers with weights. An item is a cell or a group, and has a row of features for each head.
//
// Each layer works on a few items at a time, whose intermediate values stay in the L1 cache. The backward pass computes
// those again.
#pragma once

#include "../api.h"
#include "../memory.h"
#include "rows.h"

namespace groups {

// A weight as PyTorch stores it, (outputs, inputs), and where its gradient lies among a puzzle's.
struct Linear {
  int outputs = 0, inputs = 0;
  const float* weight = nullptr;
  float* turned = nullptr;  // (inputs, outputs)
  size_t place = 0;

  void forward(const float* x, int rows, Result result, float* out) const {
    multiply(rows, inputs, outputs, as_it_is(x, inputs), turned, result, out);
  }

  void backward(const float* x, const float* grad, int rows, Result result, float* x_grad, float* grads) const {
    multiply(outputs, rows, inputs, transposed(grad, outputs), x, kAdd, grads + place);
    multiply(rows, outputs, inputs, as_it_is(grad, outputs), weight, result, x_grad);
  }
};

constexpr int kTaps = 9;

// One thread's room for a few items.
struct Scratch {
  int items;
  float *means, *shared, *gate_up, *hidden, *hidden_grad, *taps;

  Scratch(const GroupShape& shape, Arena& arena) : items(std::max(1, 48 / shape.heads)) {
    const size_t rows = items * shape.heads;
    means = arena.take<float>(items * shape.features), shared = arena.take<float>(items * 2 * shape.inner);
    gate_up = arena.take<float>(rows * 2 * shape.inner), hidden = arena.take<float>(rows * shape.inner);
    hidden_grad = arena.take<float>(rows * shape.inner), taps = arena.take<float>(rows * kTaps * shape.features);
  }

  template <class Work>
  INLINE void for_few(int count, Work work) const {
    for (int first = 0; first < count; first += items) work(first, std::min(items, count - first));
  }
};

// down(relu(gate) × up), where gate and up come from a head's own features and from their mean over the heads.
struct Mlp {
  int heads;
  Linear own, mean, down;

  void forward(const float* x, int items, Result result, float* out, const Scratch& room) const {
    room.for_few(items, [&](int first, int few) {
      const size_t start = size_t(first) * heads * own.inputs;
      activate(x + start, few, room);
      down.forward(room.hidden, few * heads, result, out + start);
    });
  }

  // With kAdd, `grad` also passes by the layer, as over a residual connection. It becomes that of x.
  void backward(const float* x, int items, Result result, float* grad, float* grads, const Scratch& room) const {
    const int inner = down.inputs;
    room.for_few(items, [&](int first, int few) {
      const size_t start = size_t(first) * heads * own.inputs;
      const int rows = few * heads;
      activate(x + start, few, room);
      down.backward(room.hidden, grad + start, rows, kSet, room.hidden_grad, grads);
      for_each_unit(few, room, [&](size_t unit, float* raw, Floats gate, Floats up) {
        const Floats given = load(room.hidden_grad + unit);
        store(raw, gate > 0 ? given * up : Floats{});
        store(raw + inner, given * at_least(gate, Floats{}));
      });
      own.backward(x + start, room.gate_up, rows, result, grad + start, grads);
      sum_heads(room.gate_up, few, heads, 2 * inner, 1, room.shared);
      mean.backward(room.means, room.shared, few, kSet, room.means, grads);
      add_to_heads(room.means, few, heads, own.inputs, 1.0f / heads, grad + start);
    });
  }

 private:
  void activate(const float* x, int items, const Scratch& room) const {
    sum_heads(x, items, heads, own.inputs, 1.0f / heads, room.means);
    mean.forward(room.means, items, kSet, room.shared);
    own.forward(x, items * heads, kSet, room.gate_up);
    float* hidden = room.hidden;
    for_each_unit(items, room, [=](size_t unit, float*, Floats gate, Floats up) {
      store(hidden + unit, at_least(gate, Floats{}) * up);
    });
  }

  template <class Work>
  INLINE void for_each_unit(int items, const Scratch& room, Work work) const {
    const int inner = down.inputs, count = heads;
    const float* shared = room.shared;
    float* gate_up = room.gate_up;
    for (int item = 0; item < items; ++item, shared += 2 * inner) {
      for (int i = 0; i < inner; i += kLanes) {
        const Floats gate = load(shared + i), up = load(shared + inner + i);
        for (size_t row = item * count; row < size_t(item + 1) * count; ++row) {
          float* raw = gate_up + 2 * row * inner + i;
          work(row * inner + i, raw, gate + load(raw), up + load(raw + inner));
        }
      }
    }
  }
};

// A 3 × 3 convolution over the board, as one product with each cell's taps laid side by side.
struct Neighbours {
  GroupShape shape;
  Linear linear;

  void add_forward(const float* x, float* out, const Scratch& room) const {
    room.for_few(shape.tokens, [&](int first, int few) {
      unfold(x, first, few, room.taps);
      linear.forward(room.taps, few * shape.heads, kAdd, out + size_t(first) * shape.heads * shape.features);
    });
  }

  void add_backward(const float* x, const float* grad, float* x_grad, float* grads, const Scratch& room) const {
    const int features = shape.features;
    room.for_few(shape.tokens, [&](int first, int few) {
      unfold(x, first, few, room.taps);
      const float* own = grad + size_t(first) * shape.heads * features;
      linear.backward(room.taps, own, few * shape.heads, kSet, room.taps, grads);
      for_each_tap(first, few, room.taps, [=](float* tap, ptrdiff_t source) {
        if (source >= 0) add(x_grad + source, tap, features, x_grad + source);
      });
    });
  }

 private:
  void unfold(const float* x, int first, int cells, float* taps) const {
    const int features = shape.features;
    for_each_tap(first, cells, taps, [=](float* tap, ptrdiff_t source) {
      for (int i = 0; i < features; i += kLanes) store(tap + i, source < 0 ? Floats{} : load(x + source + i));
    });
  }

  // `work(tap, source)`, where a source off the board is negative.
  template <class Work>
  INLINE void for_each_tap(int first, int cells, float* taps, Work work) const {
    const int columns = shape.columns, rows = shape.tokens / columns, heads = shape.heads, features = shape.features;
    for (int cell = first; cell < first + cells; ++cell, taps += heads * kTaps * features) {
      const int own_row = cell / columns, own_column = cell % columns;
      UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
        const int row = own_row + tap / 3 - 1, column = own_column + tap % 3 - 1;
        const bool is_inside = row >= 0 && row < rows && column >= 0 && column < columns;
        const ptrdiff_t start = ptrdiff_t(row * columns + column) * heads * features;
        for (int head = 0; head < heads; ++head) {
          work(taps + (head * kTaps + tap) * features, is_inside ? start + head * features : -1);
        }
      }
    }
  }
};

}  // namespace groups
