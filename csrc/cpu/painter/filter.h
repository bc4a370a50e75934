// A convolution's weight, packed: at Winograd's points, or else tap by tap.
#pragma once

#include "../weights.h"
#include "tasks.h"
#include "winograd.h"

class Filter : public Packed {
 public:
  static constexpr int kLongestSide = 5, kThinInputs = 3;

  // Winograd's transforms cost as much for a few inputs as for a strip of them, and more than their products save.
  enum Method { kGathered, kThin, kWinograd };

  const FilterShape shape;
  const Method method;
  const int strips;     // of output channels
  Weight<Fp32> weight;  // for Winograd, kPoints strips for each of those

  explicit Filter(const FilterShape& given)
      : shape(given), method(method_for(given)), strips(ceil_div(given.outputs, kStrip)) {
    const int depth = method == kWinograd ? shape.inputs : taps() * shape.inputs;
    arena_.allocate([&] { weight.allocate(arena_, depth, strips * (method == kWinograd ? winograd::kPoints : 1)); });
  }

  int taps() const { return shape.side * shape.side; }

  // `source` is (outputs, inputs, side, side).
  Status pack(const Host& host, const float* source) {
    return run_tasks(host, strips, [&](int strip, int) {
      for (int input = 0; input < shape.inputs; ++input) {
        for (int i = 0; i < kStrip; i += kLanes) pack_vector(source, strip, i, input);
      }
    });
  }

 private:
  static Method method_for(const FilterShape& shape) {
    if (shape.side == 1 || shape.stride > 1) return kGathered;
    return shape.side == 3 && shape.inputs > kThinInputs ? kWinograd : kThin;
  }

  void pack_vector(const float* source, int strip, int first, int input) const {
    Floats g[kLongestSide * kLongestSide];
    std::fill_n(g, taps(), Floats{});
    for (int lane = 0, output = strip * kStrip + first; lane < kLanes && output < shape.outputs; ++lane, ++output) {
      for (int tap = 0; tap < taps(); ++tap)
        g[tap][lane] = source[(size_t(output) * shape.inputs + input) * taps() + tap];
    }
    if (method != kWinograd) {
      for (int tap = 0; tap < taps(); ++tap)
        store(weight.strip(strip) + (tap * shape.inputs + input) * kStrip + first, g[tap]);
      return;
    }
    using namespace winograd;
    const std::array<Floats, kInputs> rows[] = {transform_weight(g[0], g[1], g[2]), transform_weight(g[3], g[4], g[5]),
                                                transform_weight(g[6], g[7], g[8])};
    for (int x = 0; x < kInputs; ++x) {
      const auto column = transform_weight(rows[0][x], rows[1][x], rows[2][x]);
      for (int y = 0; y < kInputs; ++y)
        store(weight.strip(strip * kPoints + y * kInputs + x) + input * kStrip + first, column[y]);
    }
  }

  Arena arena_{Arena::kLasting};
};
