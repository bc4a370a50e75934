// Attention and the output projection in one kernel, for a few samples of up to 128 tokens. There a launch costs more
// than its work.
//
// A cluster takes 16 queries. Each of its 8 blocks attends with one head, sends the result to all the others, and then
// projects 64 columns as split_product.cuh does. Each warp has 16 of the keys, so no step of it is long.
#include "dispatch.cuh"

namespace path_fast {
namespace {

constexpr int kHeads = 8, kHead = 64, kWidth = kHeads * kHead, kBand = 16;
using T = SplitTile<kBand, kHead, kWidth>;

// What one warp's keys give one query. The padding here and below keeps neighbouring rows in different banks.
struct alignas(64) Partial {
  float4 mixed[kHead / 4];
  float peak, total;
};

struct Shared {
  T::Shared slots;
  Partial partials[T::kWarps][kBand];
  uint4 mixed[kBand][kWidth / 8 + 4];
  Barrier all_heads_in;
};

// No operand is shuffled into mma's layout. Queries and keys share an order of channels, which their product cannot
// see, and the order of the values' channels is such that a lane ends up with two octets of each of its two rows.
struct Keys {
  uint4 queries[2][2], keys[2][2], values[4];
  int count;

  __device__ static int row() { return threadIdx.x % 32 / 4; }
  __device__ static int pair() { return threadIdx.x % 4 * 2; }

  // `head` is the first query channel of the sample's first token. Tokens past its end repeat the last one.
  __device__ Keys(const bf16* head, int first_query, int first_key, int tokens) : count(tokens - first_key) {
    const auto load = [&](int token, int part, int octet) {
      return reinterpret_cast<const uint4*>(head + (min(token, tokens - 1) * 3 + part) * kWidth)[octet];
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      queries[i / 2][i % 2] = load(first_query + i / 2 * 8 + row(), 0, threadIdx.x % 4 + i % 2 * 4);
      keys[i / 2][i % 2] = load(first_key + i / 2 * 8 + row(), 1, threadIdx.x % 4 + i % 2 * 4);
      values[i] = load(first_key + i / 2 * 8 + pair() + i % 2, 2, row());
    }
  }

  __device__ void attend(Partial (&partials)[kBand]) const {
    constexpr float kScale = 1.4426950408889634f / 8;  // log2(e) / sqrt(64)
    float scores[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 upper = queries[0][i / 2], lower = queries[1][i / 2], key = keys[i % 2][i / 2];
      mma(scores[i % 2], {upper.x, lower.x, upper.y, lower.y}, {key.x, key.y});
      mma(scores[i % 2], {upper.z, lower.z, upper.w, lower.w}, {key.z, key.w});
    }

    uint32_t weights[2][2];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float own[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        own[i] = i / 2 * 8 + pair() + i % 2 < count ? kScale * scores[i / 2][2 * lower + i % 2] : -INFINITY;
      }
      const float peak = quad_max(fmaxf(fmaxf(own[0], own[1]), fmaxf(own[2], own[3])));
#pragma unroll
      for (float& score : own) score = fast_exp2(score - peak);
      weights[0][lower] = pack_bf16(own[0], own[1]), weights[1][lower] = pack_bf16(own[2], own[3]);
      const float total = quad_sum(own[0] + own[1] + own[2] + own[3]);
      if (pair() == 0) partials[row() + 8 * lower].peak = peak, partials[row() + 8 * lower].total = total;
    }

