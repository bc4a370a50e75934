// MLP-T for one strip of one puzzle: SwiGLU across the tokens, the residual, and the norm across the tokens.
//
// The strip is the right side of both products, so nothing is transposed, and the norm sums across no lanes.
#pragma once

#include "../api.h"
#include "../tile.h"

class TokenMlp {
 public:
  void allocate(Arena& arena, const Shape& shape) {
    tokens_ = shape.mixer_tokens, inner_ = shape.mixer_inner;
    hidden_ = arena.take<float>(size_t(inner_) * kStrip);
  }

  void run(Matrix gate_up, Matrix down, float eps, float* strip) const {
    in_parts<kTileRows>({0, inner_}, [&](Range units) {
      alignas(64) float gates[kTileRows * kStrip];
      float* ups = hidden_ + size_t(units.first) * kStrip;
      run_tile<Tile<Fp32>>(units.size(), {gate_up.at(units.first, 0), gate_up.stride, strip, tokens_}, gates);
      run_tile<Tile<Fp32>>(units.size(), {gate_up.at(inner_ + units.first, 0), gate_up.stride, strip, tokens_}, ups);
      swiglu(gates, ups, units.size() * kStrip, ups);
    });

    Floats squares[kTileVectors] = {};
    in_parts<kTileRows>({0, tokens_}, [&](Range tokens) {
      alignas(64) float sums[kTileRows * kStrip];
      run_tile<Tile<Fp32>>(tokens.size(), {down.at(tokens.first, 0), down.stride, hidden_, inner_}, sums);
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
  float* hidden_;
  int tokens_, inner_;
};
