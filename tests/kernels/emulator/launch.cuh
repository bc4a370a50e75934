// Stands in for csrc/cuda/launch.cuh.
#pragma once

#include "hopper.cuh"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration, kDeadlock };

extern "C" __attribute__((weak)) const char* path_fast_error(int error) {
  const char* names[] = {"no error", "invalid argument", "invalid configuration", "deadlock"};
  return names[error];
}

extern "C" {
__attribute__((weak)) unsigned emulated_laggard = 0;  // of a cooperative launch
}

namespace path_fast {

struct Queue {
  void* stream;
  int device, multiprocessors;
};

inline bool describe(CUtensorMap& map, int, const void* base, int rank, const uint64_t* sizes, const uint64_t* strides,
                     const uint32_t* box) {
  map = {static_cast<const uint8_t*>(base), rank};
  std::copy_n(sizes, rank, map.sizes), std::copy_n(strides, rank - 1, map.strides), std::copy_n(box, rank, map.box);
  // The rules of cuTensorMapEncodeTiled in cuda.h, for bytes with the 128-byte swizzle and no interleave.
  bool obeys = rank >= 1 && rank <= 5 && reinterpret_cast<uintptr_t>(base) % 16 == 0 && box[0] % 16 == 0 && box[0] <= 128;
  for (int axis = 0; axis < rank; ++axis) {
    obeys &= sizes[axis] > 0 && sizes[axis] <= 1ull << 32 && box[axis] > 0 && box[axis] <= 256;
    if (axis + 1 == rank) break;
    const uint64_t inner = axis ? strides[axis - 1] : 1;
    obeys &= strides[axis] % 16 == 0 && strides[axis] < 1ull << 40;
    obeys &= strides[axis] % inner == 0 && strides[axis] >= inner * sizes[axis];
  }
  return obeys;
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int blocks, int threads, int cluster, size_t shared_bytes, Queue,
                   const Arguments&... arguments) {
  if (shared_bytes > sizeof(machine::Block::shared) || blocks % cluster) return cudaErrorInvalidConfiguration;
  gridDim = {unsigned(blocks)}, blockDim = {unsigned(threads)};
  machine::kernel = [&] { kernel(arguments...); };
  for (int first = 0; first < blocks; first += cluster) {
    if (!machine::run_together(first, cluster, cluster)) return kDeadlock;
  }
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t launch_together(void (*kernel)(Parameters...), int blocks, int threads, size_t shared_bytes, Queue,
                            const Arguments&... arguments) {
  if (shared_bytes > sizeof(machine::Block::shared)) return cudaErrorInvalidConfiguration;
  gridDim = {unsigned(blocks)}, blockDim = {unsigned(threads)};
  machine::kernel = [&] { kernel(arguments...); };
  return machine::run_together(0, blocks, emulated_laggard) ? cudaSuccess : kDeadlock;
}

}  // namespace path_fast
