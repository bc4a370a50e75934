// A weight's gradient: the transposed gradient of its outputs times its inputs, summed over the rows of several jobs.
//
// A task owns a patch of the gradient and adds the rows to it in their order. So no thread keeps a copy of the
// gradient, and the result depends neither on the threads nor on how many jobs come at a time.
#pragma once

#include "linear.h"

template <class Precision>
class WeightGradient {
 public:
  static constexpr int kPatchStrips = 128 / kStrip;

  void add_rows(Stack<Precision> output_grads, Stack<Precision> inputs, int rows) {
    in_parts<kBlockRows>({0, ceil_div(rows, Precision::kPerWord)},
                         [&](Range part) { terms_.push_back({output_grads.words, inputs.words, part}); });
  }

  // With patches of at most so many strips a side.
  static int tasks(const Linear<Precision>& linear, int side) {
    return ceil_div(linear.order.columns() / kStrip, side) * ceil_div(ceil_div(linear.inputs, kStrip), side);
  }

  // `gradient` is shaped like PyTorch's weight.
  void run(const Linear<Precision>& linear, int side, int task, bool accumulate, float* gradient) const {
    const Range outputs{0, linear.order.columns() / kStrip}, inputs{0, ceil_div(linear.inputs, kStrip)};
    const int down = ceil_div(outputs.size(), side), across = ceil_div(inputs.size(), side);
    const Patch patch{outputs.part(task / across, down), inputs.part(task % across, across)};
    alignas(64) float sums[kPatchStrips][kPatchStrips][kStrip * kStrip];
    // `visit(sum, place, count)` for each vector. A row that only fills up a strip has no place.
    const auto for_each_vector = [&](auto visit) {
      for (int i = 0; i < patch.outputs.size() * kStrip; ++i) {
        float* row = linear.order.row_of(gradient, linear.inputs, patch.outputs.first * kStrip + i);
        for (int j = 0; j < patch.inputs.size() * kStrip; j += kLanes) {
          const int column = patch.inputs.first * kStrip + j;
          visit(sums[i / kStrip][j / kStrip] + i % kStrip * kStrip + j % kStrip, row ? row + column : row,
                row ? linear.inputs - column : 0);
        }
      }
    };
    for_each_vector([&](float* sum, float* place, int count) {
      if (accumulate)
        prefetch(place, 8 * linear.inputs * sizeof(float), 1);  // rows are too far apart for the hardware's
      store(sum, load_up_to(place, accumulate * count));
    });
    for (size_t i = 0; i < terms_.size(); ++i)
      add_term(terms_[i], terms_[std::min(i + 1, terms_.size() - 1)], patch, sums);
    for_each_vector([&](float* sum, float* place, int count) { store_up_to(place, count, load(sum)); });
  }

 private:
  using Word = typename Precision::Word;

  // At most kBlockRows rows of words, of one job.
  struct Term {
    Strips<Word, kStrip> output_grads, inputs;
    Range rows;
  };

  struct Patch {
    Range outputs, inputs;  // in strips
  };

  // The jobs' activations have left the L2 cache, so the next term's strips are fetched meanwhile: one for each of the
  // first pairs of strips.
  static void add_term(const Term& term, const Term& next, Patch patch, float (*sums)[kPatchStrips][kStrip * kStrip]) {
    const int outputs = patch.outputs.size(), inputs = patch.inputs.size();
    for (int pair = 0; pair < outputs * inputs; ++pair) {
      const int o = pair / inputs, i = pair % inputs;
      const Word* left = term.output_grads.at(term.rows.first, (patch.outputs.first + o) * kStrip);
      const Word* right = term.inputs.at(term.rows.first, (patch.inputs.first + i) * kStrip);
      const Word* coming = pair < outputs ? next.output_grads.at(next.rows.first, (patch.outputs.first + pair) * kStrip)
                           : pair < outputs + inputs
                               ? next.inputs.at(next.rows.first, (patch.inputs.first + pair - outputs) * kStrip)
                               : right;
      Lookahead lookahead = Lookahead::over(coming, kStrip * sizeof(Word), ceil_div(kStrip, kTileRows));
      in_parts<kTileRows>({0, kStrip}, [&](Range tile) {
        alignas(64) float tile_sums[kTileRows * kStrip];
        run_tile<TransposedTile<Precision>>(tile.size(), {left + tile.first, 0, right, term.rows.size(), &lookahead},
                                            tile_sums);
        float* to = sums[o][i] + tile.first * kStrip;
        for (int k = 0; k < tile.size() * kStrip; k += kLanes) store(to + k, load(to + k) + load(tile_sums + k));
      });
    }
  }

  std::vector<Term> terms_;
};
