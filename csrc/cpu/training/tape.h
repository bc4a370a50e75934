// What the backward pass reads of the forward pass, job by job, in a tensor that autograd owns.
#pragma once

#include "../product.h"
#include "../thinker/heads.h"

// The sizes of a residual MLP. For MLP-T its rows are the channels of each puzzle, and its width is the tokens.
struct MlpSize {
  int rows, width, inner;

  static MlpSize of_stream(const Shape& shape, int puzzles, int tokens) {
    return {puzzles * tokens, shape.width, shape.inner};
  }
  static MlpSize of_mixer(const Shape& shape, int puzzles) {
    return {shape.heads ? 0 : puzzles * shape.width, shape.mixer_tokens, shape.mixer_inner};
  }
};

// The result of a norm, and what it multiplied each row by.
struct Normed {
  Matrix values;
  float* factors;
};

template <class Precision>
struct MlpTape {
  Matrix in;
  Operand<Precision> gate_up;  // a strip of gates, then one of ups, and so on
  Normed out;
};

template <class Precision>
struct BlockTape {
  Matrix in;
  Heads heads;  // these three are attention's
  Matrix mixed;
  SoftmaxNorms softmax;
  MlpTape<Precision> mixer;  // MLP-T's
  Normed middle;
  MlpTape<Precision> mlp;
};

template <class Precision>
class Tape {
 public:
  // Padding makes a job's size uneven in its puzzles, so this is the largest share that any job needs.
  static size_t floats_a_puzzle(const Shape& shape, int tokens) {
    size_t most = 0;
    for (int puzzles : {1, 2}) most = std::max(most, Tape(nullptr, shape, puzzles, tokens).used_ / puzzles);
    return (most / kStrip + 1) * kStrip;
  }

  Tape(float* memory, const Shape& shape, int puzzles, int tokens)
      : puzzles(puzzles),
        stream(MlpSize::of_stream(shape, puzzles, tokens)),
        mixer(MlpSize::of_mixer(shape, puzzles)),
        blocks(shape.layers),
        memory_(memory) {
    Matrix in = matrix(stream.rows, shape.width);
    for (auto& block : blocks) {
      block.in = in;
      if (shape.heads) {
        block.heads = Heads::allocate(*this, shape, stream.rows);
        block.mixed = matrix(stream.rows, shape.width);
        block.softmax = {take<float>(size_t(shape.heads) * stream.rows),
                         take<float>(size_t(shape.heads) * stream.rows)};
      } else {
        block.mixer = mlp(matrix(mixer.rows, mixer.width), mixer);
      }
      block.middle = normed(stream);
      block.mlp = mlp(block.middle.values, stream);
      in = block.mlp.out.values;
    }
  }

  template <class T>
  T* take(size_t count) {
    const size_t first = used_;
    used_ += (count + kStrip - 1) / kStrip * kStrip;
    static_assert(sizeof(T) == sizeof(float));
    return memory_ ? reinterpret_cast<T*>(memory_ + first) : nullptr;
  }

  const int puzzles;
  const MlpSize stream, mixer;
  std::vector<BlockTape<Precision>> blocks;

 private:
  Matrix matrix(int rows, int columns) { return Matrix::allocate(*this, rows, columns); }
  Normed normed(MlpSize size) { return {matrix(size.rows, size.width), take<float>(size.rows)}; }
  MlpTape<Precision> mlp(Matrix in, MlpSize size) {
    const int words = 2 * round_up(size.inner, kStrip) / Precision::kPerWord;
    return {in, {Operand<Precision>::Words::allocate(*this, size.rows, words)}, normed(size)};
  }

  float* memory_;
  size_t used_ = 0;
};

// The tapes of all the jobs of a batch. Weights' gradients are summed job by job, so a job's size must not depend on
// the number of threads.
template <class Precision>
std::vector<Tape<Precision>> tapes_in(float* memory, const Shape& shape, const Batch& batch) {
  std::vector<Tape<Precision>> tapes;
  const size_t each = Tape<Precision>::floats_a_puzzle(shape, batch.tokens);
  for (int first = 0, most = puzzles_a_block(batch.tokens); first < batch.puzzles; first += most) {
    tapes.emplace_back(memory + first * each, shape, std::min(most, batch.puzzles - first), batch.tokens);
  }
  return tapes;
}

// Each puzzle's (rows, columns) part of `from` becomes a (columns, rows) part of `to`.
inline void transpose_puzzles(Team& team, Matrix from, int puzzles, int rows, int columns, Matrix to) {
  const int strips = ceil_div(rows, kStrip);
  team.for_each(kTokenMlp, puzzles * strips, [&](int task) {
    const int puzzle = task / strips, strip = task % strips * kStrip;
    for (int first = strip; first < strip + kStrip; first += kLanes) {
      for (int column = 0; column < columns; column += kLanes) {
        Floats square[kLanes];
        UNROLLED for (int i = 0; i < kLanes; ++i) {
          square[i] = first + i < rows ? load(from.at(puzzle * rows + first + i, column)) : Floats{};
        }
        transpose(square);
        UNROLLED for (int i = 0; i < kLanes; ++i) {
          if (column + i < columns) store(to.at(puzzle * columns + column + i, first), square[i]);
        }
      }
    }
  });
}
