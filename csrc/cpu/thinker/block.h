// Transformer blocks on the rows of a job.
#pragma once

#include "../product.h"
#include "heads.h"
#include "network.h"
#include "rows.h"

// A matrix, and its copy as a narrow product reads it.
template <class Precision>
struct Encoded {
  Matrix values;
  Operand<Precision> operand;

  void allocate(Arena& arena, int rows, int columns) {
    values = Matrix::allocate(arena, rows, columns);
    operand = operand_for<Precision>(values, arena, rows, columns);
  }

  template <class Format>
  Operand<Format> in(Format) const {
    if constexpr (kIsExact<Format>)
      return {values};
    else
      return operand;
  }
};

// The activations of one job.
template <class Precision>
struct Activations {
  Encoded<Precision> stream;
  Encoded<Precision> hidden;  // attention's result, and then each slice of the MLP
  Heads heads;

  void allocate(Arena& arena, const Shape& shape, int rows) {
    stream.allocate(arena, rows, shape.width);
    hidden.allocate(arena, rows, std::max(shape.width, std::min(shape.inner, kSliceUnits)));
    heads = Heads::allocate(arena, shape, rows);
  }
};

// What each thread has to itself.
template <class Precision>
struct MixerScratch {
  Attention<Precision> attention;
  TokenMlp<typename Precision::Unscaled> token_mlp;

  void allocate(Arena& arena, const Shape& shape, int tokens) {
    shape.heads ? attention.allocate(arena, tokens, shape.width / shape.heads) : token_mlp.allocate(arena, shape);
  }
};

template <class Precision>
class BlockRunner {
 public:
  using Scratch = Widenable<MixerScratch, Precision>;

  const Shape& shape;
  const Activations<Precision>& activations;
  const Rotation& rotation;
  const Scratch& scratch;
  int tokens, rows;

  Matrix stream() const { return activations.stream.values; }

  // Takes the stream and its operand through a network, all but the last norm. `finish(row)` gets each row in that
  // state, and leaves the next network's input in the stream.
  template <class Finish>
  void run(Team& team, const Network<Precision>& network, float eps, Finish finish) const {
    for (const auto& block : network.blocks) {
      const bool is_last = &block == &network.blocks.back();
      if (shape.heads) {
        by_chunks(team, [&](Team& team, Range chunk) { project_heads(team, chunk, block); });
        if (!is_narrow()) attend_to(team, {0, rows}, block);
      } else {
        mix_tokens(team, block, eps);
      }
      by_chunks(team, [&](Team& team, Range chunk) {
        through_mlp(team, chunk, block, eps);
        write_stream(team, chunk,
                     [&](int row) { is_last ? finish(row) : void(normalize(stream(), row, shape.width, eps)); });
      });
    }
  }

  // `write(row)` changes a row of the stream, which is encoded for the next product while it is in the L1 cache.
  template <class Write>
  void write_stream(Team& team, Range chunk, Write write) const {
    for_few_rows(team, kNorm, chunk, shape.width, [&](Range few) {
      for (int row = few.first; row < few.end; ++row) write(row);
      encode(stream(), few, shape.width, activations.stream.operand);
    });
  }

 private:
  using Block = BlockWeights<Precision>;

  bool is_narrow() const { return shape.width <= 192; }

  // Between two mixings of the tokens, rows are independent. A thread that takes a chunk of them through that whole
  // stretch waits for nobody and keeps its activations to itself, but has to read all the weights, and cannot hand
  // work to a faster thread. That pays in narrow networks, and for a short job in a narrow format, whose rows would
  // otherwise pass from core to core after every product. With one chunk, the team splits each product.
  template <class Work>
  void by_chunks(Team& team, Work work) const {
    const int chunks = round_up(ceil_div(rows, kBlockRows), team.seats);
    const bool is_short = !kIsExact<Precision> && rows <= kBlockRows && rows / chunks > 2 * kTileRows;
    if (chunks == 1 || !(is_short || (is_narrow() && rows / chunks >= kTileRows))) return work(team, {0, rows});
    team.for_each(kNested, chunks, [&](int chunk) {
      Team alone = team.alone();
      work(alone, Range{0, rows}.part(chunk, chunks));
    });
  }

