// The backward pass of one call of a network.
//
// Jobs go in waves, a block at a time. First each job takes its gradient through the block, and keeps the two factors
// of each weight's gradient. Then all threads sum those over the wave. So memory does not grow with the batch.
#pragma once

#include "attention_backward.h"
#include "rounded.h"
#include "tape.h"
#include "weight_gradient.h"

template <class Precision>
class Backward {
  using Room = Rounded<Precision>;

 public:
  Backward(const Host& host, const Pass& pass)
      : host_(host),
        pass_(pass),
        network_(*static_cast<const TrainableNetwork<Precision>*>(pass.network)),
        shape_(network_.shape),
        tapes_(tapes_in<Precision>(pass.tape, shape_, pass.batch)),
        wave_(std::min(tapes_.size(), jobs_a_wave())),
        attention_(shape_.heads ? host.threads : 0) {
    const MlpSize stream = tapes_.front().stream, mixer = tapes_.front().mixer;
    arena_.allocate([&] {
      for (Gradients& job : wave_) {
        job.mlp.allocate(arena_, stream);
        shape_.heads ? job.attention.allocate(arena_, shape_, stream.rows) : job.mixer.allocate(arena_, mixer);
      }
      for (auto& each : attention_) each.allocate(arena_, pass.batch.tokens, shape_.width / shape_.heads);
      rotation_.allocate(arena_, shape_, pass.batch, stream.rows);
    });
  }

  Status run() const {
    for (size_t first = 0; first < tapes_.size(); first += wave_.size()) {
      const int jobs = std::min(wave_.size(), tapes_.size() - first);
      const Split split(host_.threads, jobs, most_seats(shape_, tapes_.front().stream.rows));
      for (int layer = shape_.layers - 1; layer >= 0; --layer) {
        const auto through = [&](Team& team, int job, int) { run_job(team, first + job, layer, wave_[job]); };
        if (const Status status = run_jobs(host_, split, through)) return status;
        if (const Status status = sum_weight_gradients(first, jobs, layer)) return status;
      }
    }
    return kDone;
  }

 private:
  // The gradient of a residual sum, before its norm.
  struct Sum {
    Matrix values;
    Room rounded;

    void allocate(Arena& arena, int rows, int width) {
      values = Matrix::allocate(arena, rows, width), rounded = Room::for_copy(arena, Room::kBoth, rows, width);
    }
    Room factor() const { return rounded.of(values); }
  };

  struct MlpGradients {
    Matrix stream;  // of the MLP's result, and then of its input
    Sum sum;
    Room gate_up;
    Room in, hidden;  // no gradients, but the activations again

    void allocate(Arena& arena, MlpSize size) {
      stream = Matrix::allocate(arena, size.rows, size.width);
      sum.allocate(arena, size.rows, size.width);
      gate_up = Room::for_tiles(arena, Room::kBoth, size.rows, 2 * round_up(size.inner, kStrip));
      in = Room::for_copy(arena, Room::kStack, size.rows, size.width);
      hidden = Room::for_tiles(arena, Room::kStack, size.rows, size.inner);
    }
  };

  struct AttentionGradients {
    Sum sum;
    Heads heads;
    Room rounded_heads;
    Room in, mixed;  // the activations again

    void allocate(Arena& arena, const Shape& shape, int rows) {
      sum.allocate(arena, rows, shape.width);
      heads = Heads::allocate(arena, shape, rows);
      rounded_heads = Room::for_copy(arena, Room::kBoth, rows, 3 * heads.padded());
      for (Room* each : {&in, &mixed}) *each = Room::for_copy(arena, Room::kStack, rows, shape.width);
    }
  };

  struct Gradients {
    MlpGradients mlp, mixer;
    AttentionGradients attention;
  };

  // As many as an L3 cache may hold, and the same number for each thread.
  size_t jobs_a_wave() const {
    constexpr size_t kWaveFloats = 4 << 20;
    const size_t a_job =
        Tape<Precision>::floats_a_puzzle(shape_, pass_.batch.tokens) * tapes_.front().puzzles / shape_.layers;
    return round_up(std::clamp<int>(kWaveFloats / a_job, 4, 64), host_.threads);
  }

