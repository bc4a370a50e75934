// Softmax attention for one head and one strip of queries, in fp32 or bf16.
//
// Everything is made transposed, with a lane for each query, so the softmax sums across no lanes. Keys come in blocks
// whose scores stay in the L1 cache. When a block raises a query's largest score, what has been summed so far fades.
#pragma once

#include "head.h"
#include "tile.h"

// What the backward pass needs to find a query's weights again: e^(score − peak) × inverse_sum.
struct SoftmaxNorms {
  float *peaks = nullptr, *inverse_sums = nullptr;

  SoftmaxNorms from(size_t query) const {
    return peaks ? SoftmaxNorms{peaks + query, inverse_sums + query} : SoftmaxNorms{};
  }
};

// The products that the forward and the backward pass share.
template <class Precision>
struct AttentionProducts {
  using Word = typename Precision::Word;
  static constexpr int kPerWord = Precision::kPerWord;
  static constexpr int kBlockKeys = 126;  // whole tiles on x86, and short enough a sum to round as little as PyTorch's

  static Word* take_strip(Arena& arena, int head_dim) {
    return arena.take<Word>(size_t(round_up(ceil_div(head_dim, kPerWord), kLanes)) * kStrip);
  }
  static float* take_sums(Arena& arena, int head_dim) {
    return arena.take<float>(size_t(round_up(head_dim, kLanes)) * kStrip);
  }
  static float* take_block(Arena& arena) { return arena.take<float>((kBlockKeys + 1) * kStrip); }

  // products[key][query] = left[key] · strip[query]
  template <int kVectors>
  static void dot_rows(Operand<Precision> left, Range keys, const Word* strip, int head_dim, float* products) {
    in_parts<kTileRows>(keys, [&](Range tile) {
      run_tile<Tile<Precision, kVectors>>(
          tile.size(), {left.at(tile.first, 0), left.words.stride, strip, ceil_div(head_dim, kPerWord)},
          products + (tile.first - keys.first) * kStrip);
    });
  }

  // sums[column][query] = sums[column][query] × kept[query] + Σ rows[key][column] × weights[key][query].
  // The first block of keys finds no sums.
  template <int kVectors>
  static void mix(Stack<Precision> rows, Range keys, const Word* weights, int head_dim, const Floats (&kept)[kVectors],
                  float* sums) {
    for (int strip = 0; strip < head_dim; strip += kStrip) {
      in_parts<kTileRows>({strip, std::min(strip + kStrip, head_dim)}, [&](Range columns) {
        alignas(64) float more[kTileRows * kStrip];
        float* own = sums + columns.first * kStrip;
        run_tile<TransposedTile<Precision, kVectors>>(
            columns.size(), {rows.at(keys.first, columns.first), 0, weights, ceil_div(keys.size(), kPerWord)},
            keys.first ? more : own);
        for (int row = 0; keys.first && row < columns.size() * kStrip; row += kStrip) {
          UNROLLED for (int v = 0; v < kVectors; ++v) {
            const int place = row + v * kLanes;
            store(own + place, multiply_add(load(own + place), kept[v], load(more + place)));
          }
        }
      });
    }
  }
};

template <class Precision>
class Attention : AttentionProducts<Precision> {
  using Products = AttentionProducts<Precision>;
  using Products::kBlockKeys, Products::kPerWord, typename Products::Word;

 public:
  void allocate(Arena& arena, int tokens, int head_dim) {
    tokens_ = tokens, head_dim_ = head_dim;
    keys_ = Operand<Precision>::allocate(arena, tokens, head_dim);
    values_ = Stack<Precision>::allocate(arena, tokens, head_dim);
    queries_ = Products::take_strip(arena, head_dim);
    scores_ = Products::take_block(arena);
    mixed_ = Products::take_sums(arena, head_dim);
  }

  // They serve every later `run`.
  template <class Number>
  void take(const HeadOf<Number>& keys, const HeadOf<Number>& values) const {
    keys.to_operand(keys_), values.to_stack(values_);
  }

  // For at most kStrip queries.
  template <class Number>
  void run(const HeadOf<Number>& queries, const HeadOf<Number>& mixed, SoftmaxNorms norms = {}) const {
    alignas(64) float peaks[kStrip], inverse_sums[kStrip];
    queries.template to_strip<Precision>(queries_);
    with_vectors_for(queries.rows(), [&](auto vectors) { attend<vectors>(peaks, inverse_sums); });
    mixed.from_strip(mixed_, inverse_sums);
    if (!norms.peaks) return;
    std::copy_n(peaks, queries.rows(), norms.peaks), std::copy_n(inverse_sums, queries.rows(), norms.inverse_sums);
  }

 private:
  template <int kVectors>
  FLAT void attend(float* last_peaks, float* inverse_sums) const {
    const float scale = kLog2E / std::sqrt(float(head_dim_));
    float* const scores = scores_;
    Word* const weights = reinterpret_cast<Word*>(scores);  // they never overtake the scores that they come from
    Floats peaks[kVectors], sums[kVectors] = {};
    UNROLLED for (Floats& peak : peaks) peak = splat(-INFINITY);

    in_parts<kBlockKeys, kPerWord>({0, tokens_}, [&](Range keys) {
      Products::template dot_rows<kVectors>(keys_, keys, queries_, head_dim_, scores);
      std::fill_n(scores + keys.size() * kStrip, kStrip, -INFINITY);  // an odd key's partner

      Floats kept[kVectors], others[kVectors], block_sums[kVectors] = {};
      UNROLLED for (int v = 0; v < kVectors; ++v) kept[v] = others[v] = peaks[v];
      for (const float* two = scores; two < scores + keys.size() * kStrip; two += 2 * kStrip) {
        UNROLLED for (int v = 0; v < kVectors; ++v) {
          peaks[v] = at_least(peaks[v], load(two + v * kLanes));
          others[v] = at_least(others[v], load(two + kStrip + v * kLanes));
        }
      }
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        peaks[v] = at_least(peaks[v], others[v]), kept[v] = (kept[v] - peaks[v]) * scale;
      }
      power_of_two(kept);

      // x has kVectors vectors for each of its keys.
      interleaved<kVectors * kPerWord>(ceil_div(keys.size(), kPerWord), [&](size_t word, auto& x) {
        constexpr int kCount = kCountOf<decltype(x)>;
        UNROLLED for (int i = 0; i < kCount; ++i) {
          const float* score = scores + (word * kPerWord + i / kVectors) * kStrip + i % kVectors * kLanes;
          x[i] = (load(score) - peaks[i % kVectors]) * scale;
        }
        power_of_two(x);
        UNROLLED for (int i = 0; i < kCount / kPerWord; ++i) {
          const int v = i % kVectors, first = i / kVectors * kPerWord * kVectors + v;
          block_sums[v] += kPerWord == 1 ? x[first] : x[first] + x[first + (kPerWord - 1) * kVectors];
          store(weights + (word + i / kVectors) * kStrip + v * kLanes,
                Precision::stacked([&](int key) { return x[first + key * kVectors]; }));
        }
      });
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = multiply_add(sums[v], kept[v], block_sums[v]);
      Products::mix(values_, keys, weights, head_dim_, kept, mixed_);
    });
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      store(last_peaks + v * kLanes, peaks[v]), store(inverse_sums + v * kLanes, 1.0f / sums[v]);
    }
  }

  int tokens_, head_dim_;
  Operand<Precision> keys_;
  Stack<Precision> values_;
  Word* queries_;
  float *scores_, *mixed_;
};
