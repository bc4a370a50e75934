// What becomes of a finished tile in each of the block's products. kernels/ has the same in Triton.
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
  uint8_t* out_e4m3;  // null unless the next product is in FP8
  float* out_scales;

  __device__ static int lane_in_row() { return threadIdx.x % 4; }

  __device__ size_t offset(int row, int left) const {
    return static_cast<size_t>(min(row, rows - 1)) * cols + left + 8 * lane_in_row();
  }

  // This lane's share of a row's squares. With the usual four parts nothing here waits for the load.
  __device__ float fetch_squares(int row) const {
    const float* mine = squares + static_cast<size_t>(min(row, rows - 1)) * parts + lane_in_row();
    const auto part = [&](int first) { return first + lane_in_row() < parts ? mine[first] : 0.0f; };
    return parts <= 4 ? part(0) : part(0) + part(4) + part(8) + part(12);
  }

  __device__ float norm_factor(float fetched) const {
    return parts > 0 ? rsqrtf(quad_sum(fetched) * inverse_width + eps) : 1.0f;
  }

  // The tile's share of a row in FP8, with a scale of its own (kernels/quantized.py).
  template <int kGroups>
  __device__ void quantize(int row, int column, const Octet (&values)[kGroups]) const {
    float peak = 1e-6f;
#pragma unroll
    for (int i = 0; i < 8 * kGroups; ++i) peak = fmaxf(peak, fabsf(values[i / 8].at[i % 8]));
    const float scale = quad_max(peak) * (1 / 448.0f), factor = __fdividef(1, scale);
    if (row >= rows) return;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      values[group].store_e4m3(out_e4m3 + offset(row, 32 * (column * kGroups + group)), factor);
    }
    if (lane_in_row() == 0) out_scales[static_cast<size_t>(row) * (cols / (32 * kGroups)) + column] = scale;
  }
};

template <int kCols>
struct QkvRope : Output {
  static constexpr int kOutCols = kCols, kHead = 64;
  using Inputs = float;
  const float *cos, *sin;  // (tokens, kHead / 2)
  int tokens;

  __device__ int first_weight_row(int column, int piece) const { return column * kCols + piece * kCols / 2; }
  __device__ int angle(int row) const { return row % tokens * (kHead / 2) + 8 * lane_in_row(); }

  __device__ float fetch(int row, int) const {
    prefetch(cos + angle(row)), prefetch(sin + angle(row));
    return fetch_squares(row);
  }

  template <class Octets>
  __device__ void finish(int row, int column, float fetched, Octets octet) const {
    const float factor = norm_factor(fetched);
    if (row >= rows) return;
    rotate(row, column, factor, Octet::load(cos + angle(row)), Octet::load(sin + angle(row)), octet);
  }

  template <class Octets>
  __device__ void rotate(int row, int column, float factor, Octet c, Octet s, Octets octet) const {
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
  using Inputs = float;

  __device__ int first_weight_row(int column, int piece) const { return column * kOutCols + piece * cols; }
  __device__ float fetch(int row, int) const { return fetch_squares(row); }

  template <class Octets>
  __device__ void finish(int row, int column, float fetched, Octets octet) const {
    const float factor = norm_factor(fetched);
    Octet hidden[kOutCols / 32];
#pragma unroll
    for (int group = 0; group < kOutCols / 32; ++group) {
      const Octet gate = octet(group), up = octet(kOutCols / 32 + group);
#pragma unroll
      for (int i = 0; i < 8; ++i) hidden[group].at[i] = factor * up.at[i] * silu_of_twice(0.5f * factor * gate.at[i]);
      if (!out_e4m3 && row < rows) hidden[group].store(out + offset(row, column * kOutCols + 32 * group));
    }
    if (out_e4m3) quantize(row, column, hidden);
  }
};

// Recomputes gate and up, and writes their gradients side by side, times the norm's factor.
template <int kCols>
struct SwiGluBackward : SwiGlu<kCols> {
  static constexpr int kGroups = kCols / 64;
  struct Inputs {
    uint4 grad[kGroups];
    float squares;
  };
  const bf16* grad;

  __device__ Inputs fetch(int row, int column) const {
    Inputs inputs;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      inputs.grad[group] = *reinterpret_cast<const uint4*>(grad + this->offset(row, 32 * (column * kGroups + group)));
    }
    inputs.squares = this->fetch_squares(row);
    return inputs;
  }

  template <class Octets>
  __device__ void finish(int row, int column, const Inputs& inputs, Octets octet) const {
    const float factor = this->norm_factor(inputs.squares);
    if (row >= this->rows) return;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      Octet gate = octet(group), up = octet(kGroups + group);
      const Octet given = Octet::unpack(inputs.grad[group]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float g = factor * gate.at[i], sigmoid = 0.5f * fast_tanh(0.5f * g) + 0.5f;
        const float shared = factor * given.at[i] * sigmoid;
        gate.at[i] = shared * factor * up.at[i] * (1 + g - g * sigmoid);
        up.at[i] = shared * g;
      }
      bf16* to = this->out + static_cast<size_t>(row) * this->cols + this->offset(row, 32 * (column * kGroups + group));
      gate.store(to), up.store(to + this->cols);
    }
  }
};

template <int kCols>
struct Residual : Output {
  static constexpr int kOutCols = kCols;
  struct Inputs {
    uint4 residual[kCols / 32];
    float squares;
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
    inputs.squares = fetch_squares(row);
    return inputs;
  }

  template <class Octets>
  __device__ void finish(int row, int column, const Inputs& inputs, Octets octet) const {
    const float factor = norm_factor(inputs.squares);
    Octet totals[kCols / 32];
    float sum_of_squares = 0;
#pragma unroll
    for (int group = 0; group < kCols / 32; ++group) {
      Octet& total = totals[group] = octet(group);
      const Octet before = Octet::unpack(inputs.residual[group]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        total.at[i] += before.at[i] * factor;
        sum_of_squares += total.at[i] * total.at[i];
      }
      if (row < rows) total.store(out + offset(row, column * kCols + 32 * group));
    }
    sum_of_squares = quad_sum(sum_of_squares);
    if (row < rows && lane_in_row() == 0)
      out_squares[static_cast<size_t>(row) * (cols / kCols) + column] = sum_of_squares;
    if (out_e4m3) quantize(row, column, totals);
  }
};

}  // namespace path_fast
