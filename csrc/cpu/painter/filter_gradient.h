// The gradient of a 3 × 3 filter, summed at Winograd's points and transformed back once.
//
// A task takes one share of the batch's blocks, and a patch of the inputs and outputs whose sums fit the L2 cache. The
// caller adds up the shares, and their number does not follow the threads.
#pragma once

#include "../team.h"
#include "points.h"

class FilterGradientSums {
  static constexpr int kPatch = 64, kPoints = winograd::kPoints, kPitch = winograd::kPitch;

 public:
  static void run(Team& team, const FilterGradient& in) {
    const FilterGradientSums sums(in);
    const int down = ceil_div(in.source.x_channels, kPatch), across = ceil_div(in.grad.x_channels, kPatch);
    team.for_each(kNested, in.shares * down * across, [&](int task) {
      const auto patch = [](int index, int channels) {
        return Range{0, channels}.within({index * kPatch, (index + 1) * kPatch});
      };
      sums.add_up(task / (down * across), patch(task / across % down, in.source.x_channels),
                  patch(task % across, in.grad.x_channels));
    });
  }

 private:
  explicit FilterGradientSums(const FilterGradient& in) : in_(in) {
    arena_.allocate([&] {
      for (Matrix* each : {&points_, &grads_}) *each = Matrix::allocate(arena_, kPoints * kPitch, kPatch);
      sums_ = Matrix::allocate(arena_, kPoints * (kPatch + 1), kPatch);
    });
  }

  float* sum_at(int point, int input, int output) const { return sums_.at(point * (kPatch + 1) + input, output); }

  void add_up(int share, Range inputs, Range outputs) const {
    using namespace winograd;
    const int height = in_.grad.height, width = in_.grad.width;
    const int down = ceil_div(height, kBlockSide), across = ceil_div(width, kBlockSide);
    const Range blocks = Range{0, in_.pictures * down * across}.part(share, in_.shares);
    int gathered = 0;  // small pictures share a product
    bool is_first = true;
    for (int block = blocks.first; block < blocks.end; ++block) {
      const Range rows = Range{0, height}.part<kOutputs>(block / across % down, down);
      const Range columns = Range{0, width}.part<kOutputs>(block % across, across);
      const int tiles = tiles_in(rows.size()) * tiles_in(columns.size());
      if (gathered + tiles > kMostTiles)
        multiply(std::exchange(gathered, 0), inputs, outputs, std::exchange(is_first, false));
      const PixelReader<float> source(in_.source, block / (down * across)), grad(in_.grad, block / (down * across));
      for (int i = 0; i < inputs.size(); i += kStrip)
        to_points<Fp32>(source, rows, columns, inputs.first + i, points_.at(gathered, i));
      for (int i = 0; i < outputs.size(); i += kStrip)
        grad_to_points(grad, rows, columns, outputs.first + i, grads_.at(gathered, i));
      gathered += tiles;
    }
    multiply(gathered, inputs, outputs, is_first);
    for (int input = 0; input < inputs.size(); ++input) {
      for (int output = 0; output < outputs.size(); output += kLanes) {
        float* to = in_.out + (size_t(share) * in_.source.x_channels + inputs.first + input) * 9 * in_.grad.x_channels;
        to_taps(input, output, outputs.size() - output, to + outputs.first + output);
      }
    }
  }

  static void grad_to_points(const PixelReader<float>& reader, Range rows, Range columns, int channel, float* points) {
    using namespace winograd;
    alignas(64) float pixels[kOutputs][kBlockSide * kStrip];
    const int across = tiles_in(columns.size());
    for (int top = rows.first; top < rows.end; top += kOutputs) {
      for (int y = 0; y < kOutputs; ++y) reader.read(top + y, columns.first, 1, across * kOutputs, channel, pixels[y]);
      for (int tile = 0; tile < across; ++tile, points += kStrip) {
        for (int i = 0; i < kStrip; i += kLanes) {
          std::array<Floats, kInputs> lines[kOutputs];
          Floats grads[kOutputs];
          UNROLLED for (int y = 0; y < kOutputs; ++y) {
            UNROLLED for (int x = 0; x < kOutputs; ++x) grads[x] = load(pixels[y] + (tile * kOutputs + x) * kStrip + i);
            lines[y] = transform_output_grad(grads);
          }
          UNROLLED for (int x = 0; x < kInputs; ++x) {
            UNROLLED for (int y = 0; y < kOutputs; ++y) grads[y] = lines[y][x];
            const auto column = transform_output_grad(grads);
            UNROLLED for (int y = 0; y < kInputs; ++y)
                store(points + (y * kInputs + x) * kPitch * kStrip + i, column[y]);
          }
        }
      }
    }
  }

  void multiply(int tiles, Range inputs, Range outputs, bool is_first) const {
    for (int point = 0; point < kPoints; ++point) {
      for (int output = 0; output < outputs.size(); output += kStrip) {
        for (int strip = 0; strip < inputs.size(); strip += kStrip) {
          in_parts<kTileRows>({strip, std::min(strip + kStrip, inputs.size())}, [&](Range tile) {
            alignas(64) float more[kTileRows * kStrip];
            float* sums = sum_at(point, tile.first, output);
            Lookahead lookahead = Lookahead::over(sums, tile.size() * kStrip * sizeof(float), tiles);
            const TileInputs<float> in{points_.at(point * kPitch, tile.first), 0, grads_.at(point * kPitch, output),
                                       tiles, &lookahead};
            run_tile<TransposedTile<Fp32>>(tile.size(), in, is_first ? sums : more);
            for (int i = 0; !is_first && i < tile.size() * kStrip; i += kLanes)
              store(sums + i, load(sums + i) + load(more + i));
          });
        }
      }
    }
  }

  void to_taps(int input, int output, int lanes, float* to) const {
    using namespace winograd;
    std::array<Floats, 3> columns[kInputs];
    Floats sums[kInputs];
    for (int x = 0; x < kInputs; ++x) {
      UNROLLED for (int y = 0; y < kInputs; ++y) sums[y] = load(sum_at(y * kInputs + x, input, output));
      columns[x] = transform_weight_grad(sums);
    }
    for (int y = 0; y < 3; ++y) {
      UNROLLED for (int x = 0; x < kInputs; ++x) sums[x] = columns[x][y];
      const auto taps = transform_weight_grad(sums);
      UNROLLED for (int x = 0; x < 3; ++x) store_up_to(to + size_t(3 * y + x) * in_.grad.x_channels, lanes, taps[x]);
    }
  }

  const FilterGradient& in_;
  Arena arena_;
  Matrix points_, grads_;  // of the source and of the result's gradient
  Matrix sums_;            // a row for each input at each point
};
