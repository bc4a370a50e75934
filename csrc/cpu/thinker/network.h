// The weights of a stack of blocks, packed once in the order in which a think reads them.
#pragma once

#include <vector>

#include "../team.h"
#include "../weights.h"
#include "order.h"
#include "token_mlp.h"

// The MLP runs in slices of this many units, so that their activations are still in the L2 cache on the way down.
// In int8 each slice has scales of its own, so this number is part of the result.
constexpr int kSliceUnits = 512;

// A block's weights, as `PackNetwork` orders them.
enum Projection { kIntoMixer, kOutOfMixer, kIntoMlp, kOutOfMlp, kProjections };

// A part of the network in its narrow format, or in fp32 for a weight whose outliers int8 cannot hold.
template <template <class> class Part, class Narrow>
struct Widenable {
  Part<Narrow> narrow;
  Part<Fp32> wide;

  template <class Precision>
  auto& in(Precision) {
    if constexpr (std::is_same_v<Precision, Narrow>)
      return narrow;
    else
      return wide;
  }
  template <class Precision>
  const auto& in(Precision format) const {
    return const_cast<Widenable*>(this)->in(format);
  }
};

template <class Precision>
struct BlockWeights {
  struct Slice {
    Widenable<Weight, Precision> gate_up, down;
  };

  bool in_fp32[kProjections] = {};
  Widenable<Weight, Precision> qkv, out;
  Widenable<TokenWeights, typename Precision::Unscaled> token_mlp;
  std::vector<Slice> mlp;

  // Calls `work` with a value of the type that stands for that projection's format.
  template <class Narrow = Precision, class Work>
  void in_format_of(Projection projection, Work work) const {
    if constexpr (Precision::kHasScales) {
      if (in_fp32[projection]) return work(Fp32{});
    }
    work(Narrow{});
  }

  template <class Work>
  void in_format_of_token_mlp(Work work) const {
    in_format_of<typename Precision::Unscaled>(kIntoMixer, work);
  }
};

template <class Precision>
class Network : public Packed {
 public:
  const Shape shape;
  std::vector<BlockWeights<Precision>> blocks;

  Network(const Shape& given, const uint8_t* in_fp32) : Packed(Precision::kFormat), shape(given), blocks(given.layers) {
    for (int i = 0; in_fp32 && i < shape.layers * kProjections; ++i) {
      blocks[i / kProjections].in_fp32[i % kProjections] = in_fp32[i];
    }
    arena_.allocate([&] {
      for (auto& block : blocks) lay_out(block);
    });
  }

  Status pack(const Host& host, const float* const* weights) {
    Arena arena;
    std::vector<Scratch> scratch(host.threads);
    arena.allocate([&] {
      const int inputs = std::max(shape.width, kSliceUnits);
      for (Scratch& each : scratch) each.narrow.allocate(arena, inputs), each.wide.allocate(arena, inputs);
    });
    return run_together(host, [&](Team& team) {
      for (int layer = 0; layer < shape.layers; ++layer) {
        pack_block(team, blocks[layer], weights + kProjections * layer, scratch[team.thread]);
      }
    });
  }

 private:
  using Block = BlockWeights<Precision>;
  using Scratch = Widenable<PackingScratch, Precision>;

  void lay_out(Block& block) {
    const auto allocate = [&](Projection projection, auto& weight, int inputs, int strips) {
      block.in_format_of(projection, [&](auto format) { weight.in(format).allocate(arena_, inputs, strips); });
    };
    const int strips = ceil_div(shape.width, kStrip);
    if (shape.heads) {
      allocate(kIntoMixer, block.qkv, shape.width, 3 * strips);
      allocate(kOutOfMixer, block.out, shape.width, strips);
    } else {
      block.in_format_of_token_mlp([&](auto format) { block.token_mlp.in(format).allocate(arena_, shape); });
    }
    block.mlp.resize(ceil_div(shape.inner, kSliceUnits));
    for (int first = 0; first < shape.inner; first += kSliceUnits) {
      const int units = std::min(kSliceUnits, shape.inner - first);
      allocate(kIntoMlp, block.mlp[first / kSliceUnits].gate_up, shape.width, 2 * ceil_div(units, kStrip));
      allocate(kOutOfMlp, block.mlp[first / kSliceUnits].down, units, strips);
    }
  }

  void pack_block(Team& team, const Block& block, const float* const* sources, const Scratch& scratch) const {
    // The weight's columns are those of `order` from `first_output` on. Rows of its source are `stride` apart.
    const auto pack = [&](Projection projection, const auto& weight, size_t stride, int first_input, Order order,
                          int first_output) {
      block.in_format_of(projection, [&](auto format) {
        team.for_each(kPack, weight.in(format).strips, [&](int strip) {
          const auto source = [&](int i) {
            return order.row_of(sources[projection] + first_input, stride, first_output + strip * kStrip + i);
          };
          weight.in(format).pack_strip(strip, source, scratch.in(format));
        });
      });
    };
    if (shape.heads) {
      pack(kIntoMixer, block.qkv, shape.width, 0, Order::of_heads(shape), 0);
      pack(kOutOfMixer, block.out, shape.width, 0, Order::plain(shape.width), 0);
    } else {
      block.in_format_of_token_mlp([&](auto format) {
        team.for_each(kPack, 2, [&](int i) { block.token_mlp.in(format).pack(shape, i == kOutOfMixer, sources[i]); });
      });
    }
    for (int first = 0; first < shape.inner; first += kSliceUnits) {
      const auto& slice = block.mlp[first / kSliceUnits];
      pack(kIntoMlp, slice.gate_up, shape.width, 0, Order::of_gates(shape.inner), 2 * first);
      pack(kOutOfMlp, slice.down, shape.inner, first, Order::plain(shape.width), 0);
    }
  }

  Arena arena_{Arena::kLasting};
};

template <class Precision>
const Network<Precision>& network_of(const Packed* packed) {
  return *static_cast<const Network<Precision>*>(packed);
}
