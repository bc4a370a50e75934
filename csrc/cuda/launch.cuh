// Host-side plumbing that the entry points share.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime.h>

namespace path_fast {

// Where a kernel runs; `queue` in kernels/hopper.py fills it in.
struct Queue {
  cudaStream_t stream;
  int device, multiprocessors;
};

// A tensor for TMA. It counts bytes, so that it serves both precisions.
inline bool describe(CUtensorMap& map, int device, const void* base, int rank, const cuuint64_t* sizes,
                     const cuuint64_t* strides, const cuuint32_t* box) {
  // Looked up at run time, so that the library links without a driver.
  static const auto encode_tiled = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint32_t unit_steps[5] = {1, 1, 1, 1, 1};
  // The driver wants a context, which a new thread lacks until it sets a device.
  if (cudaSetDevice(device) != cudaSuccess || !encode_tiled) return false;
  return encode_tiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, rank, const_cast<void*>(base), sizes, strides, box,
                      unit_steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

template <class... Parameters, class... Arguments>
cudaError_t launch_as(const cudaLaunchConfig_t& config, int device, void (*kernel)(Parameters...),
                      const Arguments&... arguments) {
  if (auto error = cudaSetDevice(device)) return error;
  // The limit belongs to the kernel, so a launch that set its own size would lower it for other threads and for graphs.
  constexpr int kMostSharedBytes = 227 * 1024;
  if (auto error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes))
    return error;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// A dependent launch: the kernel may start early, and must call await_inputs().
template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int blocks, int threads, int cluster, size_t shared_bytes,
                   Queue queue, const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), shared_bytes,
                                     queue.stream, attributes,    cluster > 1 ? 2u : 1u};
  return launch_as(config, queue.device, kernel, arguments...);
}

// A cooperative launch: all blocks run at the same time, so they may wait for each other. The driver refuses one that
// could never fit.
template <class... Parameters, class... Arguments>
cudaError_t launch_together(void (*kernel)(Parameters...), int blocks, int threads, size_t shared_bytes, Queue queue,
                            const Arguments&... arguments) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeCooperative;
  attribute.val.cooperative = 1;
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), shared_bytes, queue.stream, &attribute, 1};
  return launch_as(config, queue.device, kernel, arguments...);
}

}  // namespace path_fast
