// MLP-T for one strip of one puzzle: SwiGLU across the tokens, the residual, and the norm across the tokens.
//
// The strip is the right side of both products, so nothing is transposed, and the norm sums across no lanes.
#pragma once

#include "../tile.h"

// They stand on the left of their products, as PyTorch stores them.
template <class Precision>
struct TokenWeights {
  Operand<Precision> gate_up, down;

  void allocate(Arena& arena, const Shape& shape) {
    gate_up = Operand<Precision>::allocate(arena, 2 * shape.mixer_inner, shape.mixer_tokens);
    down = Operand<Precision>::allocate(arena, shape.mixer_tokens, shape.mixer_inner);
  }

  void pack(const Shape& shape, bool is_down, const float* source) const {
    const int rows = is_down ? shape.mixer_tokens : 2 * shape.mixer_inner;
    const int columns = is_down ? shape.mixer_inner : shape.mixer_tokens;
    for (int row = 0; row < rows; ++row, source += columns) {
      for (int column = 0; column < columns; column += kStrip) {
        alignas(64) float strip[kStrip];
        read_row(source + column, std::min(kStrip, columns - column), {strip}, 0);
        (is_down ? down : gate_up).write(strip, {row, row + 1}, column);
      }
    }
  }
};

template <class Precision>
class TokenMlp {
 public:
  void allocate(Arena& arena, const Shape& shape) {
    tokens_ = shape.mixer_tokens, inner_ = shape.mixer_inner;
    in_ = Stack<Precision>::allocate(arena, tokens_, kStrip);
    hidden_ = Stack<Precision>::allocate(arena, inner_, kStrip);
  }

  void run(const TokenWeights<Precision>& weights, float eps, float* strip) const {
    in_.write(strip, {0, tokens_}, 0);
    in_parts<kTileRows, Precision::kPerWord>({0, inner_}, [&](Range units) {
      alignas(64) float gates[kTileRows * kStrip], ups[kTileRows * kStrip];
      multiply(weights.gate_up, units, in_, tokens_, gates);
      multiply(weights.gate_up, {inner_ + units.first, inner_ + units.end}, in_, tokens_, ups);
      swiglu(gates, ups, units.size() * kStrip, ups);
      hidden_.write(ups, units, 0);
    });

    Floats squares[kTileVectors] = {};
    in_parts<kTileRows>({0, tokens_}, [&](Range tokens) {
      alignas(64) float sums[kTileRows * kStrip];
      multiply(weights.down, tokens, hidden_, inner_, sums);
      for (int r = 0; r < tokens.size(); ++r) {
        UNROLLED for (int v = 0; v < kTileVectors; ++v) {
          float* place = strip + (tokens.first + r) * kStrip + v * kLanes;
          const Floats sum = load(place) + load(sums + r * kStrip + v * kLanes);
          store(place, sum);
          squares[v] = multiply_add(sum, sum, squares[v]);
        }
      }
    });

    UNROLLED for (int v = 0; v < kTileVectors; ++v) {
      const Floats factor = 1.0f / square_root(squares[v] / float(tokens_) + eps);
      for (float* place = strip + v * kLanes; place < strip + tokens_ * kStrip; place += kStrip) {
        store(place, load(place) * factor);
      }
    }
  }

 private:
  static INLINE void multiply(Operand<Precision> left, Range rows, Stack<Precision> right, int depth, float* sums) {
    run_tile<Tile<Precision>>(
        rows.size(), {left.at(rows.first, 0), left.words.stride, right.at(0, 0), ceil_div(depth, Precision::kPerWord)},
        sums);
  }

  Stack<Precision> in_, hidden_;
  int tokens_, inner_;
};
