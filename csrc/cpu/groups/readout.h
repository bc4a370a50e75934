// What a search asks of a state, read while that is still in the cache. It mirrors path_fast/engine/session.py.
#pragma once

#include "../api.h"
#include "../functions.h"
#include "rows.h"

namespace groups {

inline int padded_outputs(const GroupAdvance& in) { return round_up(in.outputs + 1, kGroupMultiple); }

// A lane for each token, so that no step looks across a vector.
inline void rank_outputs(const GroupAdvance& in, size_t first, int tokens, const float* scores) {
  const int padded = padded_outputs(in);
  for (int token = 0; token < tokens; token += kLanes) {
    const int count = std::min(kLanes, tokens - token);
    const auto column = [&](int output) {
      Floats values{};
      for (int lane = 0; lane < count; ++lane) values[lane] = scores[(token + lane) * padded + output];
      return values;
    };
    Floats best = splat(-INFINITY), second = best, answer{}, sum{};
    for (int output = 0; output < in.outputs; ++output) {
      const Floats score = column(output);
      answer = score > best ? splat(float(output)) : answer;
      second = at_least(second, at_most(score, best)), best = at_least(best, score);
    }
    const auto weight = [&](Floats score) {
      Floats power[] = {(score - best) * kLog2E};
      power_of_two(power);
      return power[0];
    };
    for (int output = 0; output < in.outputs; ++output) sum += weight(column(output));
    store_up_to(in.likeliest + first + token, count, 1.0f / sum);
    store_up_to(in.runner_up + first + token, count, weight(second) / sum);
    for (int lane = 0; lane < count; ++lane) in.answers[first + token + lane] = int64_t(answer[lane]);
  }
}

inline void read_out(const GroupAdvance& in, size_t row, const float* y_before, const float* y, float* scores) {
  const int tokens = in.think.shape.tokens, width = in.think.shape.heads * in.think.shape.features;
  const int outputs = in.outputs, padded = padded_outputs(in);
  multiply(tokens, width, padded, as_it_is(y, width), in.heads, kSet, scores);
  rank_outputs(in, row * tokens, tokens, scores);

  float loudest = -INFINITY, voices = 0, movement = 0;
  for (int token = 0; token < tokens; ++token) loudest = std::max(loudest, scores[token * padded + outputs]);
  for (int token = 0; token < tokens; ++token, scores += padded, y += width, y_before += width) {
    std::copy_n(scores, outputs, in.logits + (row * tokens + token) * outputs);
    voices += std::exp(scores[outputs] - loudest);
    Floats squares{};
    for (int i = 0; i < width; i += kLanes) {
      const Floats change = load(y + i) - load(y_before + i);
      squares = multiply_add(change, change, squares);
    }
    movement = std::max(movement, summed(squares)[0]);
  }
  in.dead_ends[row] = loudest + std::log(voices / float(tokens));
  in.movements[row] = std::sqrt(movement / float(width));
}

}  // namespace groups
