// One call of a network that keeps what its backward pass needs. The activations are written straight onto the tape.
#pragma once

#include "../thinker/rows.h"
#include "linear.h"
#include "tape.h"

class Forward {
 public:
  Forward(const Host& host, const Pass& pass)
      : host_(host),
        pass_(pass),
        network_(*static_cast<const TrainableNetwork*>(pass.network)),
        tapes_(tapes_in(pass.tape, network_.shape, pass.batch)),
        hidden_(std::min<size_t>(host.threads, tapes_.size())),
        attention_(host.threads) {
    const Shape& shape = network_.shape;
    const MlpSize stream = tapes_.front().stream, mixer = tapes_.front().mixer;
    arena_.allocate([&] {
      for (Hidden& hidden : hidden_) {
        hidden = {Matrix::allocate(arena_, stream.rows, stream.inner),
                  Matrix::allocate(arena_, mixer.rows, mixer.inner)};
      }
      if (shape.heads) {
        for (Attention& each : attention_) each.allocate(arena_, pass.batch.tokens, shape.width / shape.heads);
      }
      rotation_.allocate(arena_, shape, pass.batch, stream.rows);
    });
    Mapping::prefer_huge_pages(pass.tape,
                               pass.batch.puzzles * Tape::floats_a_puzzle(shape, pass.batch.tokens) * sizeof(float));
  }

  Status run() const {
    return run_jobs(host_, host_.threads, tapes_.size(), hidden_.size(), [&](Team& team, int job, int slot) {
      const Tape& tape = tapes_[job];
      const size_t width = network_.shape.width, first = job * width * tapes_.front().stream.rows;
      const Range rows{0, tape.stream.rows};
      for_each_row(team, kNorm, rows,
                   [&](int row) { read_row(pass_.in + first + row * width, width, tape.blocks.front().in, row); });
      for (size_t layer = 0; layer < tape.blocks.size(); ++layer) run_block(team, tape, layer, hidden_[slot]);
      const Matrix out = tape.blocks.back().mlp.out.values;
      for_each_row(team, kNorm, rows, [&](int row) { write_row(out, row, width, pass_.out + first + row * width); });
    });
  }

 private:
  struct Hidden {
    Matrix of_stream, of_mixer;
  };

  void run_block(Team& team, const Tape& tape, int layer, const Hidden& hidden) const {
    const auto& [into, out, gate_up, down] = network_.blocks[layer];
    const BlockTape& block = tape.blocks[layer];
    const int tokens = pass_.batch.tokens, width = tape.stream.width;
    if (network_.shape.heads) {
      const Range rows{0, tape.stream.rows};
      into.forward.multiply<1>(team, kQkv, block.in, rows, block.heads.turning(rotation_));
      attend(team, attention_[team.thread], block.heads, tokens, rows, block.mixed);
      out.forward.add_product(team, kOut, block.mixed, rows, block.in, block.middle.values);
      norm(team, block.middle, tape.stream);
    } else {
      transpose_puzzles(team, block.in, tape.puzzles, tokens, width, block.mixer.in);
      mlp(team, into, out, block.mixer, tape.mixer, hidden.of_mixer);
      transpose_puzzles(team, block.mixer.out.values, tape.puzzles, width, tokens, block.middle.values);
    }
    mlp(team, gate_up, down, block.mlp, tape.stream, hidden.of_stream);
  }

  void mlp(Team& team, const Linear& gate_up, const Linear& down, const MlpTape& tape, MlpSize size,
           Matrix hidden) const {
    const Matrix kept = tape.gate_up;
    gate_up.forward.multiply<2>(team, kGateUp, tape.in, {0, size.rows}, [=](Range rows, int unit, const auto& sums) {
      for (int i : {0, 1}) std::copy_n(sums[i], rows.size() * kStrip, kept.at(rows.first, 2 * unit + i * kStrip));
      swiglu(sums[0], sums[1], rows.size() * kStrip, hidden.at(rows.first, unit));
    });
    down.forward.add_product(team, kDown, hidden, {0, size.rows}, tape.in, tape.out.values);
    norm(team, tape.out, size);
  }

  void norm(Team& team, Normed normed, MlpSize size) const {
    for_each_row(team, kNorm, {0, size.rows},
                 [&](int row) { normed.factors[row] = normalize(normed.values, row, size.width, pass_.norm_eps); });
  }

  const Host& host_;
  const Pass& pass_;
  const TrainableNetwork& network_;
  const std::vector<Tape> tapes_;
  Arena arena_;
  std::vector<Hidden> hidden_;
  std::vector<Attention> attention_;
  Rotation rotation_;
};
