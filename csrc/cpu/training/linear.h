// A weight that is packed both ways: for the forward pass, and transposed for the gradient of its input.
#pragma once

#include <vector>

#include "../product.h"
#include "../thinker/network.h"

// A deep product runs in slices of depth, so that the rows which a task reads stay in the L2 cache.
template <class Precision>
class SlicedWeight {
 public:
  static constexpr int kDepth = kSliceUnits * Precision::kPerWord;

  void allocate(Arena& arena, int depth, int columns, int slice_depth) {
    slices.resize(ceil_div(depth, slice_depth));
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i].allocate(arena, std::min<int>(slice_depth, depth - i * slice_depth), ceil_div(columns, kStrip));
    }
  }

  // to = addend + left × this
  void add_product(Team& team, Stage stage, Operand<Precision> left, Range rows, Matrix addend, Matrix to) const {
    for (const Weight<Precision>& slice : slices) {
      if (&slice != &slices.front()) left = left.from_column(kDepth), addend = to;
      product<1>(team, stage, left, rows, slice, adding(addend, to));
    }
  }

  // For a weight in one slice.
  template <int kStrips, int kRowStep = 1, class Epilogue>
  void multiply(Team& team, Stage stage, Operand<Precision> left, Range rows, Epilogue epilogue) const {
    product<kStrips, kRowStep>(team, stage, left, rows, slices.front(), epilogue);
  }

  std::vector<Weight<Precision>> slices;
};

// One that widens has an epilogue of its own on the way forward, and one that narrows on the way back. Such a product
// is not sliced, and the stream's width is its depth.
enum LinearKind { kWidens, kNarrows };

template <class Precision>
struct Linear {
  Order order = Order::plain(0);
  int inputs = 0;
  SlicedWeight<Precision> forward, backward;

  void allocate(Arena& arena, LinearKind kind, int input_count, Order outputs) {
    order = outputs, inputs = input_count;
    forward.allocate(arena, inputs, order.columns(), kind == kWidens ? inputs : forward.kDepth);
    backward.allocate(arena, order.columns(), inputs, kind == kWidens ? backward.kDepth : order.columns());
  }

  // A task takes kStrip rows of `weight`, and writes their part of both packings while they are in the cache.
  void pack(Team& team, const float* weight, const PackingScratch<Precision>& scratch) const {
    team.for_each(kPack, order.columns() / kStrip, [&](int strip) {
      const int depth = backward.slices.front().inputs, row = strip * kStrip % depth;
      const Stack<Precision> transposed = backward.slices[strip * kStrip / depth].by_input();
      int first = 0;
      for (const Weight<Precision>& slice : forward.slices) {
        slice.pack_strip(
            strip, [&](int i) { return order.row_of(weight + first, inputs, strip * kStrip + i); }, scratch);
        for (int column = 0; column < slice.inputs; column += kStrip) {
          transposed.write(scratch.values.at(0, column), {row, row + kStrip}, first + column);
        }
        first += slice.inputs;
      }
    });
  }
};

// MLP-T is here the same MLP as the other, on a transposed stream.
template <class Precision>
class TrainableNetwork : public Packed {
 public:
  const Shape shape;
  std::vector<std::array<Linear<Precision>, kProjections>> blocks;

  explicit TrainableNetwork(const Shape& given) : Packed(Precision::kFormat), shape(given), blocks(given.layers) {
    arena_.allocate([&] {
      for (auto& [into, out, gate_up, down] : blocks) {
        const int mixed = shape.heads ? shape.width : shape.mixer_tokens;
        into.allocate(arena_, kWidens, mixed,
                      shape.heads ? Order::of_heads(shape) : Order::of_gates(shape.mixer_inner));
        out.allocate(arena_, kNarrows, shape.heads ? shape.width : shape.mixer_inner, Order::plain(mixed));
        gate_up.allocate(arena_, kWidens, shape.width, Order::of_gates(shape.inner));
        down.allocate(arena_, kNarrows, shape.inner, Order::plain(shape.width));
      }
    });
  }

  Status pack(const Host& host, const float* const* weights) {
    Arena arena;
    std::vector<PackingScratch<Precision>> scratch(host.threads);
    arena.allocate([&] {
      const int inputs = std::max({shape.width, shape.mixer_tokens, SlicedWeight<Precision>::kDepth});
      for (auto& each : scratch) each.allocate(arena, inputs);
    });
    return run_together(host, [&](Team& team) {
      for (int i = 0; i < shape.layers * kProjections; ++i) {
        blocks[i / kProjections][i % kProjections].pack(team, weights[i], scratch[team.thread]);
      }
    });
  }

 private:
  Arena arena_{Arena::kLasting};
};
