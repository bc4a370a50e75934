// Rows of activations times a packed weight, as one phase of a team, with an epilogue on each tile.
#pragma once

#include "team.h"
#include "weights.h"

// A task takes at most this many rows. They stay in the L2 cache while the weight streams past them.
constexpr int kBlockRows = 168;

// A task is a block of rows times kStrips strips of the weight. `epilogue(rows, column, sums)` gets a tile from each of
// those strips, and `column` counts kStrip for each task.
template <int kStrips, class Precision, class Epilogue>
void product(Team& team, Stage stage, const Operand<Precision>& left, Range rows, const Weight<Precision>& weight,
             Epilogue epilogue) {
  using Kind = Tile<Precision>;
  const int blocks = ceil_div(rows.size(), kBlockRows), across = weight.strips / kStrips;
  team.for_each(stage, blocks * across, [=](int task, int next) {
#ifdef HAS_MATRIX_UNIT
    const std::conditional_t<std::is_same_v<Precision, Fp32>, Lookahead, MatrixUnit> unit [[maybe_unused]];
#endif
    const Range block = rows.part(task / across, blocks);
    const int strip = task % across * kStrips, column = task % across * kStrip;

    // Weights come from the L3 cache or from memory, so the next task's are spread over all the turns of this one.
    // After the last task those are the next product's, which are packed right behind.
    const auto* coming = weight.strip(next == Team::kNone ? strip + kStrips : next % across * kStrips);
    const int turns = ceil_div(block.size(), Kind::kMostRows) * weight.depth / kStepsATurn;
    Lookahead lookahead = Lookahead::over(coming, weight.stride * sizeof *coming, turns);

    in_parts<Kind::kMostRows>(block, [&](Range tile) {
      alignas(64) float sums[kStrips][Kind::kMostRows * kStrip];
      const float* scales = left.scales ? left.scales + tile.first : nullptr;
      for (int i = 0; i < kStrips; ++i) {
        const auto* right = weight.strip(strip + i);
        run_tile<Kind>(tile.size(),
                       {left.words.at(tile.first, 0), left.words.stride, right, weight.depth, 0, scales, &lookahead},
                       sums[i]);
      }
      epilogue(tile, column, sums);
    });
  });
}

// The epilogue for to = addend + product.
inline auto adding(Matrix addend, Matrix to) {
  return [=](Range rows, int column, const auto& sums) {
    const float* from = addend.at(rows.first, column);
    float* out = to.at(rows.first, column);
    for (int i = 0; i < rows.size() * kStrip; i += kLanes) store(out + i, load(from + i) + load(sums[0] + i));
  };
}
