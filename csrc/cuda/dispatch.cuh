// From a product's description to the kernel that was instantiated for it.
#pragma once

#include <algorithm>

#include "epilogues.cuh"
#include "launch.cuh"
#include "product.cuh"
#include "split_product.cuh"
#include "weight_map.cuh"

namespace path_fast {

// kernels/hopper_products.py mirrors this struct.
struct Product {
  Queue queue;
  const void *x, *weight;
  Scales scales;
  bf16* out;
  uint8_t* out_e4m3;
  float* out_scales;
  const float* squares;
  int rows, cols, depth, parts;
  int scale_block;  // terms that share a scale of x; 0 in bf16
  int tile_rows, tile_cols, stages, consumers, cluster;
  float eps;

  Output output(int normed_width) const {
    return {out, squares, rows, cols, parts, 1.0f / normed_width, eps, out_e4m3, out_scales};
  }
};

// An instantiation of thinker_product.
template <int kRows, int kCols_, int kStages, int kConsumers = 1, int kCluster = 1, int kScaleBlock = 0, int kDepth = 0>
struct Pipelined {
  static constexpr int kCols = kCols_;
  using T = Tile<kRows, kCols, kStages, kConsumers, kCluster>;
  using Loop = std::conditional_t<kScaleBlock == 0, Bf16Loop<T>, Fp8Loop<T, kScaleBlock, kDepth>>;

  static bool matches(const Product& p) {
    return p.tile_rows == kRows && p.tile_cols == kCols && p.stages == kStages && p.consumers == kConsumers &&
           p.cluster == kCluster && p.scale_block == kScaleBlock && (kScaleBlock == 0 || p.depth == kDepth);
  }

  template <class Epilogue>
  static cudaError_t run(const Product& p, const Epilogue& epilogue) {
    const uint64_t row = p.depth * (kScaleBlock ? 1 : sizeof(bf16)), across = p.cols / Epilogue::kOutCols;
    const uint64_t x_sizes[] = {row, static_cast<uint64_t>(p.rows)};
    const uint32_t x_box[] = {kStepBytes, kRows};
    CUtensorMap x, weight;
    if (row % kStepBytes || !describe(x, p.queue.device, p.x, 2, x_sizes, &row, x_box) ||
        !describe_weight(weight, p.queue.device, p.weight, across * kCols, row)) {
      return cudaErrorInvalidValue;
    }

    const int tiles = (p.rows + kRows * kCluster - 1) / (kRows * kCluster) * across;
    // A lone consumer has nothing to overlap with, so it leaves that to other blocks and takes one tile.
    const int clusters = kConsumers == 1 ? tiles : std::min(tiles, p.queue.multiprocessors / kCluster);
    return launch(thinker_product<T, Loop, Epilogue>, clusters * kCluster, T::kThreads, kCluster,
                  sizeof(typename T::Ring), p.queue, x, weight, static_cast<int>(row / kStepBytes), p.scales, epilogue);
  }
};

// An instantiation of thinker_split_product, which a tile without stages asks for.
template <int kRows, int kCols_, int kDepth>
struct Split {
  static constexpr int kCols = kCols_;
  using T = SplitTile<kRows, kCols, kDepth>;

  static bool matches(const Product& p) {
    return p.tile_rows == kRows && p.tile_cols == kCols && p.stages == 0 && p.depth == kDepth && p.scale_block == 0;
  }

  template <class Epilogue>
  static cudaError_t run(const Product& p, const Epilogue& epilogue) {
    const int tiles = (p.rows + kRows - 1) / kRows * (p.cols / Epilogue::kOutCols);
    return launch(thinker_split_product<T, Epilogue>, tiles, T::kThreads, 1, sizeof(typename T::Shared), p.queue,
                  static_cast<const bf16*>(p.x), static_cast<const bf16*>(p.weight), epilogue);
  }
};

// Runs the first of the kernels that matches. `fields` initialise its epilogue.
template <template <int> class Epilogue, class Kernel, class... Others, class... Fields>
cudaError_t dispatch(const Product& p, const Fields&... fields) {
  if (Kernel::matches(p)) {
    if (p.cols % Epilogue<Kernel::kCols>::kOutCols) return cudaErrorInvalidValue;
    return Kernel::run(p, Epilogue<Kernel::kCols>{fields...});
  }
  if constexpr (sizeof...(Others) > 0) return dispatch<Epilogue, Others...>(p, fields...);
  return cudaErrorInvalidConfiguration;
}

}  // namespace path_fast
