// The main loop of one tile, in bf16 and in FP8. `multiply` returns with its last products still running.
#pragma once

#include "octet.cuh"
#include "operands.cuh"

namespace path_fast {

constexpr int kStepBytes = 128;               // of each row, in one stage of the ring
constexpr int kSlab = 64 * kStepBytes / 16;   // from one 64 rows of a stage to the next, in wgmma's units
constexpr int kSlices = 4, kSlice = 32 / 16;  // one wgmma takes 32 bytes of each row

// What FP8 operands have to be multiplied by. Null in bf16.
struct Scales {
  const float* x;       // (rows, blocks along the depth)
  const float* weight;  // one for each row of the weight
};

template <class T>
struct Bf16Loop {
  float total[T::kSlabs][T::kCols / 2];

  template <class Epilogue>
  __device__ Bf16Loop(const Scales&, const Epilogue&, int, int, int) {}

  __device__ void multiply(typename T::Ring& ring, int first_slot, int steps) {
    for (int step = 0; step < steps; ++step) {
      const auto& stage = ring.acquire(first_slot + step);
      const uint64_t x = swizzled_operand(stage.x), weight = swizzled_operand(stage.weight);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; ++k) {
#pragma unroll
        for (int slab = 0; slab < T::kSlabs; ++slab) {
          wgmma(total[slab], x + slab * kSlab + k * kSlice, weight + k * kSlice, step > 0 || k > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring.release(first_slot + step - 1);
    }
  }

  __device__ Octet octet(int slab, int group, int lower) const { return Octet::of(total[slab], group, lower); }
};

// x has a new scale every kBlock terms. Rather than keep a second accumulator, the running sum is converted to each new
// scale in place. The tile is two halves of 64 x 128, and one is converted while the other is being multiplied.
template <class T, int kBlock, int kDepth>
struct Fp8Loop {
  static_assert(T::kRows * T::kCols == 128 * 128);
  static constexpr int kBlocks = kStepBytes / kBlock, kRows = 2 * T::kSlabs;  // in a stage; of this thread
  static constexpr int kSteps = kDepth / kStepBytes;
  float total[2][64];
  float scale[kRows], next_scale[kRows];
  const float *x_scales, *weight_scales[2];
  int row_start[kRows];

  template <class Epilogue>
  __device__ Fp8Loop(const Scales& scales, const Epilogue& epilogue, int row, int column, int) : x_scales(scales.x) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      row_start[i] = min(row + i / 2 * 64 + i % 2 * 8, epilogue.rows - 1) * kSteps * kBlocks;
      scale[i] = next_scale[i] = x_scales[row_start[i]];
    }
#pragma unroll
    for (int piece = 0; piece < 2; ++piece) {
      weight_scales[piece] = scales.weight + epilogue.first_weight_row(column, piece) + threadIdx.x % 4 * 8;
      prefetch(weight_scales[piece] + threadIdx.x / 4 % (T::kPieceRows / 32) * 32);
    }
  }

  __device__ void multiply(typename T::Ring& ring, int first_slot, int) {
#pragma unroll  // in a loop, ptxas cannot tell which half is in flight, and serialises the products
    for (int step = 0; step < kSteps; ++step) {
      const auto& stage = ring.acquire(first_slot + step);
      const uint64_t x = swizzled_operand(stage.x), weight = swizzled_operand(stage.weight);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        float ratio[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          ratio[i] = __fdividef(scale[i], next_scale[i]);
          scale[i] = next_scale[i];
          next_scale[i] = x_scales[row_start[i] + min(step * kBlocks + block + 1, kSteps * kBlocks - 1)];
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int slab = T::kSlabs == 2 ? half : 0, first_col = T::kSlabs == 2 ? 0 : 128 * half;
          if (step > 0 || block > 0) {
            wgmma_wait<1>();
            if (block == 0 && half == 1) ring.release(first_slot + step - 1);
            pin(total[half]);
#pragma unroll
            for (int i = 0; i < 64; ++i) total[half][i] *= ratio[2 * slab + i / 2 % 2];
            pin(total[half]);
          }
          wgmma_fence();
#pragma unroll
          for (int k = block * kSlices / kBlocks; k < (block + 1) * kSlices / kBlocks; ++k) {
            wgmma_e4m3(total[half], x + slab * kSlab + k * kSlice, weight + first_col / 64 * kSlab + k * kSlice,
                       step > 0 || k > 0);
          }
          wgmma_commit();
        }
      }
    }
  }

  __device__ Octet octet(int slab, int group, int lower) const {
    constexpr int kPieceGroups = T::kPieceRows / 32;
    Octet values = Octet::of(total[slab + group / 4], group % 4, lower);
    const Octet factors = Octet::load(weight_scales[group / kPieceGroups] + group % kPieceGroups * 32);
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] *= factors.at[i] * scale[2 * slab + lower];
    return values;
  }
};

}  // namespace path_fast
