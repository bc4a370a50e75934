// Attention with both products in int8, for the sets that have dot-product instructions in their vectors.
//
// It is laid out as ../attention.h is. The scales lie so that neither product has to apply one: a head's keys share
// theirs, each query and each channel of the values has its own, and so has each query's block of weights. The keys'
// zero point raises all of a query's scores alike, which the softmax does not see.
#pragma once

#include "../attention.h"

#if !defined(SHORT_SUMS) && !defined(HAS_MATRIX_UNIT)

template <>
class Attention<Int8> {
 public:
  void allocate(Arena& arena, int tokens, int head_dim) {
    tokens_ = tokens, head_dim_ = head_dim;
    keys_ = Keys::allocate(arena, tokens, head_dim);
    values_ = Stack<Int8>::allocate(arena, tokens, head_dim);
    value_scales_ = arena.take<float>(round_up(head_dim, kLanes));
    key_scale_ = arena.take<float>(1);
    queries_ = arena.take<int32_t>(size_t(ceil_div(head_dim, 4)) * kStrip);
    scores_ = arena.take<float>((kBlockKeys + 3) * kStrip);
    mixed_ = arena.take<float>(size_t(round_up(head_dim, kLanes)) * kStrip);
  }

  FLAT void take(const Head& keys, const Head& values) const {
    Floats key_peak{};
    for (int column = 0; column < head_dim_; column += kLanes) key_peak = at_least(key_peak, peaks_of({keys, column}));
    *key_scale_ = scale_for(splat(largest(key_peak)))[0];
    const Floats to_key = splat(1 / *key_scale_), key_rounder = splat(kRounder + kZeroPoint);

    for (int column = 0; column < head_dim_; column += kLanes) {
      const Head::Lanes of_keys(keys, column), of_values(values, column);
      auto* bytes = reinterpret_cast<uint8_t*>(keys_.at(0, column));
      for (int row = 0; row < tokens_; ++row, bytes += sizeof(Ints)) {
        store_bytes(bytes, Ints(multiply_add(of_keys.read(row), to_key, key_rounder)));
      }
      const Floats scale = scale_for(peaks_of(of_values)), to_value = 1.0f / scale;
      store(value_scales_ + column, scale);
      auto* words = values_.at(0, column);
      for (int row = 0; row < tokens_; row += 4, words += kStrip) {
        store(words, stacked([&](int i) { return rounded(of_values.read(std::min(row + i, tokens_ - 1)), to_value); }));
      }
    }
  }

  // For at most kStrip queries. No backward pass follows int8, so it keeps no norms.
  void run(const Head& queries, const Head& mixed, SoftmaxNorms) const {
    alignas(64) float inverse_sums[kStrip];
    queries.to_strip<Fp32>(mixed_);
    with_vectors_for(queries.rows(), [&](auto vectors) { attend<vectors>(inverse_sums); });
    mixed.from_strip(mixed_, inverse_sums);
  }

 private:
  using Keys = Operand<Int8, kLanes>;
  static constexpr int kBlockKeys = 140;  // whole words, and whole tiles in AVX-512. It is part of the result
  static constexpr float kLargestWeight = kZeroPoint ? 255 : 127;

  // The scores have unsigned keys on the left. The mix has transposed values there, and unsigned weights on the right.
  template <int kVectors, bool kMixes>
  struct Tile {
    using Word = int32_t;
    static constexpr int kMostRows = kTileRows;

