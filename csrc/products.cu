// C entry points for the Thinker's products; kernels/hopper.py calls them. They return a cudaError_t.
#include <cudaTypedefs.h>

#include <algorithm>

#include "epilogues.cuh"
#include "launch.cuh"
#include "product.cuh"

namespace path_fast {

struct Product {
  const bf16 *x, *weight;
  bf16* out;
  const float* squares;
  cudaStream_t stream;
  int rows, cols, depth, parts, device, multiprocessors;
  int tile_rows, tile_cols, stages, consumers, cluster;
  float eps;

  Output output(int normed_width) const { return {out, squares, rows, cols, parts, 1.0f / normed_width, eps}; }
};

namespace {

bool encode(CUtensorMap& map, const bf16* base, int rank, const cuuint64_t* sizes, const cuuint64_t* byte_strides,
            const cuuint32_t* box) {
  // Looked up at run time, so that the library links without a driver.
  static const auto encode_tiled = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint32_t unit_steps[5] = {1, 1, 1, 1, 1};
  return encode_tiled && encode_tiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, rank, const_cast<bf16*>(base), sizes,
                                      byte_strides, box, unit_steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

template <class T, class Epilogue>
cudaError_t run(const Product& p, const Epilogue& epilogue) {
  if (p.cols % Epilogue::kOutCols || p.depth % kStep) return cudaErrorInvalidValue;
  if (auto error = cudaSetDevice(p.device)) return error;
  const cuuint64_t depth = p.depth, row = depth * sizeof(bf16), across = p.cols / Epilogue::kOutCols;

  const cuuint64_t x_sizes[] = {depth, static_cast<cuuint64_t>(p.rows)};
  const cuuint32_t x_box[] = {kStep, T::kRows};
  // Three extra dimensions make TMA itself put the rows into the order of weight_row(), so nothing is packed.
  const cuuint64_t weight_sizes[] = {depth, 2, 4, 4, across * T::kCols / 32};
  const cuuint64_t weight_strides[] = {weight_row(1) * row, weight_row(2) * row, weight_row(8) * row, 32 * row};
  const cuuint32_t weight_box[] = {kStep, 2, 4, 4, T::kPieceRows / 32};
  CUtensorMap x, weight;
  if (!encode(x, p.x, 2, x_sizes, &row, x_box) || !encode(weight, p.weight, 5, weight_sizes, weight_strides, weight_box)) {
    return cudaErrorInvalidValue;
  }

  const int tiles = (p.rows + T::kRows * T::kCluster - 1) / (T::kRows * T::kCluster) * across;
  // A lone consumer has nothing to overlap with, so it leaves that to other blocks and takes one tile.
  const int clusters = T::kConsumers == 1 ? tiles : std::min(tiles, p.multiprocessors / T::kCluster);
  return launch(thinker_product<T, Epilogue>, clusters * T::kCluster, T::kThreads, T::kCluster,
                sizeof(typename T::Shared), p.stream, x, weight, p.depth / kStep, epilogue);
}

template <template <int> class Epilogue, class T, class... Rest, class... Fields>
cudaError_t run_matching(const Product& p, const Fields&... fields) {
  if constexpr (Epilogue<T::kCols>::kFits) {
    if (p.tile_rows == T::kRows && p.tile_cols == T::kCols && p.stages == T::kStages && p.consumers == T::kConsumers &&
        p.cluster == T::kCluster) {
      return run<T>(p, Epilogue<T::kCols>{fields...});
    }
  }
  if constexpr (sizeof...(Rest) > 0) return run_matching<Epilogue, Rest...>(p, fields...);
  return cudaErrorInvalidConfiguration;
}

template <template <int> class Epilogue, class... Fields>
cudaError_t dispatch(const Product& p, const Fields&... fields) {
  return run_matching<Epilogue,  // rows, columns, stages, consumers, cluster
                      Tile<128, 192, 5, 2, 2>, Tile<128, 192, 5, 2, 1>, Tile<128, 128, 7, 2, 2>,
                      Tile<128, 128, 7, 2, 1>, Tile<64, 256, 5, 2, 2>, Tile<64, 128, 8, 2, 2>, Tile<64, 128, 8, 2, 1>,
                      Tile<128, 128, 3, 1, 1>, Tile<64, 128, 4, 1, 1>, Tile<64, 64, 8, 1, 1>, Tile<64, 64, 6, 1, 1>,
                      Tile<64, 64, 4, 1, 1>, Tile<64, 32, 8, 1, 1>, Tile<64, 32, 16, 1, 1>>(p, fields...);
}

__global__ void probe() {}

}  // namespace

extern "C" {

int path_fast_qkv_rope(const Product* p, const float* cos, const float* sin, int tokens) {
  return dispatch<QkvRope>(*p, p->output(p->depth), cos, sin, tokens);
}

int path_fast_swiglu(const Product* p) { return dispatch<SwiGlu>(*p, p->output(p->depth)); }

int path_fast_residual_product(const Product* p, const bf16* residual, float* out_squares) {
  return dispatch<Residual>(*p, p->output(p->cols), residual, out_squares);
}

// Fails if the driver is too old for this build, or the card is not the one it was built for.
int path_fast_probe(int device) {
  cudaFuncAttributes attributes;
  if (auto error = cudaSetDevice(device)) return error;
  return cudaFuncGetAttributes(&attributes, probe);
}

const char* path_fast_error(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }

}  // extern "C"

}  // namespace path_fast