  void run_job(Team& team, size_t job, int layer, const Gradients& grads) const {
    const auto& [into, out, gate_up, down] = network_.blocks[layer];
    const Tape<Precision>& tape = tapes_[job];
    const BlockTape<Precision>& block = tape.blocks[layer];
    const Matrix stream = grads.mlp.stream;
    const int tokens = pass_.batch.tokens;
    const size_t width = shape_.width, first = job * width * tapes_.front().stream.rows;
    const Range rows{0, tape.stream.rows};

    if (layer == shape_.layers - 1) {
      for_each_row(team, kNorm, rows, width,
                   [&](int row) { read_row(pass_.in + first + row * width, width, stream, row); });
    }
    mlp(team, gate_up, down, block.mlp, tape.stream, grads.mlp);
    if (shape_.heads) {
      const AttentionGradients& own = grads.attention;
      norm(team, block.middle, tape.stream, stream, own.sum,
           [&](Range few) { own.in.fill(block.in, few, width), own.mixed.fill(block.mixed, few, width); });
      out.backward.template multiply<1>(team, kOut, own.sum.factor().operand, rows,
                                        [=](Range tile, int column, const auto& sums) {
                                          std::copy_n(sums[0], tile.size() * kStrip, stream.at(tile.first, column));
                                        });
      attention(team, block, tape.puzzles, stream, own);
      into.backward.add_product(team, kQkv, own.rounded_heads.of(own.heads.all).operand, rows, own.sum.values, stream);
    } else {
      transpose_puzzles(team, stream, tape.puzzles, tokens, width, grads.mixer.stream);
      mlp(team, into, out, block.mixer, tape.mixer, grads.mixer);
      transpose_puzzles(team, grads.mixer.stream, tape.puzzles, width, tokens, stream);
    }
    if (layer == 0) {
      for_each_row(team, kNorm, rows, width,
                   [&](int row) { write_row(stream, row, width, pass_.out + first + row * width); });
    }
  }

  // `also(few)` is for other work on the same rows, which is spared a phase of its own.
  template <class Also>
  static void norm(Team& team, Normed normed, MlpSize size, Matrix given, const Sum& to, Also also) {
    for_few_rows(team, kNorm, {0, size.rows}, size.width, [=](Range few) {
      for (int row = few.first; row < few.end; ++row) {
        const float along = mean_product(given, normed.values, row, size.width), factor = normed.factors[row];
        for (int column = 0; column < round_up(size.width, kStrip); column += kLanes) {
          store(to.values.at(row, column),
                (load(given.at(row, column)) - load(normed.values.at(row, column)) * along) * factor);
        }
      }
      to.rounded.fill(to.values, few, size.width);
      also(few);
    });
  }

  static void mlp(Team& team, const Linear<Precision>& gate_up, const Linear<Precision>& down,
                  const MlpTape<Precision>& tape, MlpSize size, const MlpGradients& grads) {
    const Range all{0, size.rows};
    norm(team, tape.out, size, grads.stream, grads.sum, [&](Range few) { grads.in.fill(tape.in, few, size.width); });
    down.backward.template multiply<1, Precision::kPerWord>(
        team, kDown, grads.sum.factor().operand, all,
        [&](Range rows, int unit, auto& sums) { swiglu_backward(tape.gate_up, grads, rows, unit, sums[0]); });
    gate_up.backward.add_product(team, kGateUp, grads.gate_up.operand, all, grads.sum.values, grads.stream);
  }