    float mixed[8][4] = {};
#pragma unroll
    for (int channel = 0; channel < 8; ++channel) {
      const auto word = [&](uint4 v) { return channel < 2 ? v.x : channel < 4 ? v.y : channel < 6 ? v.z : v.w; };
      const auto of_two_keys = [&](int i) {
        return __byte_perm(word(values[i]), word(values[i + 1]), channel % 2 ? 0x7632 : 0x5410);
      };
      mma(mixed[channel], {weights[0][0], weights[0][1], weights[1][0], weights[1][1]},
          {of_two_keys(0), of_two_keys(2)});
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {  // two quads of two octets of two rows
      const auto at = [&](int channel) { return mixed[i % 2 * 4 + channel][i / 2]; };
      partials[row() + i / 4 * 8].mixed[i % 4 * 4 + threadIdx.x % 4] = {at(0), at(1), at(2), at(3)};
    }
  }
};

// Each thread joins four channels of one query over all the warps' keys.
__device__ void join_and_send(Shared& shared, int head, int tokens) {
  const int query = threadIdx.x / 16, place = threadIdx.x % 16, quad = place % 4 * 4 + place / 4;
  float peaks[T::kWarps], peak = -INFINITY, total = 0;
#pragma unroll
  for (int warp = 0; warp < T::kWarps; ++warp) {
    peaks[warp] = 16 * warp < tokens ? shared.partials[warp][query].peak : -INFINITY;
    peak = fmaxf(peak, peaks[warp]);
  }
  float4 sum = {};
#pragma unroll
  for (int warp = 0; warp < T::kWarps; ++warp) {
    if (16 * warp >= tokens) continue;
    const float4 part = shared.partials[warp][query].mixed[place];
    const float decay = fast_exp2(peaks[warp] - peak);
    total += decay * shared.partials[warp][query].total;
    sum = {sum.x + decay * part.x, sum.y + decay * part.y, sum.z + decay * part.z, sum.w + decay * part.w};
  }
  const float factor = __fdividef(1, total);
  const uint2 packed = {pack_bf16(factor * sum.x, factor * sum.y), pack_bf16(factor * sum.z, factor * sum.w)};
  uint2& to = reinterpret_cast<uint2*>(shared.mixed[query])[head * kHead / 4 + quad];
#pragma unroll
  for (int i = 0; i < kHeads; ++i) shared.all_heads_in.send(to, packed, (head + i) % kHeads);
}

__global__ void __launch_bounds__(T::kThreads, 2)
    thinker_attention_out(const bf16* qkv, const bf16* weight, int tokens, Residual<kHead> epilogue) {
  auto& shared = shared_memory<Shared>();
  const int bands = (tokens + kBand - 1) / kBand, head = blockIdx.x % kHeads, warp = threadIdx.x / 32;
  const int start = blockIdx.x / kHeads / bands * tokens, first_query = blockIdx.x / kHeads % bands * kBand;
  epilogue.rows = start + tokens;
  if (threadIdx.x == 0) {
    shared.all_heads_in.init(1), Barrier::publish_inits();
    shared.all_heads_in.arrive_expecting(kBand * kWidth * sizeof(bf16));
  }
  cluster_sync();

  const auto attend = [&](auto& terms, int first_term, auto fetch) {
    const Keys keys(qkv + static_cast<size_t>(start) * 3 * kWidth + head * kHead, first_query, 16 * warp, tokens);
    fetch();
    if (keys.count > 0) keys.attend(shared.partials[warp]);
    __syncthreads();
    join_and_send(shared, head, tokens);
    shared.all_heads_in.wait(0);
#pragma unroll
    for (int i = 0; i < 4; ++i) terms[i / 2][i % 2] = shared.mixed[i / 2 * 8 + Keys::row()][first_term / 8 + i % 2 * 4];
  };
  split_product<T>(shared.slots, weight, epilogue, start + first_query, head, attend);
}

}  // namespace

extern "C" int path_fast_attention_out(const Product* p, const bf16* residual, float* out_squares, int tokens) {
  if (p->cols != kWidth || p->depth != 3 * kWidth || tokens > 16 * T::kWarps) return cudaErrorInvalidValue;
  const int clusters = p->rows / tokens * ((tokens + kBand - 1) / kBand);
  return launch(thinker_attention_out, clusters * kHeads, T::kThreads, kHeads, sizeof(Shared), p->queue,
                static_cast<const bf16*>(p->x), static_cast<const bf16*>(p->weight), tokens,
                Residual<kHead>{p->output(kWidth), residual, out_squares});
}

}  // namespace path_fast