    template <int kRows>
    __attribute__((noinline)) static void run(const TileInputs<Word>& in, float* out) {
      Ints sums[kRows][kVectors] = {};
      const Word *left = in.left, *right = in.right;
      _Pragma("GCC unroll 1") for (int k = 1; k <= in.depth; ++k, right += kStrip) {
        Ints columns[kVectors];
        UNROLLED for (int v = 0; v < kVectors; ++v) columns[v] = load<Ints>(right + v * kLanes);
        UNROLLED for (int r = 0; r < kRows; ++r) {
          const Ints row = splat(left[kMixes ? r : r * kLanes]);
          UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = kMixes ? dot_int8(columns[v], row, sums[r][v]) : dot_int8(row, columns[v], sums[r][v]);
          }
        }
        left += kMixes ? kStrip : k % kLanes ? 1 : in.left_stride + 1 - kLanes;
      }
      UNROLLED for (int r = 0; r < kRows; ++r) {
        UNROLLED for (int v = 0; v < kVectors; ++v) store(out + r * kStrip + v * kLanes, to_floats(sums[r][v]));
      }
    }
  };

  // The largest magnitude in each lane, or NaN where not all are finite.
  INLINE Floats peaks_of(const Head::Lanes& lanes) const {
    Ints peak{};  // as integers, magnitudes keep their order, and a NaN is the largest
    for (int row = 0; row < tokens_; ++row) {
      const Ints x = Ints(magnitude(lanes.read(row)));
      peak = x > peak ? x : peak;
    }
    return Floats(peak);
  }

  static INLINE Floats scale_for(Floats peak) { return at_least(peak / 127.0f, splat(Int8::kSmallestScale)); }
  static INLINE Floats rounded(Floats x, Floats factor) { return multiply_add(x, factor, splat(kRounder)); }

  // A word from the low bytes of four vectors.
  template <class Part>
  static INLINE Ints stacked(Part part) {
    return Ints((Bits(part(0)) & 255) | (Bits(part(1)) & 255) << 8 | (Bits(part(2)) & 255) << 16 | Bits(part(3)) << 24);
  }

  // From the strip that `run` has left in `mixed_`. Returns what makes a lane's scores powers of two.
  INLINE Floats quantise_queries(int first_lane) const {
    const float* queries = mixed_ + first_lane;
    Floats peak{};
    for (int channel = 0; channel < head_dim_; ++channel) {
      peak = at_least(peak, magnitude(load(queries + channel * kStrip)));
    }
    const Floats scale = scale_for(peak), factor = 1.0f / scale;
    for (int word = 0; word < ceil_div(head_dim_, 4); ++word) {
      const auto channel = [&](int i) { return rounded(load(queries + (4 * word + i) * kStrip), factor); };
      store(queries_ + word * kStrip + first_lane, stacked(channel));
    }
    return scale * (*key_scale_ * kLog2E / std::sqrt(float(head_dim_)));
  }

  // Turns one vector's scores into bytes, of which that of their `peak` is the largest there is, and sums those.
  INLINE Floats weigh(float* scores, int count, Floats peak, Floats scale) const {
    Ints sum{};
    for (int word = 0; 4 * word < count; ++word) {
      Floats x[4];
      UNROLLED for (int key = 0; key < 4; ++key) x[key] = (load(scores + (4 * word + key) * kStrip) - peak) * scale;
      power_of_two<kRoughPowers>(x);
      const Ints weights = stacked([&](int key) { return rounded(x[key], splat(kLargestWeight)); });
      store(scores + word * kStrip, weights);
      sum = dot_int8(weights, splat(0x01010101), sum);
    }
    return to_floats(sum);
  }

  template <int kVectors>
  FLAT void attend(float* inverse_sums) const {
    Floats scales[kVectors], peaks[kVectors], sums[kVectors] = {};
    UNROLLED for (int v = 0; v < kVectors; ++v) scales[v] = quantise_queries(v * kLanes), peaks[v] = splat(-INFINITY);

    for (int first = 0; first < tokens_; first += kBlockKeys) {
      const int count = std::min(kBlockKeys, tokens_ - first);
      in_parts<kTileRows>({0, count}, [&](Range keys) {
        run_tile<Tile<kVectors, false>>(
            keys.size(), {keys_.at(first + keys.first, 0), keys_.words.stride, queries_, ceil_div(head_dim_, 4)},
            scores_ + keys.first * kStrip);
      });
      std::fill_n(scores_ + count * kStrip, 3 * kStrip, -INFINITY);  // the rest of the last word

      Floats gains[2 * kVectors];  // of what has been summed so far, and of this block
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        float* scores = scores_ + v * kLanes;
        Floats own[4] = {load(scores), own[0], own[0], own[0]};
        for (const float* word = scores; word < scores + count * kStrip; word += 4 * kStrip) {
          UNROLLED for (int key = 0; key < 4; ++key) own[key] = at_least(own[key], load(word + key * kStrip));
        }
        const Floats peak = at_least(at_least(own[0], own[1]), at_least(own[2], own[3]));
        const Floats highest = at_least(peaks[v], peak);
        Floats both[] = {(peaks[v] - highest) * scales[v], (peak - highest) * scales[v]};
        power_of_two(both);
        gains[2 * v] = both[0], gains[2 * v + 1] = both[1], peaks[v] = highest;
        sums[v] = multiply_add(sums[v], both[0], both[1] * weigh(scores, count, peak, scales[v]));
      }
      mix(first, count, gains);
    }
    UNROLLED for (int v = 0; v < kVectors; ++v) store(inverse_sums + v * kLanes, 1.0f / sums[v]);
  }

  template <int kGains>
  INLINE void mix(int first, int count, const Floats (&gains)[kGains]) const {
    for (int strip = 0; strip < head_dim_; strip += kStrip) {
      in_parts<kTileRows>({strip, std::min(strip + kStrip, head_dim_)}, [&](Range channels) {
        alignas(64) float more[kTileRows * kStrip];
        const auto* weights = reinterpret_cast<const int32_t*>(scores_);
        run_tile<Tile<kGains / 2, true>>(channels.size(),
                                         {values_.at(first, channels.first), 0, weights, ceil_div(count, 4)}, more);
        for (int channel = channels.first; channel < channels.end; ++channel) {
          UNROLLED for (int v = 0; v < kGains / 2; ++v) {
            float* sum = mixed_ + channel * kStrip + v * kLanes;
            const Floats part = load(more + (channel - channels.first) * kStrip + v * kLanes) * value_scales_[channel];
            store(sum, multiply_add(part, gains[2 * v + 1], first ? load(sum) * gains[2 * v] : Floats{}));
          }
        }
      });
    }
  }

  int tokens_, head_dim_;
  Keys keys_;
  Stack<Int8> values_;
  int32_t* queries_;
  float *key_scale_, *value_scales_, *scores_, *mixed_;
};

#else

template <>
class Attention<Int8> : public Attention<Int8::Unscaled> {};

#endif
