// The gradients of one head's queries, keys and values. The weights of attention are computed again, and never stored.
#pragma once

#include "../attention.h"

class AttentionBackward : Attention {
 public:
  void allocate(Arena& arena, int tokens, int head_dim) {
    Attention::allocate(arena, tokens, head_dim);
    score_grads_ = arena.take<float>(size_t(tokens) * kStrip);
  }

  // `tokens` are the rows of one puzzle.
  void run(const Inputs& in, Matrix mixed_grad, Range tokens, Range head, const Inputs& grads) const {
    for (int first = tokens.first; first < tokens.end; first += kStrip) {
      const Range queries = tokens.within({first, first + kStrip});
      with_vectors_for(queries.size(),
                       [&](auto vectors) { through_softmax<vectors>(in, mixed_grad, queries, tokens, head); });
      const auto add = [is_first = first == tokens.first](int, Floats sum, const float* place, int lanes) {
        return is_first ? sum : sum + load_up_to(place, lanes);
      };
      mix<PlainTile>(scores_, mixed_grad, queries, head, grads.values, tokens, add);
      mix<PlainTile>(score_grads_, in.queries, queries, head, grads.keys, tokens, add);
      mix<TransposedTile>(score_grads_, in.keys, tokens, head, grads.queries, queries,
                          [](int, Floats sum, const float*, int) { return sum; });
    }
  }

 private:
  // Leaves the weights in `scores_`, and the gradients of the raw scores in `score_grads_`.
  template <int kVectors>
  FLAT void through_softmax(const Inputs& in, Matrix mixed_grad, Range queries, Range keys, Range head) const {
    alignas(64) float inverse_sums[kStrip];
    weigh<kVectors>(in, queries, keys, head, inverse_sums);
    float *const weights = scores_, *const grads = score_grads_;
    Floats means[kVectors] = {}, part_means[kVectors] = {};
    dot_rows<kVectors>(in.values, keys, mixed_grad, queries, head, grads, [&](int v, size_t place, Floats grad) {
      const Floats weight = load(weights + place) * load(inverse_sums + v * kLanes);
      store(weights + place, weight);
      part_means[v] = multiply_add(weight, grad, part_means[v]);
      if (place / kStrip % kLongestSum == kLongestSum - 1) means[v] += part_means[v], part_means[v] = Floats{};
    });
    UNROLLED for (int v = 0; v < kVectors; ++v) means[v] += part_means[v];
    const float scale = 1 / std::sqrt(float(head.size()));
    for (size_t row = 0; row < size_t(keys.size()) * kStrip; row += kStrip) {
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        const size_t place = row + v * kLanes;
        store(grads + place, load(weights + place) * (load(grads + place) - means[v]) * scale);
      }
    }
  }

  float* score_grads_;
};
