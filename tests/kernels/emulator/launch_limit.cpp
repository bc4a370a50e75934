// Runs the real csrc/cuda/launch.cuh against a runtime that only keeps the limit on shared memory, as the driver does.
#include <cuda_runtime.h>

#include <initializer_list>

static int limit = 48 * 1024;

#define cudaSetDevice(device) cudaSuccess
#define cudaFuncSetAttribute(kernel, attribute, bytes) (limit = bytes, cudaSuccess)
#define cudaLaunchKernelEx(config, ...) ((config)->dynamicSmemBytes <= limit ? cudaSuccess : cudaErrorInvalidValue)
#include "../../../csrc/cuda/launch.cuh"

void kernel() {}

// A graph, or another thread, may still hold the large launch when the small one is made.
int main() {
  constexpr int kLarge = 220 * 1024, kMost = 227 * 1024;
  for (int bytes : {kLarge, 1024}) {
    if (path_fast::launch(kernel, 1, 128, 1, bytes, {}) || limit < kLarge || limit > kMost) return 1;
  }
}
