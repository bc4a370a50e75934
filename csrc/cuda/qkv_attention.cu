// The QKV product, RoPE and attention in one kernel, for samples of 65 to 128 tokens. Q, K and V never leave the chip.
//
// A block has one head and a run of samples. It walks down their rows in tiles that pay no heed to where a sample
// ends, so the product has no padding. As in product.cuh, two warpgroups take turns: while one multiplies, the other
// files its tile's rows in shared memory by sample, and attends to each sample that they complete.
#include "dispatch.cuh"

namespace path_fast {
namespace {

constexpr int kHead = 64;

// One head of one sample, in swizzled rows of 128 bytes. wgmma reads on past `v` into `k`, for weights that are zero,
// and past `q`, for results that are dropped.
template <int kKeys>
struct Head {
  uint4 v[kKeys][8], k[kKeys][8], q[kKeys][8];
};

template <int kKeys>
struct Shared {
  using T = Tile<128, 3 * kHead, kKeys <= 88 ? 4 : 3, 2, 1>;
  Head<kKeys> heads[2];  // 64 rows hold at most the end of one sample and the start of the next
  typename T::Ring ring;
};

struct Run {
  int head, top, end, tiles;

  __device__ Run(const QkvRope<kHead>& p) {
    const int heads = p.cols / kHead, runs = gridDim.x / heads, run = blockIdx.x / heads, batch = p.rows / p.tokens;
    head = blockIdx.x % heads, top = run * batch / runs * p.tokens, end = (run + 1) * batch / runs * p.tokens;
    tiles = (end - top + 127) / 128;
  }
};

// A lane's 16 channels of a row go side by side, which keeps its stores out of each other's banks. Queries and keys
// share that order, so their product cannot tell, and for the values `Queries::store` undoes it.
__device__ void put(uint4 (&row)[8], int token, const Octet& first, const Octet& second) {
  row[threadIdx.x % 4 * 2 ^ token % 8] = first.pack(), row[(threadIdx.x % 4 * 2 + 1) ^ token % 8] = second.pack();
}

template <int kKeys, class Octets>
__device__ void file_row(Head<kKeys>& head, const QkvRope<kHead>& p, int token, float factor, Octets octet) {
  Octet cos = Octet::load_pairs(p.cos + token * kHead / 2), sin = Octet::load_pairs(p.sin + token * kHead / 2);
#pragma unroll
  for (int i = 0; i < 8; ++i) cos.at[i] *= factor, sin.at[i] *= factor;
#pragma unroll
  for (int part = 0; part < 3; ++part) {
    Octet first = octet(2 * part), second = octet(2 * part + 1);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float u = first.at[i], v = second.at[i];
      first.at[i] = part < 2 ? u * cos.at[i] - v * sin.at[i] : u * factor;
      second.at[i] = part < 2 ? v * cos.at[i] + u * sin.at[i] : v * factor;
    }
    put((part == 0 ? head.q : part == 1 ? head.k : head.v)[token], token, first, second);
  }
}

// Attention for 64 queries, whose scores stay in registers. `score` and `mix` return with their products running.
template <int kKeys>
struct Queries {
  static constexpr int kPairs = (kKeys + 15) / 16 * 4;
  float scores[kKeys / 2] = {}, mixed[kHead / 2], totals[2];
  uint32_t weights[kPairs];

  __device__ void score(const Head<kKeys>& head, int first) {
    const uint64_t q = swizzled_operand(head.q[first]), k = swizzled_operand(head.k);
    pin(scores);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) wgmma(scores, q + slice * kSlice, k + slice * kSlice, slice > 0);
    wgmma_commit();
  }

