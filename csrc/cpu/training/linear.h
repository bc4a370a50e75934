// A weight that is packed both ways: for the forward pass, and transposed for the gradient of its input.
#pragma once

#include <vector>

#include "../product.h"
#include "../thinker/network.h"

// A deep product runs in slices of depth, so that the rows which a task reads stay in the L2 cache.
class SlicedWeight {
 public:
  void allocate(Arena& arena, int depth, int columns, int slice_depth = kSliceUnits) {
    slices.resize(ceil_div(depth, slice_depth));
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i].allocate(arena, std::min<int>(slice_depth, depth - i * slice_depth), ceil_div(columns, kStrip));
    }
  }

  // to = addend + left × this
  void add_product(Team& team, Stage stage, Matrix left, Range rows, Matrix addend, Matrix to) const {
    for (const Weight<Fp32>& slice : slices) {
      if (&slice != &slices.front()) left = left.from_column(kSliceUnits), addend = to;
      product<1>(team, stage, Operand<Fp32>{left}, rows, slice, adding(addend, to));
    }
  }

  // For a weight in one slice.
  template <int kStrips, class Epilogue>
  void multiply(Team& team, Stage stage, Matrix left, Range rows, Epilogue epilogue) const {
    product<kStrips>(team, stage, Operand<Fp32>{left}, rows, slices.front(), epilogue);
  }

  std::vector<Weight<Fp32>> slices;
};

struct Linear {
  // One that widens has an epilogue of its own on the way forward, and one that narrows on the way back. Such a
  // product is not sliced, and the stream's width is its depth.
  enum Kind { kWidens, kNarrows };

  Order order = Order::plain(0);
  int inputs = 0;
  SlicedWeight forward, backward;

  void allocate(Arena& arena, Kind kind, int input_count, Order outputs) {
    order = outputs, inputs = input_count;
    forward.allocate(arena, inputs, order.columns(), kind == kWidens ? inputs : kSliceUnits);
    backward.allocate(arena, order.columns(), inputs, kind == kWidens ? kSliceUnits : order.columns());
  }

  // A task takes kStrip rows of `weight`, and writes their part of both packings while they are in the cache.
  void pack(Team& team, const float* weight, const PackingScratch<Fp32>& scratch) const {
    team.for_each(kPack, order.columns() / kStrip, [&](int strip) {
      const float* rows[kStrip];
      for (int i = 0; i < kStrip; ++i) rows[i] = order.row_of(weight, inputs, strip * kStrip + i);
      int first = 0;
      for (const Weight<Fp32>& slice : forward.slices) {
        slice.pack_strip(strip, [&](int i) { return rows[i] ? rows[i] + first : nullptr; }, scratch);
        first += slice.inputs;
      }
      const int depth = backward.slices.front().depth;
      const Weight<Fp32>& slice = backward.slices[strip * kStrip / depth];
      for (int i = 0; i < kStrip; ++i) {
        for (int column = 0; column < round_up(inputs, kStrip); column += kLanes) {
          const Floats values = rows[i] ? load_up_to(rows[i] + column, inputs - column) : Floats{};
          store(Matrix{slice.data, slice.stride}.at(strip * kStrip % depth + i, column), values);
        }
      }
    });
  }
};

// In fp32. MLP-T is here the same MLP as the other, on a transposed stream.
class TrainableNetwork : public Packed {
 public:
  static constexpr int kLinears = 4;  // into and out of the token mixer, then into and out of the MLP

  const Shape shape;
  std::vector<std::array<Linear, kLinears>> blocks;

  explicit TrainableNetwork(const Shape& given) : shape(given), blocks(given.layers) {
    arena_.allocate([&] {
      for (auto& [into, out, gate_up, down] : blocks) {
        const int mixed = shape.heads ? shape.width : shape.mixer_tokens;
        into.allocate(arena_, Linear::kWidens, mixed,
                      shape.heads ? Order::of_heads(shape) : Order::of_gates(shape.mixer_inner));
        out.allocate(arena_, Linear::kNarrows, shape.heads ? shape.width : shape.mixer_inner, Order::plain(mixed));
        gate_up.allocate(arena_, Linear::kWidens, shape.width, Order::of_gates(shape.inner));
        down.allocate(arena_, Linear::kNarrows, shape.inner, Order::plain(shape.width));
      }
    });
  }

  Status pack(const Host& host, const float* const* weights) {
    Arena arena;
    std::vector<PackingScratch<Fp32>> scratch(host.threads);
    arena.allocate([&] {
      for (auto& each : scratch) each.allocate(arena, std::max({shape.width, shape.mixer_tokens, kSliceUnits}));
    });
    return run_together(host, [&](Team& team) {
      for (int i = 0; i < shape.layers * kLinears; ++i) {
        blocks[i / kLinears][i % kLinears].pack(team, weights[i], scratch[team.thread]);
      }
    });
  }

 private:
  Arena arena_{Arena::kLasting};
};
