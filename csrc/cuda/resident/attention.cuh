// A worker at attention. It has one head, and each warp takes 16 queries of the band, all in registers.
#pragma once

#include "conveyor.cuh"

namespace path_fast::resident {

// Channels 8 `octet` onwards of a row, from where TMA's swizzle has put them.
__device__ inline uint4 read_octet(const Stage& stage, int row, int octet) {
  return reinterpret_cast<const uint4*>(stage[row])[octet ^ row % 8];
}

// Softmax attention that takes in one band of keys at a time. A lane has the queries lane / 4 and 8 further down.
//
// No operand is shuffled into mma's layout. Queries and keys share an order of channels, which their product cannot
// see, and the order of the values' channels is such that a lane ends up with two octets of each row.
struct Attention {
  uint4 queries[2][2];  // by row, then by octet
  float peak[2] = {-INFINITY, -INFINITY}, total[2] = {}, mixed[8][4] = {};

  __device__ static int row() { return threadIdx.x % 32 / 4; }
  __device__ static int pair() { return threadIdx.x % 4 * 2; }

  __device__ Attention(const Stage& stage, int first_query) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      queries[i / 2][i % 2] = read_octet(stage, first_query + i / 2 * 8 + row(), pair() + i % 2);
  }

  __device__ void score(const Stage& keys, float (&scores)[8][4]) const {
#pragma unroll
    for (int octet = 0; octet < 2; ++octet) {
      const uint4 upper = queries[0][octet], lower = queries[1][octet];
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const uint4 key = read_octet(keys, 8 * n + row(), pair() + octet);
        mma(scores[n], {upper.x, lower.x, upper.y, lower.y}, {key.x, key.y});
        mma(scores[n], {upper.z, lower.z, upper.w, lower.w}, {key.z, key.w});
      }
    }
  }

  // Turns the scores of `count` keys into weights, and scales what came before to the new peak.
  __device__ void weigh(float (&scores)[8][4], int count) {
    constexpr float kScale = 1.4426950408889634f / 8;  // log2(e) / sqrt(64)
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float highest = -INFINITY;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float& score = scores[i / 2][2 * lower + i % 2];
        if (i / 2 * 8 + pair() + i % 2 >= count) score = -INFINITY;
        highest = fmaxf(highest, score);
      }
      highest = fmaxf(peak[lower], kScale * quad_max(highest));
      const float decay = fast_exp2(peak[lower] - highest);
      peak[lower] = highest, total[lower] *= decay;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float& score = scores[i / 2][2 * lower + i % 2];
        total[lower] += score = fast_exp2(fmaf(score, kScale, -highest));
        mixed[i / 2][2 * lower + i % 2] *= decay;
      }
    }
  }

  __device__ void mix(const float (&weights)[8][4], const Stage& values, int count) {
#pragma unroll
    for (int first = 0; first < kBandRows; first += 16) {
      if (first >= count) break;
      const float *left = weights[first / 8], *right = weights[first / 8 + 1];
      const uint4 packed = {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]), pack_bf16(right[0], right[1]),
                            pack_bf16(right[2], right[3])};
      uint32_t words[4][4];  // an octet of each of this lane's four keys
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = first + i / 2 * 8 + pair() + i % 2;
        const uint4 value = key < count ? read_octet(values, key, row()) : uint4{};  // 0 times NaN would be NaN
        words[i][0] = value.x, words[i][1] = value.y, words[i][2] = value.z, words[i][3] = value.w;
      }
#pragma unroll
      for (int channel = 0; channel < 8; ++channel) {
        const auto of_keys = [&](int i) {
          return __byte_perm(words[i][channel / 2], words[i + 1][channel / 2], channel % 2 ? 0x7632 : 0x5410);
        };
        mma(mixed[channel], packed, {of_keys(0), of_keys(2)});
      }
    }
  }

  // `to` is the head's first channel in the first query's row, and `count` queries exist.
  __device__ void store(bf16* to, int count) const {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float factor = __fdividef(1, quad_sum(total[lower]));
      const int query = 8 * lower + row();
#pragma unroll
      for (int octet = 0; octet < 2; ++octet) {
        Octet result;
#pragma unroll
        for (int channel = 0; channel < 8; ++channel) result.at[channel] = factor * mixed[channel][2 * lower + octet];
        if (query < count) result.store(to + query * kWidth + 8 * (pair() + octet));
      }
    }
  }
};

// The two groups take alternate jobs. A job's stages are its queries, then keys and values for each band of its sample.
struct AttentionWorker : Post<kAttention> {
  const Line& line;
  Shared& shared;

  __device__ Turn first_turn() const { return {0, line.jobs() / 2, 1 + 2 * line.sample_bands}; }
  __device__ Job job(int turn) const { return line.job(2 * turn + group()); }
  __device__ void prepare() const {}

  __device__ void await_input(const Job& job) const {
    const int first = job.band.sample * line.sample_bands;
    for (int band = first; band < first + line.sample_bands; ++band) line.await(kQkv, band, job.block + 1);
  }

  __device__ Box box(const Job& job, int step) const {
    const int part = step == 0 ? 0 : 2 - step % 2;  // of QKV
    const int first_token = step == 0 ? job.band.first_token : (step - 1) / 2 * line.band_rows;
    return {line.qkv_maps[job.layer()], part * kHeads + share(), first_token, job.band.sample};
  }

  __device__ void work(const Job& job, const Turn& turn) const {
    const int first_query = threadIdx.x % kWarpgroup / 32 * 16, top = job.band.top + first_query;
    int slot = turn.first_slot();
    const auto next = [&]() -> const Stage& { return shared.ring.acquire(slot); };
    const auto release = [&] { __syncwarp(), shared.ring.release(slot++); };

    turn.begin();
    Attention attention(next(), first_query);
    release();
    for (int first_key = 0; first_key < line.tokens; first_key += line.band_rows) {
      const int keys = min(line.band_rows, line.tokens - first_key);
      float scores[8][4] = {};
      attention.score(next(), scores);
      release();
      attention.weigh(scores, keys);
      attention.mix(scores, next(), keys);
      release();
    }
    turn.end();

    attention.store(line.mixed + size_t{kWidth} * top + share() * (kWidth / kHeads), job.band.end - top);
    line.hand_on(kAttention, job.band.index);
  }
};

}  // namespace path_fast::resident
