// Softmax attention for one head and one strip of queries, in fp32.
//
// Scores are made transposed, a row for each key and a lane for each query, so the softmax sums across no lanes.
#pragma once

#include "tile.h"

class Attention {
 public:
  struct Inputs {
    Matrix queries, keys, values;
  };

  void allocate(Arena& arena, int tokens, int head_dim) {
    transposed_ = arena.take<float>(size_t(round_up(head_dim, kLanes) + kLanes) * kStrip);
    scores_ = arena.take<float>(size_t(tokens) * kStrip);
  }

  // `queries` and `keys` are rows, at most kStrip of the former. `head` is columns, of the inputs and of `mixed`.
  void run(const Inputs& in, Range queries, Range keys, Range head, Matrix mixed) const {
    alignas(64) float inverse_sums[kStrip];
    with_vectors_for(queries.size(), [&](auto vectors) { weigh<vectors>(in, queries, keys, head, inverse_sums); });
    mix<TransposedTile>(scores_, in.values, keys, head, mixed, queries,
                        [&](int query, Floats sum, const float*, int) { return sum * inverse_sums[query]; });
  }

 protected:
  static constexpr int kHalfStrip = kStrip / 2;
  static constexpr int kLongestSum = 128;  // more keys are summed in parts, or rounding errors would outgrow PyTorch's

  // A strip that is at most half full takes a tile of half the width.
  template <class Work>
  static void with_vectors_for(int lanes, Work work) {
    lanes > kHalfStrip ? work(std::integral_constant<int, kTileVectors>{})
                       : work(std::integral_constant<int, kTileVectors / 2>{});
  }

  // products[key][query] = left[key] · right[query], over the head's columns. `see` gets each vector of them.
  template <int kVectors, class See>
  void dot_rows(Matrix left, Range keys, Matrix right, Range queries, Range head, float* products, See see) const {
    const int first_vector = head.first / kLanes * kLanes;
    transpose_to_strip(right, queries, {first_vector, head.end}, transposed_);
    TileInputs<float> in{nullptr, left.stride, transposed_ + (head.first - first_vector) * kStrip, head.size(),
                         head.first % kStrip};
    in_parts<kTileRows>(keys, [&](Range tile) {
      const size_t first = size_t(tile.first - keys.first) * kStrip;
      in.left = left.at(tile.first, head.first);
      run_tile<Tile<Fp32, kVectors>>(tile.size(), in, products + first);
      for (size_t place = first; place < first + tile.size() * kStrip; place += kStrip) {
        UNROLLED for (int v = 0; v < kVectors; ++v) see(v, place + v * kLanes, load(products + place + v * kLanes));
      }
    });
  }

  // Leaves each key's weight in `scores_`, not yet divided by their sum.
  template <int kVectors>
  FLAT void weigh(const Inputs& in, Range queries, Range keys, Range head, float* inverse_sums) const {
    Floats peaks[kVectors], sums[kVectors] = {};
    UNROLLED for (Floats& peak : peaks) peak = splat(-INFINITY);
    float* const scores = scores_;
    dot_rows<kVectors>(in.keys, keys, in.queries, queries, head, scores,
                       [&](int v, size_t, Floats score) { peaks[v] = at_least(peaks[v], score); });
    const float scale = kLog2E / std::sqrt(float(head.size()));
    in_parts<kLongestSum>({0, keys.size()}, [&](Range part) {
      Floats part_sums[kVectors] = {};
      interleaved<kVectors>(part.size(), [&](size_t key, auto& x) {
        float* rows = scores + (part.first + key) * kStrip;
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          x[i] = (load(rows + i / kVectors * kStrip + i % kVectors * kLanes) - peaks[i % kVectors]) * scale;
        }
        power_of_two(x);
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          store(rows + i / kVectors * kStrip + i % kVectors * kLanes, x[i]);
          part_sums[i % kVectors] += x[i];
        }
      });
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] += part_sums[v];
    });
    UNROLLED for (int v = 0; v < kVectors; ++v) store(inverse_sums + v * kLanes, 1.0f / sums[v]);
  }

  template <int kVectors>
  using PlainTile = Tile<Fp32, kVectors>;

  // The head's columns of `to[rows]` become finish(weights × from[depth]). `weights` is one strip, which `Kind` reads
  // as it is or transposed. Vectors may reach into other heads, so `finish(i, sum, place, lanes)` learns where its
  // result goes, and how many lanes from there on are the head's.
  template <template <int> class Kind, class Finish>
  static void mix(const float* weights, Matrix from, Range depth, Range head, Matrix to, Range rows, Finish finish) {
    constexpr int kRowStep = std::is_same_v<Kind<1>, TransposedTile<1>> ? 1 : kStrip;
    for (int column = head.first / kHalfStrip * kHalfStrip; column < head.end;) {
      with_vectors_for(column % kStrip ? kHalfStrip : head.end - column, [&](auto vectors) {
        const Range wanted = head.within({column, column + vectors * kLanes});
        in_parts<kTileRows>({0, rows.size()}, [&](Range tile) {
          alignas(64) float sums[kTileRows * kStrip], more[kTileRows * kStrip];
          in_parts<kLongestSum>(depth, [&](Range part) {
            const float* left = weights + size_t(tile.first) * kRowStep + size_t(part.first - depth.first) * kStrip;
            const bool is_first = part.first == depth.first;
            run_tile<Kind<vectors>>(tile.size(), {left, 0, from.at(part.first, column), part.size()},
                                    is_first ? sums : more);
            for (int i = 0; !is_first && i < tile.size() * kStrip; i += kStrip) {
              for (int j = i; j < i + vectors * kLanes; j += kLanes) store(sums + j, load(sums + j) + load(more + j));
            }
          });
          for (int i = tile.first; i < tile.end; ++i) {
            const float* sum = sums + (i - tile.first) * kStrip + wanted.first - column;
            float* place = to.at(rows.first + i, wanted.first);
            for (int lanes = wanted.size(); lanes > 0; lanes -= kLanes, sum += kLanes, place += kLanes) {
              store_up_to(place, lanes, finish(i, load_up_to(sum, lanes), place, lanes));
            }
          }
        });
        column = wanted.end;
      });
    }
  }

  float *transposed_, *scores_;
};
