// Rows of activations times a packed weight, as one phase of a team, with an epilogue on each tile.
#pragma once

#include "team.h"
#include "weights.h"

// A task takes at most this many rows. They stay in the L2 cache while the weight streams past them.
constexpr int kBlockRows = 168;

// A task is a block of rows times kStrips strips of the weight. `epilogue(rows, column, sums)` gets a tile from each of
// those strips, and `column` counts kStrip for each task. Tiles begin at multiples of kRowStep from the first row.
template <int kStrips, int kRowStep = 1, class Precision, class Epilogue>
void product(Team& team, Stage stage, const Operand<Precision>& left, Range rows, const Weight<Precision>& weight,
             Epilogue epilogue) {
  using Kind = WeightTile<Precision>;
  const int across = weight.strips / kStrips;
  const int blocks = team.parts_for(across, ceil_div(rows.size(), kBlockRows), ceil_div(rows.size(), Kind::kMostRows));
  team.for_each(stage, blocks * across, [=](int task, int next) {
#ifdef HAS_MATRIX_UNIT
    const std::conditional_t<kIsExact<Precision>, Lookahead, MatrixUnit> unit [[maybe_unused]];
#endif
    const Range block = rows.part<kRowStep>(task / across, blocks);
    const int strip = task % across * kStrips, column = task % across * kStrip;

    // Weights come from the L3 cache or from memory, so the next task's are spread over all the turns of this one.
    const auto* coming = weight.strip(next == Team::kNone ? strip : next % across * kStrips);
    const int turns = ceil_div(block.size(), Kind::kMostRows) * weight.depth / kStepsATurn;
    Lookahead lookahead = Lookahead::over(coming, weight.stride * sizeof *coming, turns);

    in_parts<Kind::kMostRows, kRowStep>(block, [&](Range tile) {
      alignas(64) float sums[kStrips][Kind::kMostRows * kStrip];
      const float* scales = left.scales ? left.scales + tile.first : nullptr;
      for (int i = 0; i < kStrips; ++i) {
        const auto* right = weight.strip(strip + i);
        run_tile<Kind>(tile.size(),
                       {left.at(tile.first, 0), left.words.stride, right, weight.depth, &lookahead, scales}, sums[i]);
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

// Short puzzles share a job, and with it one reading of the weights.
inline int puzzles_a_block(int tokens) { return std::max(1, kBlockRows / tokens); }

// The threads that so many rows of a network keep busy. With less work each, waiting costs more than sharing saves.
inline int64_t most_seats(const Shape& shape, int rows) {
  constexpr int kProductsAThread = 1 << 20;  // in a block
  return int64_t{rows} * shape.width * (4 * shape.width + 3 * shape.inner) / kProductsAThread;
}
