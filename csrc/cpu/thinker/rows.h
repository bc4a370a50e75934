// Work on whole rows, which no tile of a product can do: RMS norm.
#pragma once

#include "../functions.h"
#include "../matrix.h"
#include "../team.h"

// `work(few)` for as many rows at a time as stay in the L1 cache, as one phase. Each begins an even way into `rows`.
template <class Work>
void for_few_rows(Team& team, Stage stage, Range rows, int columns, Work work) {
  const int most = std::max(8, 4096 / columns),
            tasks = team.parts_for(1, ceil_div(rows.size(), most), ceil_div(rows.size(), 2));
  team.for_each(stage, tasks, [&](int task) { work(rows.part<2>(task, tasks)); });
}

template <class Work>
void for_each_row(Team& team, Stage stage, Range rows, int columns, Work work) {
  for_few_rows(team, stage, rows, columns, [&](Range few) {
    for (int row = few.first; row < few.end; ++row) work(row);
  });
}

// The mean of a × b along a row.
INLINE float mean_product(Matrix a, Matrix b, int row, int width) {
  Floats sums[kTileVectors] = {};
  for (int column = 0; column < width; column += kStrip) {
    UNROLLED for (int v = 0; v < kTileVectors; ++v) {
      sums[v] = multiply_add(load(a.at(row, column) + v * kLanes), load(b.at(row, column) + v * kLanes), sums[v]);
    }
  }
  UNROLLED for (int v = 1; v < kTileVectors; ++v) sums[0] += sums[v];
  return summed(sums[0])[0] / float(width);
}

// What RMS norm multiplies a row by.
INLINE float norm_factor(Matrix values, int row, int width, float eps) {
  return 1 / std::sqrt(mean_product(values, values, row, width) + eps);
}

// In place. Gives the factor.
inline float normalize(Matrix values, int row, int width, float eps) {
  const float factor = norm_factor(values, row, width, eps);
  for (int column = 0; column < width; column += kStrip) {
    float* strip = values.at(row, column);
    UNROLLED for (int i = 0; i < kStrip; i += kLanes) store(strip + i, load(strip + i) * factor);
  }
  return factor;
}
