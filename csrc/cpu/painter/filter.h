// A convolution's weight, packed: at Winograd's points, or else tap by tap.
#pragma once

#include "../team.h"
#include "../weights.h"
#include "winograd.h"

struct FilterFacts : Packed {
  static constexpr int kLongestSide = 5, kThinInputs = 3;

  // Winograd's transforms cost as much for a few inputs as for a strip of them, and more than their products save.
  enum Method { kGathered, kThin, kWinograd };

  const FilterShape shape;
  const Method method;
  const int strips;  // of output channels

  FilterFacts(const FilterShape& given, Format format)
      : Packed(format), shape(given), method(method_for(given)), strips(ceil_div(given.outputs, kStrip)) {}

  int taps() const { return shape.side * shape.side; }
  int depth() const { return method == kWinograd ? shape.inputs : taps() * shape.inputs; }

  static Method method_for(const FilterShape& shape) {
    if (shape.side == 1 || shape.stride > 1) return kGathered;
    return shape.side == 3 && shape.inputs > kThinInputs ? kWinograd : kThin;
  }
};

template <class Precision>
class Filter : public FilterFacts {
 public:
  Weight<Precision> weight;  // for Winograd, kPoints strips for each strip of outputs
  Weight<Fp32> thin;         // takes its place in that method, which has no words to fill

  explicit Filter(const FilterShape& given) : FilterFacts(given, Precision::kFormat) {
    arena_.allocate([&] {
      method == kThin ? thin.allocate(arena_, depth(), strips) : weight.allocate(arena_, depth(), strips * points());
    });
  }

  // `source` is (outputs, inputs, side, side).
  Status pack(const Host& host, const float* source) {
    const auto pack_strips = [&](Team& team) {
      team.for_each(kNested, strips, [&](int strip) {
        for (int first = 0; first < depth(); first += Precision::kPerWord) {
          const Range rows{first, std::min(first + Precision::kPerWord, depth())};
          alignas(64) float tiles[winograd::kPoints][kTileFloats];
          for (int row = rows.first; row < rows.end; ++row) {
            for (int i = 0; i < kStrip; i += kLanes) {
              transform(source, strip * kStrip + i, row, tiles[0] + (row - first) * kStrip + i);
            }
          }
          for (int point = 0; point < points(); ++point) {
            const int column = (strip * points() + point) * kStrip;
            method == kThin ? thin.by_input().write(tiles[point], rows, column)
                            : weight.by_input().write(tiles[point], rows, column);
          }
        }
      });
    };
    return run_together(host, pack_strips, strips);
  }

 private:
  static constexpr int kTileFloats = Precision::kPerWord * kStrip;

  int points() const { return method == kWinograd ? winograd::kPoints : 1; }

  // A vector of outputs in one row of the depth, at each point. Those go kTileFloats apart.
  void transform(const float* source, int first_output, int row, float* to) const {
    const auto at_tap = [&](int tap) {
      Floats g{};
      for (int lane = 0; lane < std::min(kLanes, shape.outputs - first_output); ++lane) {
        g[lane] = source[(size_t(first_output + lane) * shape.inputs + row % shape.inputs) * taps() + tap];
      }
      return g;
    };
    if (method != kWinograd) return store(to, at_tap(row / shape.inputs));
    using namespace winograd;
    const auto along = [&](int y) { return transform_weight(at_tap(3 * y), at_tap(3 * y + 1), at_tap(3 * y + 2)); };
    const std::array<Floats, kInputs> rows[] = {along(0), along(1), along(2)};
    for (int x = 0; x < kInputs; ++x) {
      const auto column = transform_weight(rows[0][x], rows[1][x], rows[2][x]);
      for (int y = 0; y < kInputs; ++y) store(to + (y * kInputs + x) * kTileFloats, column[y]);
    }
  }

  Arena arena_{Arena::kLasting};
};
