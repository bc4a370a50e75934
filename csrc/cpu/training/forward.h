// One call of a network that keeps what its backward pass needs. The activations are written straight onto the tape.
#pragma once

#include "linear.h"
#include "rounded.h"
#include "tape.h"

template <class Precision>
class Forward {
  using Room = Rounded<Precision>;

 public:
  Forward(const Host& host, const Pass& pass)
      : host_(host),
        pass_(pass),
        network_(*static_cast<const TrainableNetwork<Precision>*>(pass.network)),
        shape_(network_.shape),
        tapes_(tapes_in<Precision>(pass.tape, shape_, pass.batch)),
        split_(host.threads, tapes_.size(), most_seats(shape_, tapes_.front().stream.rows)),
        slots_(split_.slots),
        attention_(shape_.heads ? split_.threads : 0) {
    arena_.allocate([&] {
      for (Slot& slot : slots_) {
        slot.stream.allocate(arena_, tapes_.front().stream), slot.mixer.allocate(arena_, tapes_.front().mixer);
      }
      for (auto& each : attention_) each.allocate(arena_, pass.batch.tokens, shape_.width / shape_.heads);
      rotation_.allocate(arena_, shape_, pass.batch, tapes_.front().stream.rows);
    });
    const size_t floats = pass.batch.puzzles * Tape<Precision>::floats_a_puzzle(shape_, pass.batch.tokens);
    Mapping::prefer_huge_pages(pass.tape, floats * sizeof(float));
  }

  Status run() const {
    return run_jobs(host_, split_, [&](Team& team, int job, int slot) {
      const Tape<Precision>& tape = tapes_[job];
      const size_t width = shape_.width, first = job * width * tapes_.front().stream.rows;
      const Range rows{0, tape.stream.rows};
      for_each_row(team, kNorm, rows, width,
                   [&](int row) { read_row(pass_.in + first + row * width, width, tape.blocks.front().in, row); });
      for (size_t layer = 0; layer < tape.blocks.size(); ++layer) run_block(team, tape, layer, slots_[slot]);
      const Matrix out = tape.blocks.back().mlp.out.values;
      for_each_row(team, kNorm, rows, width,
                   [&](int row) { write_row(out, row, width, pass_.out + first + row * width); });
    });
  }

 private:
  struct MlpRoom {
    Room in, hidden;

    void allocate(Arena& arena, MlpSize size) {
      in = Room::for_copy(arena, Room::kOperand, size.rows, size.width);
      hidden = Room::for_tiles(arena, Room::kOperand, size.rows, size.inner);
    }
  };

  struct Slot {
    MlpRoom stream, mixer;
  };

  void run_block(Team& team, const Tape<Precision>& tape, int layer, const Slot& slot) const {
    const auto& [into, out, gate_up, down] = network_.blocks[layer];
    const BlockTape<Precision>& block = tape.blocks[layer];
    const int tokens = pass_.batch.tokens, width = tape.stream.width;
    if (shape_.heads) {
      const Range rows{0, tape.stream.rows};
      const auto rounded = [&](Matrix values) { return slot.stream.in.filled(team, values, rows.end, width).operand; };
      into.forward.template multiply<1>(team, kQkv, rounded(block.in), rows, block.heads.turning(rotation_));
      attend(team, attention_[team.thread], block.heads, tokens, rows, block.mixed, block.softmax);
      out.forward.add_product(team, kOut, rounded(block.mixed), rows, block.in, block.middle.values);
      norm(team, block.middle, tape.stream);
    } else {
      transpose_puzzles(team, block.in, tape.puzzles, tokens, width, block.mixer.in);
      mlp(team, into, out, block.mixer, tape.mixer, slot.mixer);
      transpose_puzzles(team, block.mixer.out.values, tape.puzzles, width, tokens, block.middle.values);
    }
    mlp(team, gate_up, down, block.mlp, tape.stream, slot.stream);
  }

  void mlp(Team& team, const Linear<Precision>& gate_up, const Linear<Precision>& down, const MlpTape<Precision>& tape,
           MlpSize size, const MlpRoom& room) const {
    const Operand<Precision> in = room.in.filled(team, tape.in, size.rows, size.width).operand;
    const Operand<Precision> kept = tape.gate_up, hidden = room.hidden.operand;
    gate_up.forward.template multiply<2>(team, kGateUp, in, {0, size.rows}, [=](Range rows, int unit, auto& sums) {
      for (int i : {0, 1}) kept.write(sums[i], rows, 2 * unit + i * kStrip);
      swiglu(sums[0], sums[1], rows.size() * kStrip, sums[1]);
      hidden.write(sums[1], rows, unit);
    });
    down.forward.add_product(team, kDown, hidden, {0, size.rows}, tape.in, tape.out.values);
    norm(team, tape.out, size);
  }

  void norm(Team& team, Normed normed, MlpSize size) const {
    for_each_row(team, kNorm, {0, size.rows}, size.width,
                 [&](int row) { normed.factors[row] = normalize(normed.values, row, size.width, pass_.norm_eps); });
  }

  const Host& host_;
  const Pass& pass_;
  const TrainableNetwork<Precision>& network_;
  const Shape& shape_;
  const std::vector<Tape<Precision>> tapes_;
  const Split split_;
  Arena arena_;
  std::vector<Slot> slots_;
  std::vector<Attention<Precision>> attention_;
  Rotation rotation_;
};
