// The backward pass of one call of a network.
//
// Jobs go in waves, a block at a time. First each job takes its gradient through the block, and keeps those of the four
// products' outputs. Then all threads sum the weights' gradients over the wave. So memory does not grow with the batch.
#pragma once

#include "../thinker/rows.h"
#include "attention_backward.h"
#include "tape.h"
#include "weight_gradient.h"

class Backward {
 public:
  Backward(const Host& host, const Pass& pass)
      : host_(host),
        pass_(pass),
        network_(*static_cast<const TrainableNetwork*>(pass.network)),
        shape_(network_.shape),
        tapes_(tapes_in(pass.tape, shape_, pass.batch)),
        wave_(std::min(tapes_.size(), jobs_a_wave())),
        attention_(host.threads) {
    const MlpSize stream = tapes_.front().stream, mixer = tapes_.front().mixer;
    arena_.allocate([&] {
      for (Gradients& job : wave_) {
        job.mlp.allocate(arena_, stream);
        job.mixer.allocate(arena_, mixer);
        job.attended = Matrix::allocate(arena_, shape_.heads ? stream.rows : 0, stream.width);
        job.heads = Heads::allocate(arena_, shape_, shape_.heads ? stream.rows : 0);
      }
      if (shape_.heads) {
        for (auto& each : attention_) each.allocate(arena_, pass.batch.tokens, shape_.width / shape_.heads);
      }
      rotation_.allocate(arena_, shape_, pass.batch, stream.rows);
    });
  }

  Status run() const {
    for (size_t first = 0; first < tapes_.size(); first += wave_.size()) {
      const int jobs = std::min(wave_.size(), tapes_.size() - first);
      for (int layer = shape_.layers - 1; layer >= 0; --layer) {
        const auto through = [&](Team& team, int job, int) { run_job(team, first + job, layer, wave_[job]); };
        if (run_jobs(host_, host_.threads, jobs, std::min(host_.threads, jobs), through)) return kInterrupted;
        if (sum_weight_gradients(first, jobs, layer)) return kInterrupted;
      }
    }
    return kDone;
  }

 private:
  struct MlpGradients {
    Matrix stream;  // of the MLP's result, and then of its input
    Matrix sum;     // of the residual sum, before the norm
    Matrix gate_up;
    Matrix hidden;  // no gradient, but the activations again

    void allocate(Arena& arena, MlpSize size) {
      stream = Matrix::allocate(arena, size.rows, size.width);
      sum = Matrix::allocate(arena, size.rows, size.width);
      gate_up = Matrix::allocate(arena, size.rows, 2 * round_up(size.inner, kStrip));
      hidden = Matrix::allocate(arena, size.rows, size.inner);
    }
  };

  struct Gradients {
    MlpGradients mlp, mixer;
    Matrix attended;  // of the residual sum after attention
    Heads heads;
  };

  size_t jobs_a_wave() const {
    constexpr size_t kWaveFloats = 4 << 20;  // what an L3 cache may hold
    const size_t a_job = Tape::floats_a_puzzle(shape_, pass_.batch.tokens) * tapes_.front().puzzles / shape_.layers;
    return std::clamp<size_t>(kWaveFloats / a_job / 4 * 4, 4, 64);
  }

  void run_job(Team& team, size_t job, int layer, const Gradients& grads) const {
    const auto& [into, out, gate_up, down] = network_.blocks[layer];
    const Tape& tape = tapes_[job];
    const BlockTape& block = tape.blocks[layer];
    const Matrix stream = grads.mlp.stream;
    const int tokens = pass_.batch.tokens;
    const size_t width = shape_.width, first = job * width * tapes_.front().stream.rows;
    const Range rows{0, tape.stream.rows};

    if (layer == shape_.layers - 1) {
      for_each_row(team, kNorm, rows, [&](int row) { read_row(pass_.in + first + row * width, width, stream, row); });
    }
    mlp(team, gate_up, down, block.mlp, tape.stream, grads.mlp);
    if (shape_.heads) {
      norm(team, block.middle, tape.stream, stream, grads.attended);
      out.backward.multiply<1>(team, kOut, grads.attended, rows, [=](Range tile, int column, const auto& sums) {
        std::copy_n(sums[0], tile.size() * kStrip, stream.at(tile.first, column));
      });
      attention(team, block.heads, tape.puzzles, stream, grads.heads);
      into.backward.add_product(team, kQkv, grads.heads.all, rows, grads.attended, stream);
    } else {
      transpose_puzzles(team, stream, tape.puzzles, tokens, width, grads.mixer.stream);
      mlp(team, into, out, block.mixer, tape.mixer, grads.mixer);
      transpose_puzzles(team, grads.mixer.stream, tape.puzzles, width, tokens, stream);
    }
    if (layer == 0) {
      for_each_row(team, kNorm, rows, [&](int row) { write_row(stream, row, width, pass_.out + first + row * width); });
    }
  }