  void project_heads(Team& team, Range chunk, const Block& block) const {
    block.in_format_of(kIntoMixer, [&](auto format) {
      product<1>(team, kQkv, activations.stream.in(format), chunk, block.qkv.in(format),
                 activations.heads.turning(rotation));
    });
  }

  void attend_to(Team& team, Range queries, const Block& block) const {
    block.in_format_of(kIntoMixer, [&](auto format) {
      attend(team, scratch.in(format).attention, activations.heads, tokens, queries, activations.hidden.values);
    });
  }

  void mix_tokens(Team& team, const Block& block, float eps) const {
    const int strips = ceil_div(shape.width, kStrip);
    block.in_format_of(kIntoMixer, [&](auto format) {
      team.for_each(kTokenMlp, rows / tokens * strips, [&](int task) {
        float* strip = stream().at(task / strips * tokens, task % strips * kStrip);
        scratch.in(format).token_mlp.run(block.token_mlp.in(typename decltype(format)::Unscaled{}), eps, strip);
      });
    });
  }

  // From the heads, or from the result of MLP-T, up to the block's last norm.
  void through_mlp(Team& team, Range chunk, const Block& block, float eps) const {
    if (shape.heads) {
      if (is_narrow()) attend_to(team, chunk, block);  // there a phase costs more than preparing all keys in each chunk
      block.in_format_of(kOutOfMixer, [&](auto format) {
        if (!kIsExact<decltype(format)>) encode_hidden(team, chunk, shape.width);
        product<1>(team, kOut, activations.hidden.in(format), chunk, block.out.in(format), adding(stream(), stream()));
      });
      write_stream(team, chunk, [&](int row) { normalize(stream(), row, shape.width, eps); });
    } else if (!kIsExact<Precision>) {
      write_stream(team, chunk, [](int) {});
    }
    feed_forward(team, chunk, block);
  }

  // In fp32 the stream is its own operand, and every slice has to read it as it was. So the heads' memory, which is
  // free by now, gathers the slices, and the last one adds them to the stream.
  void feed_forward(Team& team, Range chunk, const Block& block) const {
    const bool in_place = !kIsExact<Precision> && !block.in_fp32[kIntoMlp];
    for (const auto& slice : block.mlp) {
      block.in_format_of(kIntoMlp, [&](auto format) {
        product<2>(team, kGateUp, activations.stream.in(format), chunk, slice.gate_up.in(format),
                   gating(activations.hidden));
      });
      const Matrix from = in_place || &slice == &block.mlp.front() ? stream() : activations.heads.all;
      const Matrix to = in_place || &slice == &block.mlp.back() ? stream() : activations.heads.all;
      block.in_format_of(kOutOfMlp, [&](auto format) {
        if (decltype(format)::kHasScales) encode_hidden(team, chunk, slice.down.in(format).inputs);
        product<1>(team, kDown, activations.hidden.in(format), chunk, slice.down.in(format), adding(from, to));
      });
    }
  }

  // bf16 is encoded at once. int8 has to wait for whole rows.
  static auto gating(Encoded<Precision> hidden) {
    return [=](Range rows, int unit, auto& sums) {
      constexpr bool kEncodes = !kIsExact<Precision> && !Precision::kHasScales;
      swiglu(sums[0], sums[1], rows.size() * kStrip, kEncodes ? sums[1] : hidden.values.at(rows.first, unit));
      if constexpr (kEncodes) hidden.operand.write(sums[1], rows, unit);
    };
  }

  void encode_hidden(Team& team, Range chunk, int columns) const {
    const Encoded<Precision>& hidden = activations.hidden;
    for_few_rows(team, kEncode, chunk, columns,
                 [&](Range few) { encode(hidden.values, few, columns, hidden.operand); });
  }
};
