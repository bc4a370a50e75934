// Transformer blocks on the rows of a job.
#pragma once

#include "../product.h"
#include "heads.h"
#include "network.h"
#include "rows.h"
#include "token_mlp.h"

// The activations of one job.
template <class Precision>
struct Activations {
  Matrix stream;
  Heads heads;
  Matrix hidden;  // attention's result, and then each slice of the MLP
  Operand<Precision> stream_operand, hidden_operand;

  void allocate(Arena& arena, const Shape& shape, int rows) {
    const int hidden_columns = std::max(shape.width, std::min(shape.inner, kSliceUnits));
    stream = Matrix::allocate(arena, rows, shape.width);
    stream_operand = Precision::operand_for(stream, arena, rows, shape.width);
    hidden = Matrix::allocate(arena, rows, hidden_columns);
    hidden_operand = Precision::operand_for(hidden, arena, rows, hidden_columns);
    heads = Heads::allocate(arena, shape, rows);
  }
};

// What each thread has to itself.
struct MixerScratch {
  Attention attention;
  TokenMlp token_mlp;

  void allocate(Arena& arena, const Shape& shape, int tokens) {
    shape.heads ? attention.allocate(arena, tokens, shape.width / shape.heads) : token_mlp.allocate(arena, shape);
  }
};

template <class Precision>
class BlockRunner {
 public:
  const Shape& shape;
  const Activations<Precision>& activations;
  const Rotation& rotation;
  const MixerScratch& scratch;
  int tokens, rows, chunks;

  // Takes the stream and its operand through a network, all but the last norm. `finish(row)` gets each row in that
  // state, and leaves the next network's input in the stream.
  template <class Finish>
  void run(Team& team, const Network<Precision>& network, float eps, Finish finish) const {
    for (const auto& block : network.blocks) {
      const bool is_last = &block == &network.blocks.back();
      run_block(team, block, eps, [&](int row) {
        if (is_last) return finish(row);
        normalize(activations.stream, row, shape.width, eps);
      });
    }
  }

  // `write(row)` changes a row of the stream, which is encoded for the next product while it is in the L1 cache.
  template <class Write>
  void write_stream(Team& team, Range chunk, Write write) const {
    for_few_rows(team, kNorm, chunk, [&](Range few) {
      for (int row = few.first; row < few.end; ++row) write(row);
      Precision::encode(activations.stream, few, shape.width, activations.stream_operand, Side::kActivations);
    });
  }

 private:
  template <class Finish>
  void run_block(Team& team, const BlockWeights<Precision>& weights, float eps, Finish finish) const {
    if (shape.heads) {
      by_chunks(team, [&](Team& team, Range chunk) {
        product<1>(team, kQkv, activations.stream_operand, chunk, weights.qkv, activations.heads.turning(rotation));
      });
    } else {
      mix_tokens(team, weights, eps);
    }
    by_chunks(team, [&](Team& team, Range chunk) {
      if (shape.heads) {
        attend(team, scratch.attention, activations.heads, tokens, chunk, activations.hidden);
        add_product(team, kOut, chunk, weights.out, activations.stream, activations.stream);
        write_stream(team, chunk, [&](int row) { normalize(activations.stream, row, shape.width, eps); });
      } else if constexpr (!std::is_same_v<Precision, Fp32>) {
        write_stream(team, chunk, [](int) {});
      }
      feed_forward(team, chunk, weights);
      write_stream(team, chunk, finish);
    });
  }

  template <class Work>
  void by_chunks(Team& team, Work work) const {
    if (chunks == 1) return work(team, {0, rows});
    team.for_each(kNested, chunks, [&](int chunk) {
      Team alone = team.alone();
      work(alone, Range{0, rows}.part(chunk, chunks));
    });
  }

  void mix_tokens(Team& team, const BlockWeights<Precision>& weights, float eps) const {
    const int strips = ceil_div(shape.width, kStrip);
    team.for_each(kTokenMlp, rows / tokens * strips, [&](int task) {
      float* strip = activations.stream.at(task / strips * tokens, task % strips * kStrip);
      scratch.token_mlp.run(weights.mixer_gate_up, weights.mixer_down, eps, strip);
    });
  }

  // In fp32 the stream is its own operand, and every slice has to read it as it was. So the heads' memory, which is
  // free by now, gathers the slices, and the last one adds them to the stream.
  void feed_forward(Team& team, Range chunk, const BlockWeights<Precision>& weights) const {
    const Matrix hidden = activations.hidden, stream = activations.stream, partial = activations.heads.all;
    for (const auto& slice : weights.mlp) {
      product<2>(team, kGateUp, activations.stream_operand, chunk, slice.gate_up,
                 [=](Range rows, int unit, const auto& sums) {
                   swiglu(sums[0], sums[1], rows.size() * kStrip, hidden.at(rows.first, unit));
                 });
      const bool in_place = !std::is_same_v<Precision, Fp32>;
      const Matrix from = in_place || &slice == &weights.mlp.front() ? stream : partial;
      const Matrix to = in_place || &slice == &weights.mlp.back() ? stream : partial;
      add_product(team, kDown, chunk, slice.down, from, to);
    }
  }

  // to = from + hidden × weight
  void add_product(Team& team, Stage stage, Range chunk, const Weight<Precision>& weight, Matrix from,
                   Matrix to) const {
    if constexpr (!std::is_same_v<Precision, Fp32>) {
      for_few_rows(team, kEncode, chunk, [&](Range few) {
        Precision::encode(activations.hidden, few, weight.inputs, activations.hidden_operand, Side::kActivations);
      });
    }
    product<1>(team, stage, activations.hidden_operand, chunk, weight, adding(from, to));
  }
};
