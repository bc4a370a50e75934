// The weights of a stack of blocks, packed once in the order in which a think reads them.
#pragma once

#include <vector>

#include "../team.h"
#include "../weights.h"
#include "order.h"

// The MLP runs in slices of this many units, so that their activations are still in the L2 cache on the way down.
// In int8 each slice has scales of its own, so this number is part of the result.
constexpr int kSliceUnits = 512;

struct PackedNetwork : Packed {
  Shape shape;
  Format format;
};

template <class Precision>
struct BlockWeights {
  struct Slice {
    Weight<Precision> gate_up, down;
  };

  Weight<Precision> qkv, out;
  Matrix mixer_gate_up, mixer_down;  // MLP-T's stand on the left of their products, and stay in fp32
  std::vector<Slice> mlp;
};

template <class Precision>
class Network : public PackedNetwork {
 public:
  std::vector<BlockWeights<Precision>> blocks;

  Network(const Shape& given_shape, Format given_format) {
    shape = given_shape, format = given_format;
    blocks.resize(shape.layers);
    arena_.allocate([&] {
      for (auto& block : blocks) lay_out(block);
    });
  }

  Status pack(const Host& host, const float* const* weights) {
    Arena arena;
    std::vector<PackingScratch<Precision>> scratch(host.threads);
    arena.allocate([&] {
      const int inputs = round_up(std::max(shape.width, kSliceUnits), kLanes * Precision::kPerWord);
      for (auto& each : scratch) each.allocate(arena, inputs);
    });
    return run_together(host, [&](Team& team) {
      for (int layer = 0; layer < shape.layers; ++layer) {
        const float* const* own = weights + 4 * layer;
        if (shape.heads) {
          pack_attention(team, blocks[layer], own[0], own[1], scratch[team.thread]);
        } else {
          pack_token_mlp(team, blocks[layer], own[0], own[1]);
        }
        pack_mlp(team, blocks[layer], own[2], own[3], scratch[team.thread]);
      }
    });
  }

 private:
  using Block = BlockWeights<Precision>;
  using Scratch = PackingScratch<Precision>;

  void lay_out(Block& block) {
    const int strips = ceil_div(shape.width, kStrip);
    if (shape.heads) {
      block.qkv.allocate(arena_, shape.width, 3 * strips);
      block.out.allocate(arena_, shape.width, strips);
    } else {
      block.mixer_gate_up = Matrix::allocate(arena_, 2 * shape.mixer_inner, shape.mixer_tokens);
      block.mixer_down = Matrix::allocate(arena_, shape.mixer_tokens, shape.mixer_inner);
    }
    block.mlp.resize(ceil_div(shape.inner, kSliceUnits));
    for (int first = 0; first < shape.inner; first += kSliceUnits) {
      const int units = std::min(kSliceUnits, shape.inner - first);
      block.mlp[first / kSliceUnits].gate_up.allocate(arena_, shape.width, 2 * ceil_div(units, kStrip));
      block.mlp[first / kSliceUnits].down.allocate(arena_, units, strips);
    }
  }

  // The weight's columns are those of `order` from `first` on. Rows of `source` are `stride` apart.
  static void pack_weight(Team& team, const Weight<Precision>& weight, const float* source, size_t stride, Order order,
                          int first, const Scratch& scratch) {
    team.for_each(kPack, weight.strips, [&](int strip) {
      weight.pack_strip(
          strip, [&](int i) { return order.row_of(source, stride, first + strip * kStrip + i); }, scratch);
    });
  }

  void pack_attention(Team& team, const Block& block, const float* qkv, const float* out, const Scratch& scratch) {
    pack_weight(team, block.qkv, qkv, shape.width, Order::of_heads(shape), 0, scratch);
    pack_weight(team, block.out, out, shape.width, Order::plain(shape.width), 0, scratch);
  }

  void pack_token_mlp(Team& team, const Block& block, const float* gate_up, const float* down) {
    const int tokens = shape.mixer_tokens, inner = shape.mixer_inner;
    team.for_each(kPack, 2, [&](int is_down) {
      const int rows = is_down ? tokens : 2 * inner, columns = is_down ? inner : tokens;
      const Matrix to = is_down ? block.mixer_down : block.mixer_gate_up;
      for (int row = 0; row < rows; ++row)
        read_row((is_down ? down : gate_up) + size_t(row) * columns, columns, to, row);
    });
  }

  void pack_mlp(Team& team, const Block& block, const float* gate_up, const float* down, const Scratch& scratch) {
    for (int first = 0; first < shape.inner; first += kSliceUnits) {
      const auto& slice = block.mlp[first / kSliceUnits];
      pack_weight(team, slice.gate_up, gate_up, shape.width, Order::of_gates(shape.inner), 2 * first, scratch);
      pack_weight(team, slice.down, down + first, shape.inner, Order::plain(shape.width), 0, scratch);
    }
  }

  Arena arena_{Arena::kLasting};
};

template <class Precision>
const Network<Precision>& network_of(const Packed* packed) {
  return *static_cast<const Network<Precision>*>(packed);
}
