// Tells whether weights have changed, as fast as memory can be read and on every thread.
//
// It is NH, the hash inside UMAC: Σ (x₂ᵢ + k₂ᵢ)(x₂ᵢ₊₁ + k₂ᵢ₊₁) over the 32-bit words of a block, modulo 2^64. Two
// blocks that were chosen without regard to the key collide with a chance of 2^-32, and under two keys with one of
// 2^-64.
#pragma once

#include <random>

#include "team.h"

class Fingerprinter {
 public:
  static Status run(const Host& host, const Fingerprint& in) {
    struct Block {
      const char* first;
      int64_t bytes;
    };
    std::vector<Block> blocks;
    for (int i = 0; i < in.count; ++i) {
      for (int64_t done = 0; done < in.bytes[i]; done += kFingerprintBytes) {
        blocks.push_back(
            {static_cast<const char*>(in.buffers[i]) + done, std::min<int64_t>(in.bytes[i] - done, kFingerprintBytes)});
      }
    }
    static const Fingerprinter keyed;
    const Range all{0, int(blocks.size())};
    const int tasks = ceil_div(all.size(), kBlocksATask);
    const auto hash_all = [&](Team& team) {
      team.for_each(kPack, tasks, [&](int task) {
        const Range own = all.part(task, tasks);
        for (int i = own.first; i < own.end; ++i) keyed.hash(blocks[i].first, blocks[i].bytes, in.out + 2 * size_t(i));
      });
    };
    return run_together(host, hash_all, tasks / 4);
  }

 private:
  static constexpr int kBlocksATask = 8;

  Fingerprinter() { std::generate(std::begin(key_), std::end(key_), std::mt19937()); }

  void hash(const char* block, size_t bytes, uint64_t* out) const {
    Longs sums[2] = {};
    const uint32_t* key = key_;
    const auto add = [&](Bits words) {  // the second key is the first, one vector on
      UNROLLED for (int i = 0; i < 2; ++i) sums[i] += multiply_halves(Longs(words + load<Bits>(key + i * kLanes)));
    };
    for (; bytes >= sizeof(Bits); bytes -= sizeof(Bits), block += sizeof(Bits), key += kLanes) add(load<Bits>(block));
    if (Bits rest{}; bytes) std::memcpy(&rest, block, bytes), add(rest);
    for (int i = 0; i < 2; ++i) {
      out[i] = 0;
      UNROLLED for (int lane = 0; lane < kLanes / 2; ++lane) out[i] += sums[i][lane];
    }
  }

  alignas(64) uint32_t key_[kFingerprintBytes / sizeof(uint32_t) + kLanes];
};
