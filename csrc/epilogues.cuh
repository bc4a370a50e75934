// What becomes of a finished tile in each of the block's products. kernels/ has the same three in Triton.
//
// `fetch` runs before the tile's main loop, which hides its loads. `finish` gets one row; `octet(g)` is this thread's
// share of the tile's columns 32 g to 32 g + 31. Rows past the end read the last row and write nothing.
#pragma once

#include "octet.cuh"

namespace path_fast {

// What every epilogue has: the output, and the deferred norm of the residual stream (kernels/deferred_norm.py).
struct Output {
  bf16* out;
  const float* squares;
  int rows, cols, parts;
  float inverse_width, eps;

  __device__ static int lane_in_row() { return threadIdx.x % 4; }

  __device__ size_t offset(int row, int left) const {
    return static_cast<size_t>(min(row, rows - 1)) * cols + left + 8 * lane_in_row();
  }

  __device__ float norm_factor(int row) const {
    const float* row_squares = squares + static_cast<size_t>(min(row, rows - 1)) * parts;
    float sum = 0;
#pragma unroll
    for (int part = 0; part < 16; part += 4) {
      if (part + lane_in_row() < parts) sum += row_squares[part + lane_in_row()];
    }
    return parts > 0 ? rsqrtf(quad_sum(sum) * inverse_width + eps) : 1.0f;
  }
};

template <int kCols>
struct QkvRope : Output {
  static constexpr int kOutCols = kCols, kHead = 64;
  static constexpr bool kFits = kCols % kHead == 0;
  using Inputs = float;
  const float *cos, *sin;  // (tokens, kHead / 2)
  int tokens;

  __device__ int first_weight_row(int column, int piece) const { return column * kCols + piece * kCols / 2; }
  __device__ float fetch(int row, int) const { return norm_factor(row); }

  template <class Octets>
  __device__ void finish(int row, int column, float factor, Octets octet) const {
    if (row >= rows) return;
    const int angle = row % tokens * (kHead / 2) + 8 * lane_in_row();
    Octet c = Octet::load(cos + angle), s = Octet::load(sin + angle);
#pragma unroll
    for (int i = 0; i < 8; ++i) c.at[i] *= factor, s.at[i] *= factor;
#pragma unroll
    for (int head = 0; head < kCols / kHead; ++head) {
      const int left = column * kCols + head * kHead;
      Octet first = octet(2 * head), second = octet(2 * head + 1);
      if (3 * left < 2 * cols) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float u = first.at[i], v = second.at[i];
          first.at[i] = u * c.at[i] - v * s.at[i];
          second.at[i] = v * c.at[i] + u * s.at[i];
        }
      } else {  // values are not rotated
#pragma unroll
        for (int i = 0; i < 8; ++i) first.at[i] *= factor, second.at[i] *= factor;
      }
      first.store(out + offset(row, left));
      second.store(out + offset(row, left + kHead / 2));
    }
  }
};

template <int kCols>
struct SwiGlu : Output {
  static constexpr int kOutCols = kCols / 2;
  static constexpr bool kFits = kOutCols % 32 == 0;
  using Inputs = float;

  __device__ int first_weight_row(int column, int piece) const { return column * kOutCols + piece * cols; }
  __device__ float fetch(int row, int) const { return norm_factor(row); }

  template <class Octets>
  __device__ void finish(int row, int column, float factor, Octets octet) const {
    if (row >= rows) return;
#pragma unroll
    for (int group = 0; group < kOutCols / 32; ++group) {
      Octet gate = octet(group), up = octet(kOutCols / 32 + group);
#pragma unroll
      for (int i = 0; i < 8; ++i) up.at[i] *= factor * silu_of_twice(0.5f * factor * gate.at[i]);
      up.store(out + offset(row, column * kOutCols + 32 * group));
    }
  }
};

template <int kCols>
struct Residual : Output {
  static constexpr int kOutCols = kCols;
  static constexpr bool kFits = kCols != 192;  // it divides no usual width, and leaves no registers for the residual
  struct Inputs {
    uint4 residual[kCols / 32];
    float factor;
  };
  const bf16* residual;
  float* out_squares;

  __device__ int first_weight_row(int column, int piece) const { return column * kCols + piece * kCols / 2; }

  __device__ Inputs fetch(int row, int column) const {
    Inputs inputs;
#pragma unroll
    for (int group = 0; group < kCols / 32; ++group) {
      inputs.residual[group] = *reinterpret_cast<const uint4*>(residual + offset(row, column * kCols + 32 * group));
    }
    inputs.factor = norm_factor(row);
    return inputs;
  }

  template <class Octets>
  __device__ void finish(int row, int column, const Inputs& inputs, Octets octet) const {
    float sum_of_squares = 0;
#pragma unroll
    for (int group = 0; group < kCols / 32; ++group) {
      Octet total = octet(group);
      const Octet before = Octet::unpack(inputs.residual[group]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        total.at[i] += before.at[i] * inputs.factor;
        sum_of_squares += total.at[i] * total.at[i];
      }
      if (row < rows) total.store(out + offset(row, column * kCols + 32 * group));
    }
    sum_of_squares = quad_sum(sum_of_squares);
    if (row < rows && lane_in_row() == 0) out_squares[static_cast<size_t>(row) * (cols / kCols) + column] = sum_of_squares;
  }
};

}  // namespace path_fast