  __device__ void mix(const Head<kKeys>& head, int tokens) {
    constexpr float kScale = 1.4426950408889634f / 8;  // log2(e) / sqrt(64)
    pin(scores);
    float peaks[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int key = i / 4 * 8 + i % 2;  // in the first of a row's four lanes
      if (key >= 64 && key >= tokens - static_cast<int>(threadIdx.x % 4 * 2)) scores[i] = -INFINITY;
      peaks[i / 2 % 2] = fmaxf(peaks[i / 2 % 2], scores[i]);
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) peaks[lower] = kScale * quad_max(peaks[lower]), totals[lower] = 0;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const auto weight = [&](int i) { return i < kKeys / 2 ? fast_exp2(scores[i] * kScale - peaks[pair % 2]) : 0; };
      const float left = weight(2 * pair), right = weight(2 * pair + 1);
      weights[pair] = pack_bf16(left, right), totals[pair % 2] += left + right;
    }
    const uint64_t v = swizzled_operand(head.v);
#pragma unroll
    for (float& sum : mixed) sum = 0;
    pin(mixed);
    wgmma_fence();
#pragma unroll
    for (int pair = 0; pair < kPairs; pair += 4) {
      const uint4 sixteen_keys = {weights[pair], weights[pair + 1], weights[pair + 2], weights[pair + 3]};
      wgmma_untransposed(mixed, sixteen_keys, v + pair * 4 * kStepBytes / 16, pair > 0);
    }
    wgmma_commit();
  }

  // `to` is this lane's first octet in its upper row, and so many rows of the sample are left from there.
  __device__ void store(bf16* to, int cols, int rows_left) {
    pin(mixed);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float factor = __fdividef(1, quad_sum(totals[lower]));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Octet result;
#pragma unroll
        for (int i = 0; i < 8; ++i) result.at[i] = factor * mixed[i / 2 * 8 + 4 * half + 2 * lower + i % 2];
        if (8 * lower < rows_left) result.store(to + 8 * lower * cols + 32 * half);
      }
    }
  }
};

template <int kKeys>
__device__ void attend(const Head<kKeys>& head, const QkvRope<kHead>& p, bf16* to, int query) {
#if OVERLAP
  if constexpr (kKeys <= 88) {
    Queries<kKeys> upper, lower;
    upper.score(head, 0), lower.score(head, 64);
    wgmma_wait<1>();
    upper.mix(head, p.tokens);
    wgmma_wait<1>();
    lower.mix(head, p.tokens);
    wgmma_wait<1>();
    upper.store(to + query * p.cols, p.cols, p.tokens - query);
    wgmma_wait<0>();
    lower.store(to + (64 + query) * p.cols, p.cols, p.tokens - 64 - query);
    return;
  }
#endif
#pragma unroll 1
  for (int first = 0; first < 128; first += 64) {
    Queries<kKeys> queries;
    queries.score(head, first);
    wgmma_wait<0>();
    queries.mix(head, p.tokens);
    wgmma_wait<0>();
    queries.store(to + (first + query) * p.cols, p.cols, p.tokens - first - query);
  }
}

template <int kKeys>
__device__ void consume(Shared<kKeys>& shared, const QkvRope<kHead>& p, const Run& run, int steps, int consumer) {
  const int row_in_slab = threadIdx.x % kWarpgroup / 32 * 16 + threadIdx.x % 32 / 4;
  await_inputs();

  for (int turn = consumer; turn < run.tiles; turn += 2) {
    const int top = run.top + 128 * turn;
    float squares[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) squares[i] = p.fetch_squares(top + row_in_slab + i / 2 * 64 + i % 2 * 8);
    Bf16Loop<typename Shared<kKeys>::T> loop({}, p, 0, 0, steps);
#pragma unroll
    for (int i = 0; i < 192; ++i) loop.total[i / 96][i % 96] = 0;
    pin(loop.total[0]), pin(loop.total[1]);

    if (turn > 0) named_sync(1 + consumer, 2 * kWarpgroup);
    loop.multiply(shared.ring, turn * steps, steps);
    if (turn + 1 < run.tiles) named_arrive(2 - consumer, 2 * kWarpgroup);
    wgmma_wait<0>();
    shared.ring.release((turn + 1) * steps - 1);
    pin(loop.total[0]), pin(loop.total[1]);

    if (turn > 0) named_sync(3 + consumer, 2 * kWarpgroup);
#pragma unroll
    for (int slab = 0; slab < 2; ++slab) {
      const int first_row = top + 64 * slab, sample = first_row / p.tokens, start = sample * p.tokens;
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const int from_start = first_row + row_in_slab + 8 * lower - start, is_next = from_start >= p.tokens;
        file_row(shared.heads[(sample + is_next) % 2], p, from_start - is_next * p.tokens,
                 p.norm_factor(squares[2 * slab + lower]), [&](int group) { return loop.octet(slab, group, lower); });
      }
      publish_to_wgmma();
      if (start + p.tokens <= min(first_row + 64, run.end)) {
        named_sync(5 + consumer, kWarpgroup);
        attend(shared.heads[sample % 2], p, p.out + p.offset(start, run.head * kHead), row_in_slab);
        named_sync(5 + consumer, kWarpgroup);
      }
    }
    if (turn + 1 < run.tiles) named_arrive(4 - consumer, 2 * kWarpgroup);
  }
}

