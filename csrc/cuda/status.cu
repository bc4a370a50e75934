// C entry points that tell whether the library works here.
#include <cuda_runtime.h>

namespace {

__global__ void probe() {}

}  // namespace

extern "C" {

// Fails if the driver is too old for this build, or the card is not the one it was built for.
int path_fast_probe(int device) {
  cudaFuncAttributes attributes;
  if (auto error = cudaSetDevice(device)) return error;
  return cudaFuncGetAttributes(&attributes, probe);
}

const char* path_fast_error(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }

}  // extern "C"