  // The gradients of the gates and ups take their places, and the hidden units take that of their own gradient.
  FLAT static void swiglu_backward(Operand<Precision> kept, const MlpGradients& grads, Range rows, int unit,
                                   float* hidden) {
    alignas(64) float gates[WeightTile<Precision>::kMostRows * kStrip], ups[WeightTile<Precision>::kMostRows * kStrip];
    const size_t count = rows.size() * kStrip;
    kept.read(rows, 2 * unit, gates), kept.read(rows, 2 * unit + kStrip, ups);
    // For the next tile: the tape has long left the caches, and so has what is written here.
    const void* const coming[] = {kept.at(rows.end, 2 * unit), kept.at(rows.end, 2 * unit + kStrip),
                                  grads.gate_up.operand.at(rows.end, 2 * unit),
                                  grads.gate_up.operand.at(rows.end, 2 * unit + kStrip)};
    interleaved(count / kLanes, [&](size_t vector, auto& x) {
      const size_t first = vector * kLanes;
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) x[i] = load(gates + first + i * kLanes);
      for (const void* each : coming) prefetch(each, first * sizeof(float), sizeof x);
      one_over_sigmoid(x);
      UNROLLED for (size_t i = 0, place = first; i < kCountOf<decltype(x)>; ++i, place += kLanes) {
        const Floats opened = 1.0f / x[i], activated = load(gates + place) * opened;
        const Floats up = load(ups + place), grad = load(hidden + place);
        store(gates + place, grad * up * multiply_add(activated, 1.0f - opened, opened));
        store(ups + place, grad * activated);
        store(hidden + place, activated * up);
      }
    });
    grads.gate_up.write(gates, rows, 2 * unit), grads.gate_up.write(ups, rows, 2 * unit + kStrip);
    grads.hidden.write(hidden, rows, unit);
  }

  void attention(Team& team, const BlockTape<Precision>& block, int puzzles, Matrix mixed_grad,
                 const AttentionGradients& grads) const {
    const int tokens = pass_.batch.tokens, padded = block.heads.padded(), count = shape_.heads;
    team.for_each(kAttention, puzzles * count, [&](int task) {
      const int head = task % count;
      const Range rows{task / count * tokens, (task / count + 1) * tokens};
      const auto parts_of = [&](const Heads& heads, Matrix mixed) -> typename AttentionBackward<Precision>::Parts {
        return {heads.head(Heads::kQueries, head, rows), heads.head(Heads::kKeys, head, rows),
                heads.head(Heads::kValues, head, rows), heads.head(mixed, head, rows)};
      };
      attention_[team.thread].run(parts_of(block.heads, block.mixed),
                                  block.softmax.from(size_t(head) * puzzles * tokens + rows.first),
                                  parts_of(grads.heads, mixed_grad));
      if (head) return;
      for (auto part : {Heads::kQueries, Heads::kKeys, Heads::kValues})
        grads.heads.clear_padding(grads.heads.part(part), rows);
    });
    team.for_each(kAttention, 3 * padded / kStrip, [&](int strip) {
      const Range rows{0, puzzles * tokens};
      float* values = grads.heads.all.at(0, strip * kStrip);
      if (strip * kStrip < 2 * padded) rotation_.turn<-1>(values, rows, strip * kStrip % padded, values);
      if (!kIsExact<Precision>) grads.rounded_heads.write(values, rows, strip * kStrip);
    });
  }

  Status sum_weight_gradients(size_t first_job, int jobs, int layer) const {
    std::array<WeightGradient<Precision>, kProjections> sums;
    const auto add_mlp = [&](Projection into, const MlpTape<Precision>& tape, const MlpGradients& grads, int rows) {
      sums[into].add_rows(grads.gate_up.stack, grads.in.of(tape.in).stack, rows);
      sums[into + 1].add_rows(grads.sum.factor().stack, grads.hidden.stack, rows);
    };
    for (int job = 0; job < jobs; ++job) {
      const Tape<Precision>& tape = tapes_[first_job + job];
      const BlockTape<Precision>& block = tape.blocks[layer];
      if (const AttentionGradients& grads = wave_[job].attention; shape_.heads) {
        sums[kIntoMixer].add_rows(grads.rounded_heads.of(grads.heads.all).stack, grads.in.of(block.in).stack,
                                  tape.stream.rows);
        sums[kOutOfMixer].add_rows(grads.sum.factor().stack, grads.mixed.of(block.mixed).stack, tape.stream.rows);
      } else {
        add_mlp(kIntoMixer, block.mixer, wave_[job].mixer, tape.mixer.rows);
      }
      add_mlp(kIntoMlp, block.mlp, wave_[job].mlp, tape.stream.rows);
    }

    // One phase for all four, in patches that are small enough for each thread to get several.
    const auto& linears = network_.blocks[layer];
    int side = 2 * WeightGradient<Precision>::kPatchStrips, firsts[kProjections + 1] = {};
    do {
      side /= 2;
      for (int i = 0; i < kProjections; ++i) firsts[i + 1] = firsts[i] + sums[i].tasks(linears[i], side);
    } while (side > 1 && !Split::is_plenty(firsts[kProjections], host_.threads));
    return run_together(host_, [&](Team& team) {
      team.for_each(kWeightGradient, firsts[kProjections], [&](int task) {
        const int i = std::upper_bound(firsts, firsts + kProjections, task) - firsts - 1;
        sums[i].run(linears[i], side, task - firsts[i], first_job > 0 || pass_.accumulate,
                    pass_.weight_grads[layer * kProjections + i]);
      });
    });
  }

  const Host& host_;
  const Pass& pass_;
  const TrainableNetwork<Precision>& network_;
  const Shape& shape_;
  const std::vector<Tape<Precision>> tapes_;
  Arena arena_;
  std::vector<Gradients> wave_;
  std::vector<AttentionBackward<Precision>> attention_;
  Rotation rotation_;
};
