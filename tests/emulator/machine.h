// Just enough of a GPU to run csrc/ on a CPU: CUDA's types, and its threads as coroutines.
// One cluster runs at a time. A thread gives way whenever it has to wait, so a deadlock shows as a round without
// progress.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(8) ushort4 {
  uint16_t x, y, z, w;
};
struct Index {
  unsigned x;
};
using std::min;

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

struct Meeting {
  int arrived = 0, generation = 0;
};

struct Block {
  alignas(1024) uint8_t shared[227 * 1024];
  std::map<int, Meeting> meetings;  // named barriers, and one for each warp from 100 on
  uint32_t mailbox[1024][6];
};

struct Thread {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  unsigned rank, index;
  bool done = false;
  // Asynchronous work runs as late as it may, which exposes a buffer that is reused too soon.
  std::deque<std::vector<std::function<void()>>> products{1};
  std::vector<std::function<void()>> copies;
};

inline std::vector<Block> blocks;
inline Meeting whole_cluster;
inline Thread* current;
inline ucontext_t scheduler;
inline std::function<void()> kernel;
inline bool progress;

inline Block& block() { return blocks[current->rank]; }

template <class Condition>
void wait_until(Condition ready) {
  while (!ready()) swapcontext(&current->context, &scheduler);
  progress = true;
}

inline void meet(Meeting& meeting, int threads, bool wait = true) {
  const int generation = meeting.generation;
  if (++meeting.arrived == threads) meeting = {0, generation + 1};
  wait_until([&] { return !wait || meeting.generation != generation; });
}

// Every lane posts its words, and `read` may then look at those of the whole warp.
template <class Read>
void exchange(std::initializer_list<uint32_t> words, Read read) {
  std::copy(words.begin(), words.end(), block().mailbox[threadIdx.x]);
  meet(block().meetings[100 + threadIdx.x / 32], 32);
  read(&block().mailbox[threadIdx.x / 32 * 32]);
  meet(block().meetings[100 + threadIdx.x / 32], 32);
}

// False on a deadlock.
inline bool run_cluster(unsigned first_block, unsigned size) {
  constexpr size_t kStack = 64 * 1024;
  blocks = std::vector<Block>(size);
  for (Block& each : blocks) std::memset(each.shared, 0xFF, sizeof each.shared);  // NaN in every format
  whole_cluster = {};
  std::vector<Thread> threads(size * blockDim.x);
  for (unsigned i = 0; i < threads.size(); ++i) {
    Thread& thread = threads[i];
    thread.rank = i / blockDim.x, thread.index = i % blockDim.x, thread.stack.reset(new char[kStack]);
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, kStack}, thread.context.uc_link = &scheduler;
    makecontext(&thread.context, [] { kernel(), current->done = progress = true; }, 0);
  }
  for (progress = true; std::exchange(progress, false);) {
    for (Thread& thread : threads) {
      current = &thread, threadIdx = {thread.index}, blockIdx = {first_block + thread.rank};
      if (!thread.done) swapcontext(&scheduler, &thread.context);
    }
  }
  return std::ranges::all_of(threads, &Thread::done);
}

}  // namespace machine

inline void __syncthreads() { machine::meet(machine::block().meetings[0], blockDim.x); }

template <class Word>
Word __shfl_sync(unsigned, Word value, int lane) {
  machine::exchange({std::bit_cast<uint32_t>(value)}, [&](auto warp) { value = std::bit_cast<Word>(warp[lane][0]); });
  return value;
}

inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}
