// Just enough of a GPU to run csrc/cuda on a CPU: CUDA's types, and its threads as coroutines.
// One cluster runs at a time, or the whole of a cooperative grid. A thread gives way whenever it has to wait, so a
// deadlock shows as a round without progress.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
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
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= ((uint64_t{high} << 32 | low) >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return word;
}
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

struct Meeting {
  int arrived = 0, generation = 0;
};

struct Thread {
  jmp_buf place;                  // swapcontext would make a system call at every switch
  std::unique_ptr<char[]> stack;  // none until it has started
  unsigned rank, index;
  bool done = false;
  std::function<bool()> ready = [] { return true; };  // asking this is far cheaper than switching to the thread
  // Asynchronous work runs as late as it may, which exposes a buffer that is reused too soon.
  std::deque<std::vector<std::function<void()>>> products{1};
  std::vector<std::function<void()>> copies;
};

struct Block {
  alignas(1024) uint8_t shared[227 * 1024];
  Meeting meetings[16], warp_meetings[32];
  uint32_t mailboxes[2][1024][6];
  std::vector<Thread> threads;
};

inline std::vector<Block> blocks;
inline Meeting whole_cluster;
inline Thread* current;
inline jmp_buf scheduler;
inline std::function<void()> kernel;
inline bool signalled;  // a thread has just told other blocks to go on

inline Block& block() { return blocks[current->rank]; }

template <class Condition>
void wait_until(Condition ready) {
  if (ready()) return;
  current->ready = std::ref(ready);
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

inline void meet(Meeting& meeting, int threads, bool wait = true) {
  const int generation = meeting.generation;
  if (++meeting.arrived == threads) meeting = {0, generation + 1};
  wait_until([&] { return !wait || meeting.generation != generation; });
}

// Every lane posts its words, and `read` may then look at those of the whole warp. A lane can be only one meeting ahead
// of another, so two mailboxes are enough.
template <class Read>
void exchange(std::initializer_list<uint32_t> words, Read read) {
  Meeting& warp = block().warp_meetings[threadIdx.x / 32];
  auto& mailbox = block().mailboxes[warp.generation % 2];
  std::copy(words.begin(), words.end(), mailbox[threadIdx.x]);
  meet(warp, 32);
  read(&mailbox[threadIdx.x / 32 * 32]);
}

inline void start(Block& block, unsigned rank) {
  std::memset(block.shared, 0xFF, sizeof block.shared);  // NaN in every format
  block.threads = std::vector<Thread>(blockDim.x);
  for (unsigned i = 0; i < blockDim.x; ++i) block.threads[i].rank = rank, block.threads[i].index = i;
}

// Returns when the current thread has to wait, or is done.
inline void resume() {
  if (_setjmp(scheduler)) return;
  if (current->stack) _longjmp(current->place, 1);
  constexpr size_t kStack = 64 * 1024;
  current->stack.reset(new char[kStack]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {current->stack.get(), 0, kStack}, context.uc_link = nullptr;
  makecontext(&context, [] { kernel(), current->done = true, _longjmp(scheduler, 1); }, 0);
  setcontext(&context);
}

// Gives each thread that can go on one turn, but stops at a signal. False if none could.
inline bool step(Block& block, unsigned first_block) {
  bool progress = signalled = false;
  for (Thread& thread : block.threads) {
    if (signalled || thread.done || !thread.ready()) continue;
    current = &thread, threadIdx = {thread.index}, blockIdx = {first_block + thread.rank}, progress = true;
    resume();
  }
  return progress;
}

// Blocks run as far apart as they can: each until it is stuck, and the `laggard` only when all others are stuck,
// and only up to its next signal. False on a deadlock.
inline bool run_together(unsigned first_block, unsigned size, unsigned laggard) {
  blocks = std::vector<Block>(size);
  whole_cluster = {};
  for (unsigned rank = 0; rank < size; ++rank) start(blocks[rank], rank);
  for (bool progress = true; std::exchange(progress, false);) {
    for (unsigned rank = 0; rank < size; ++rank) {
      while (rank != laggard && step(blocks[rank], first_block)) progress = true;
    }
    if (progress || laggard >= size) continue;
    for (signalled = false; !signalled && step(blocks[laggard], first_block);) progress = true;
  }
  const auto is_done = [](const Block& each) { return std::ranges::all_of(each.threads, &Thread::done); };
  const bool done = std::ranges::all_of(blocks, is_done);
  blocks.clear();
  return done;
}

}  // namespace machine

inline void __syncthreads() { machine::meet(machine::block().meetings[0], blockDim.x); }
inline void __syncwarp() { machine::meet(machine::block().warp_meetings[threadIdx.x / 32], 32); }

template <class Word>
Word __shfl_sync(unsigned, Word value, int lane) {
  machine::exchange({std::bit_cast<uint32_t>(value)}, [&](auto warp) { value = std::bit_cast<Word>(warp[lane][0]); });
  return value;
}

inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}