template <int kKeys>
__global__ void __launch_bounds__(3 * kWarpgroup, 1)
    thinker_qkv_attention(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap weight, int steps,
                          const QkvRope<kHead> p) {
  using T = typename Shared<kKeys>::T;
  auto& shared = shared_memory<Shared<kKeys>>();
  auto& ring = shared.ring;
  if (threadIdx.x < T::kStages) ring.init(threadIdx.x), Barrier::publish_inits();
  // The rows past a sample's end are never written, and even a weight of zero must not meet a NaN.
  for (int i = threadIdx.x; i < 2 * 2 * kKeys * 8; i += blockDim.x) (&shared.heads[i % 2].v[0][0])[i / 2] = {};
  publish_to_wgmma();
  __syncthreads();

  const Run run(p);
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / kWarpgroup, 0);  // the shuffle proves it uniform
  if (warpgroup == 2) {
    shrink_registers<24>();
    if (threadIdx.x % kWarpgroup > 0) return;
    const auto load_weight = [&](int stage, int step) {
      ring.full[stage].arrive_expecting(sizeof(typename T::Stage));
#pragma unroll
      for (int part = 0; part < 3; ++part) {
        tma_load_2d(ring.stages[stage].weight[part * kHead], weight, ring.full[stage], step * kStepBytes,
                    part * p.cols + run.head * kHead);
      }
    };
    const int early = min(steps, T::kStages);
    prefetch_map(x);
    for (int step = 0; step < early; ++step) load_weight(step, step);
    await_inputs();
    for (int turn = 0, slot = 0; turn < run.tiles; ++turn) {
      for (int step = 0; step < steps; ++step, ++slot) {
        const int stage = slot % T::kStages;
        if (slot >= T::kStages) ring.empty[stage].wait((slot / T::kStages - 1) & 1);
        if (slot >= early) load_weight(stage, step);
        tma_load_2d(ring.stages[stage].x, x, ring.full[stage], step * kStepBytes, run.top + 128 * turn);
      }
    }
  } else {
    grow_registers<240>();
    consume(shared, p, run, steps, warpgroup);
  }
}

template <int kKeys>
cudaError_t run(const Product& p, const QkvRope<kHead>& output) {
  const uint64_t row = p.depth * sizeof(bf16);
  const uint64_t x_sizes[] = {row, static_cast<uint64_t>(p.rows)}, weight_sizes[] = {row, 3ull * p.cols};
  const uint32_t x_box[] = {kStepBytes, 128}, weight_box[] = {kStepBytes, kHead};
  CUtensorMap x, weight;
  if (row % kStepBytes || !describe(x, p.queue.device, p.x, 2, x_sizes, &row, x_box) ||
      !describe(weight, p.queue.device, p.weight, 2, weight_sizes, &row, weight_box)) {
    return cudaErrorInvalidValue;
  }
  const int heads = p.cols / kHead, runs = std::clamp(p.queue.multiprocessors / heads, 1, p.rows / output.tokens);
  return launch(thinker_qkv_attention<kKeys>, heads * runs, 3 * kWarpgroup, 1, sizeof(Shared<kKeys>), p.queue, x,
                weight, static_cast<int>(row / kStepBytes), output);
}

}  // namespace

extern "C" int path_fast_qkv_attention(const Product* p, const float* cos, const float* sin, int tokens) {
  const QkvRope<kHead> output{p->output(p->depth), cos, sin, tokens};
  if (tokens <= 64 || tokens > 128) return cudaErrorInvalidValue;
  return (tokens <= 88 ? run<88> : tokens <= 104 ? run<104> : run<128>)(*p, output);
}

}  // namespace path_fast