  static void norm(Team& team, Normed normed, MlpSize size, Matrix given, Matrix to) {
    for_each_row(team, kNorm, {0, size.rows}, [=](int row) {
      const float along = mean_product(given, normed.values, row, size.width), factor = normed.factors[row];
      for (int column = 0; column < round_up(size.width, kStrip); column += kLanes) {
        store(to.at(row, column), (load(given.at(row, column)) - load(normed.values.at(row, column)) * along) * factor);
      }
    });
  }

  static void mlp(Team& team, const Linear& gate_up, const Linear& down, const MlpTape& tape, MlpSize size,
                  MlpGradients grads) {
    norm(team, tape.out, size, grads.stream, grads.sum);
    down.backward.multiply<1>(team, kDown, grads.sum, {0, size.rows}, [&](Range rows, int unit, const auto& sums) {
      swiglu_backward(tape.gate_up, grads, rows, unit, sums[0]);
    });
    gate_up.backward.add_product(team, kGateUp, grads.gate_up, {0, size.rows}, grads.sum, grads.stream);
  }

  FLAT static void swiglu_backward(Matrix kept, const MlpGradients& grads, Range rows, int unit,
                                   const float* hidden_grads) {
    const float *gates = kept.at(rows.first, 2 * unit), *ups = gates + kept.stride;
    float *gate_grads = grads.gate_up.at(rows.first, 2 * unit), *up_grads = gate_grads + grads.gate_up.stride;
    float* hidden = grads.hidden.at(rows.first, unit);
    const size_t count = rows.size() * kStrip;
    interleaved(count / kLanes, [=](size_t vector, auto& x) {
      const size_t first = vector * kLanes;
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) x[i] = load(gates + first + i * kLanes);
      // For the next tile: the tape has long left the caches, and so has what is written here.
      for (const float* each : std::initializer_list<const float*>{gates, ups, gate_grads, up_grads, hidden})
        prefetch(each + first, count * sizeof(float), sizeof x);
      one_over_sigmoid(x);
      UNROLLED for (size_t i = 0, place = first; i < kCountOf<decltype(x)>; ++i, place += kLanes) {
        const Floats opened = 1.0f / x[i], activated = load(gates + place) * opened;
        const Floats up = load(ups + place), grad = load(hidden_grads + place);
        store(gate_grads + place, grad * up * multiply_add(activated, 1.0f - opened, opened));
        store(up_grads + place, grad * activated);
        store(hidden + place, activated * up);
      }
    });
  }

  void attention(Team& team, const Heads& heads, int puzzles, Matrix mixed_grad, const Heads& grads) const {
    const int tokens = pass_.batch.tokens, padded = heads.padded();
    const Attention::Inputs parts = grads.parts();
    team.for_each(kAttention, puzzles * heads.count, [&](int task) {
      const Range rows{task / heads.count * tokens, (task / heads.count + 1) * tokens};
      attention_[team.thread].run(heads.parts(), mixed_grad, rows, heads.columns_of(task % heads.count), parts);
      if (task % heads.count) return;
      for (Matrix part : {parts.queries, parts.keys, parts.values}) heads.clear_padding(part, rows);
    });
    team.for_each(kAttention, 2 * padded / kStrip, [&](int strip) {
      float* values = grads.all.at(0, strip * kStrip);
      rotation_.turn<-1>(values, {0, puzzles * tokens}, strip * kStrip % padded, values);
    });
  }

  Status sum_weight_gradients(size_t first_job, int jobs, int layer) const {
    std::array<WeightGradient, TrainableNetwork::kLinears> sums;
    auto& [into, out, gate_up, down] = sums;
    for (int job = 0; job < jobs; ++job) {
      const Tape& tape = tapes_[first_job + job];
      const BlockTape& block = tape.blocks[layer];
      const Gradients& grads = wave_[job];
      if (shape_.heads) {
        into.add_rows(grads.heads.all, block.in, tape.stream.rows);
        out.add_rows(grads.attended, block.mixed, tape.stream.rows);
      } else {
        into.add_rows(grads.mixer.gate_up, block.mixer.in, tape.mixer.rows);
        out.add_rows(grads.mixer.sum, grads.mixer.hidden, tape.mixer.rows);
      }
      gate_up.add_rows(grads.mlp.gate_up, block.mlp.in, tape.stream.rows);
      down.add_rows(grads.mlp.sum, grads.mlp.hidden, tape.stream.rows);
    }
    return run_together(host_, [&](Team& team) {
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i].run(team, network_.blocks[layer][i], first_job > 0, pass_.weight_grads[layer * sums.size() + i]);
      }
    });
  }

  const Host& host_;
  const Pass& pass_;
  const TrainableNetwork& network_;
  const Shape& shape_;
  const std::vector<Tape> tapes_;
  Arena arena_;
  std::vector<Gradients> wave_;
  std::vector<AttentionBackward> attention_;
  Rotation rotation_;
};
