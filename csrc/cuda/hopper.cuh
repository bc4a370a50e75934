// Thin names for the sm_90a instructions that the kernels use. The PTX manual describes each under the same mnemonic.
// All inline PTX is here, and all CUDA host calls are in launch.cuh: tests/emulator replaces the two to run on a CPU.
#pragma once

#include <cuda.h>
#include <cuda_bf16.h>

#include <cstdint>

namespace path_fast {

using bf16 = __nv_bfloat16;

constexpr int kWarpgroup = 128;  // threads that issue one wgmma together

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <class Layout>
__device__ Layout& shared_memory() {
  extern __shared__ __align__(1024) uint8_t memory[];  // TMA's swizzle repeats every 1024 bytes
  return *reinterpret_cast<Layout*>(memory);
}

__device__ inline uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline uint16_t pack_e4m3(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline uint32_t add_bf16_pairs(uint32_t a, uint32_t b) {
  asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Dependent launch, as in kernels/launch.py: nothing that the previous kernel wrote may be touched before this.
__device__ inline void await_inputs() {
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
}

__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory"); }

__device__ inline void named_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ inline void named_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A barrier in shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
  uint64_t word;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }

  __device__ static void publish_inits() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives at this barrier's twin in block `rank` of the cluster.
  __device__ void arrive_at(int rank) {
    asm volatile(
        "{ .reg .b32 twin;\n"
        "mapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// A count in global memory by which blocks hand each other results. It has a cache line to itself, and may wrap around.
struct alignas(128) Counter {
  uint32_t count;

  // Publishes this thread's stores, and those of every thread that it has met at a barrier since they were made.
  __device__ void increment() { asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(&count) : "memory"); }

  // Fails the launch rather than wait for ever. It counts polls and not time, which also passes while another process
  // has the GPU.
  __device__ void wait(uint32_t target) const {
    constexpr int kMostPolls = 1 << 27;  // each is a trip to the L2 cache, so these take tens of seconds
#pragma unroll 1
    for (int poll = 0; poll < kMostPolls; ++poll) {
      uint32_t seen;
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(&count) : "memory");
      if (static_cast<int32_t>(seen - target) >= 0) return;
    }
    __trap();
  }
};

// Written as an assignment, nvcc 13 splits most of these into four stores.
__device__ inline void store_16_bytes(void* global, uint4 value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(value.x), "r"(value.y), "r"(value.z),
               "r"(value.w));
}

__device__ inline void prefetch(const void* global) { asm volatile("prefetch.global.L1 [%0];" ::"l"(global)); }

__device__ inline void copy_async(uint4& shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(&shared)), "l"(global) : "memory");
}

__device__ inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// d += a b^T in one warp, with a 16 x 16 and b 8 x 16. The four values of d lie as in wgmma's accumulator, below.
__device__ inline void mma(float* d, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void tma_load_2d(void* to, const CUtensorMap& map, Barrier& done, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&done)), "r"(inner), "r"(outer)
      : "memory");
}

__device__ inline void tma_load_3d(void* to, const CUtensorMap& map, Barrier& done, int inner, int middle, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&done)), "r"(inner), "r"(middle), "r"(outer)
      : "memory");
}

// The second coordinate is zero. With kBlocks > 1, every block of the cluster receives the box.
template <int kBlocks>
__device__ void tma_load_4d(void* to, const CUtensorMap& map, Barrier& done, int inner, int third, int outer) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, 0, %5, %4}], [%2];" ::"r"(shared_address(to)),
        "l"(&map), "r"(shared_address(&done)), "r"(inner), "r"(outer), "r"(third)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, 0, %5, %4}], [%2], %6;" ::"r"(shared_address(to)),
        "l"(&map), "r"(shared_address(&done)), "r"(inner), "r"(outer), "r"(third), "h"(uint16_t{(1 << kBlocks) - 1})
        : "memory");
  }
}

// Ordinary stores to global memory by this same kernel need this before TMA may read them.
__device__ inline void publish_to_tma() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// Ordinary stores to shared memory need this before wgmma may read them.
__device__ inline void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that wgmma writes its registers late; this keeps their readers behind the wait.
template <int kCount>
__device__ void pin(float (&registers)[kCount]) {
#pragma unroll
  for (float& value : registers) asm volatile("" : "+f"(value)::"memory");
}

// wgmma(d, a, b, add): d = a b^T (+ d), with a 64 x 16 and b N x 16. The size of d, N / 2, selects N.
// Of each 8 columns, lane l of warp w holds 2 (l % 4) and the next, in rows 16 w + l / 4 and 8 further down.
#define PF_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define PF_16(i) PF_4(i), PF_4(i + 4), PF_4(i + 8), PF_4(i + 12)
#define PF_32(i) PF_16(i), PF_16(i + 16)
#define PF_N32 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18"
#define PF_N64 PF_N32 ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define PF_N96 PF_N64 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50"
#define PF_N128 PF_N96 ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define PF_N160 PF_N128 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82"
#define PF_N192 PF_N160 ",%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define PF_N224 PF_N192 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114"
#define PF_N256 PF_N224 ",%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define PF_WGMMA(N, ...)                                                                                     \
  __device__ inline void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, int add) {                         \
    asm volatile(                                                                                            \
        "{ .reg .pred add;\n setp.ne.b32 add, %2, 0;\n"                                                      \
        "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" PF_N##N "}, %0, %1, add, 1, 1, 0, 0; }" \
        : "+l"(a), "+l"(b), "+r"(add), __VA_ARGS__);                                                         \
  }
PF_WGMMA(32, PF_16(0))
PF_WGMMA(64, PF_32(0))
PF_WGMMA(128, PF_32(0), PF_32(32))
PF_WGMMA(256, PF_32(0), PF_32(32), PF_32(64), PF_32(96))

// The same in FP8, with a 64 x 32 and b 128 x 32.
__device__ inline void wgmma_e4m3(float (&d)[64], uint64_t a, uint64_t b, int add) {
  asm volatile(
      "{ .reg .pred add;\n setp.ne.b32 add, %2, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" PF_N128 "}, %0, %1, add, 1, 1; }"
      : "+l"(a), "+l"(b), "+r"(add), PF_32(0), PF_32(32));
}

}  // namespace path_fast
