// x @ weight^T for a few hundred rows at most, where a kernel's time is latency and not throughput.
//
// All of a block's weights reach shared memory while the kernel before still runs. What is left afterwards is short:
// eight warps each read an eighth of the depth straight into registers, multiply, and add up their partial sums.
#pragma once

#include "octet.cuh"

namespace path_fast {

template <int kRows_, int kCols_, int kDepth_>
struct SplitTile {
  static constexpr int kRows = kRows_, kCols = kCols_, kDepth = kDepth_;
  static constexpr int kWarps = 8, kThreads = 32 * kWarps;
  static constexpr int kBands = kRows / 16;             // mma covers 16 rows
  static constexpr int kChunks = kDepth / kWarps / 32;  // of 32 terms, in a warp
  static constexpr int kSlots = kCols / 8 * (kChunks > kBands ? kChunks : kBands);
  using Shared = uint4[kSlots][kThreads];  // each thread's own: first its weights, then its partial sums
};

template <class T, class Epilogue>
__global__ void __launch_bounds__(T::kThreads, 2)
    thinker_split_product(const bf16* x, const bf16* weight, const Epilogue epilogue) {
  auto& slots = shared_memory<typename T::Shared>();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int across = epilogue.cols / Epilogue::kOutCols, top = blockIdx.x / across * T::kRows,
            column = blockIdx.x % across;
  // A lane takes 8 neighbouring terms where mma expects them in scattered pairs. Both operands do, so the sum is the
  // same.
  const int first_term = warp * T::kChunks * 32 + lane % 4 * 8;

#pragma unroll
  for (int n = 0; n < T::kCols / 8; ++n) {
    const int row = epilogue.first_weight_row(column, n / 4) + weight_row(n % 4 * 8 + lane / 4);
#pragma unroll
    for (int chunk = 0; chunk < T::kChunks; ++chunk) {
      copy_async(slots[n * T::kChunks + chunk][threadIdx.x], weight + row * T::kDepth + first_term + 32 * chunk);
    }
  }
  await_inputs();

  uint4 terms[2 * T::kBands][T::kChunks];
#pragma unroll
  for (int i = 0; i < 2 * T::kBands * T::kChunks; ++i) {
    const size_t row = min(top + i / T::kChunks * 8 + lane / 4, epilogue.rows - 1);
    terms[i / T::kChunks][i % T::kChunks] =
        *reinterpret_cast<const uint4*>(x + row * T::kDepth + first_term + i % T::kChunks * 32);
  }
  const bool finishes = warp < 2 * T::kBands;  // 8 rows each
  typename Epilogue::Inputs inputs;
  if (finishes) inputs = epilogue.fetch(top + 8 * warp + lane / 4, column);
  await_copies();

  float total[T::kBands][T::kCols / 2] = {};
#pragma unroll
  for (int chunk = 0; chunk < T::kChunks; ++chunk) {
#pragma unroll
    for (int n = 0; n < T::kCols / 8; ++n) {
      const uint4 w = slots[n * T::kChunks + chunk][threadIdx.x];
#pragma unroll
      for (int band = 0; band < T::kBands; ++band) {
        const uint4 upper = terms[2 * band][chunk], lower = terms[2 * band + 1][chunk];
        mma(&total[band][4 * n], {upper.x, lower.x, upper.y, lower.y}, {w.x, w.y});
        mma(&total[band][4 * n], {upper.z, lower.z, upper.w, lower.w}, {w.z, w.w});
      }
    }
  }

  // Two slots hold an octet, and a finishing lane reads the octets of its namesakes in all warps.
  const auto sums = [&](int rows, int group, int half) { return &slots[(rows * T::kCols / 32 + group) * 2 + half][0]; };
#pragma unroll
  for (int i = 0; i < 2 * T::kBands * T::kCols / 32; ++i) {
    const int rows = i / (T::kCols / 32), group = i % (T::kCols / 32);
    const Octet part = Octet::of(total[rows / 2], group, rows % 2);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto bits = [&](int j) { return __float_as_uint(part.at[4 * half + j]); };
      sums(rows, group, half)[threadIdx.x] = {bits(0), bits(1), bits(2), bits(3)};
    }
  }
  __syncthreads();
  if (!finishes) return;

  epilogue.finish(top + 8 * warp + lane / 4, column, inputs, [&](int group) {
    Octet sum = {};
#pragma unroll
    for (int i = 0; i < 2 * T::kWarps; ++i) {
      const uint4 part = sums(warp, group, i % 2)[i / 2 * 32 + lane];
      const uint32_t bits[4] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) sum.at[i % 2 * 4 + j] += __uint_as_float(bits[j]);
    }
    return sum;
  });
}

}  // namespace path_fast
