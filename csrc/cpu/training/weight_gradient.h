// A weight's gradient: the transposed gradient of its outputs times its inputs, summed over the rows of several jobs.
//
// A task owns a patch of the gradient and adds up the rows in their order. So no thread keeps a copy of the gradient,
// and the result does not depend on the threads.
#pragma once

#include "linear.h"

class WeightGradient {
 public:
  // At most kBlockRows rows of one job.
  struct Term {
    Matrix output_grads, inputs;
    Range rows;
  };

  std::vector<Term> terms;

  void add_rows(Matrix output_grads, Matrix inputs, int rows) {
    in_parts<kBlockRows>({0, rows}, [&](Range part) { terms.push_back({output_grads, inputs, part}); });
  }

  // `gradient` is shaped like PyTorch's weight.
  void run(Team& team, const Linear& linear, bool accumulate, float* gradient) const {
    const Range outputs{0, linear.order.columns() / kStrip}, inputs{0, ceil_div(linear.inputs, kStrip)};
    const int down = ceil_div(outputs.size(), kPatchStrips), across = ceil_div(inputs.size(), kPatchStrips);
    team.for_each(kWeightGradient, down * across, [&](int task) {
      const Patch patch{outputs.part(task / across, down), inputs.part(task % across, across)};
      alignas(64) float sums[kPatchStrips][kPatchStrips][kStrip * kStrip] = {};
      for (size_t i = 0; i < terms.size(); ++i)
        add_term(terms[i], terms[std::min(i + 1, terms.size() - 1)], patch, sums);
      for (int i = 0; i < patch.outputs.size() * kStrip; ++i) {
        float* row = linear.order.row_of(gradient, linear.inputs, patch.outputs.first * kStrip + i);
        for (int j = 0; row && j < patch.inputs.size() * kStrip; j += kLanes) {
          const int column = patch.inputs.first * kStrip + j, left = linear.inputs - column;
          const Floats sum = load(sums[i / kStrip][j / kStrip] + i % kStrip * kStrip + j % kStrip);
          store_up_to(row + column, left, accumulate ? load_up_to(row + column, left) + sum : sum);
        }
      }
    });
  }

 private:
  static constexpr int kPatchStrips = 128 / kStrip;

  struct Patch {
    Range outputs, inputs;  // in strips
  };

  // The jobs' activations have left the L2 cache, so the next term's strips are fetched meanwhile: one for each of the
  // first pairs of strips.
  static void add_term(const Term& term, const Term& next, Patch patch, float (*sums)[kPatchStrips][kStrip * kStrip]) {
    const int outputs = patch.outputs.size(), inputs = patch.inputs.size();
    for (int pair = 0; pair < outputs * inputs; ++pair) {
      const int o = pair / inputs, i = pair % inputs;
      const float* left = term.output_grads.at(term.rows.first, (patch.outputs.first + o) * kStrip);
      const float* right = term.inputs.at(term.rows.first, (patch.inputs.first + i) * kStrip);
      const float* coming =
          pair < outputs            ? next.output_grads.at(next.rows.first, (patch.outputs.first + pair) * kStrip)
          : pair < outputs + inputs ? next.inputs.at(next.rows.first, (patch.inputs.first + pair - outputs) * kStrip)
                                    : right;
      Lookahead lookahead = Lookahead::over(coming, kStrip * sizeof(float), ceil_div(kStrip, kTileRows));
      in_parts<kTileRows>({0, kStrip}, [&](Range tile) {
        alignas(64) float tile_sums[kTileRows * kStrip];
        run_tile<TransposedTile<kTileVectors>>(
            tile.size(), {left + tile.first, 0, right, term.rows.size(), 0, nullptr, &lookahead}, tile_sums);
        float* to = sums[o][i] + tile.first * kStrip;
        for (int k = 0; k < tile.size() * kStrip; k += kLanes) store(to + k, load(to + k) + load(tile_sums + k));
      });
    }
  }
};
