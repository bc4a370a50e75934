// Host-side plumbing that the entry points share.
#pragma once

#include <cuda_runtime.h>

namespace path_fast {

// A dependent launch: the kernel may start early, and must call await_inputs().
template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int blocks, int threads, int cluster, size_t shared_bytes,
                   cudaStream_t stream, const Arguments&... arguments) {
  if (auto error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes)) return error;
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), shared_bytes, stream, attributes, cluster > 1 ? 2u : 1u};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace path_fast
