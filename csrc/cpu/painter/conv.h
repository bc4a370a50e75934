// A convolution, with the norm before it and the sums after it. A task takes a square block of one picture through all
// of that, within the L2 cache.
#pragma once

#include "filter.h"
#include "pixels.h"

class Convolution {
 public:
  Convolution(const Host& host, const Conv& conv)
      : host_(host), conv_(conv), filter_(*static_cast<const Filter*>(conv.filter)), scratch_(host.threads) {
    const auto* shortcut = static_cast<const Filter*>(conv.shortcut);
    const int gathered =
        std::max(filter_.is_winograd ? 0 : filter_.weight.depth, shortcut ? shortcut->weight.depth : 0);
    arena_.allocate([&] {
      for (Scratch& scratch : scratch_) {
        scratch.taps = Matrix::allocate(arena_, kGatheredRows * kBlockSide, gathered);
        scratch.points =
            Matrix::allocate(arena_, winograd::kPoints * kPitch, filter_.is_winograd ? filter_.shape.inputs : 0);
        scratch.products = arena_.take<float>(winograd::kPoints * kPitch * kStrip);
      }
    });
  }

  Status run() const {
    const int down = ceil_div(conv_.height, kBlockSide), across = ceil_div(conv_.width, kBlockSide);
    const auto part = [](int pixels, int index, int count) {  // in whole tiles
      const Range tiles = Range{0, ceil_div(pixels, winograd::kOutputs)}.part(index, count);
      return Range{0, pixels}.within({tiles.first * winograd::kOutputs, tiles.end * winograd::kOutputs});
    };
    return run_together(host_, [&](Team& team) {
      team.for_each(kNested, conv_.pictures * down * across, [&](int task) {
        const size_t picture = task / (down * across), channels = filter_.shape.outputs;
        const size_t pixels =
            conv_.pool ? size_t(conv_.height / 2) * (conv_.width / 2) : size_t(conv_.height) * conv_.width;
        Block block{picture, part(conv_.height, task / across % down, down), part(conv_.width, task % across, across),
                    conv_.out + picture * pixels * channels};
        const Scratch& scratch = scratch_[team.thread];
        if (conv_.shortcut) {  // its result waits where the sum will go
          directly(*static_cast<const Filter*>(conv_.shortcut), conv_.shortcut_source, block, scratch);
          block.residual = block.out;
        } else if (conv_.residual) {
          block.residual = conv_.residual + picture * pixels * channels;
        }
        block.bias = conv_.bias;
        if (conv_.moments) std::fill_n(block.moments = conv_.moments + task * 2 * channels, 2 * channels, 0.0f);
        filter_.is_winograd ? by_winograd(block, scratch) : directly(filter_, conv_.source, block, scratch);
      });
    });
  }

 private:
  static constexpr int kTilesASide = kBlockSide / winograd::kOutputs;
  static constexpr int kPitch = kTilesASide * kTilesASide + 1;  // rows from one point's tiles to the next point's
  static constexpr int kGatheredRows = 3;

  struct Block {
    size_t picture;
    Range rows, columns;
    float* out;
    const float *residual = nullptr, *bias = nullptr;
    float* moments = nullptr;
  };

  struct Scratch {
    Matrix taps;      // a row for each pixel of a few rows, with all that it reads
    Matrix points;    // the transformed input: a row for each point of each tile
    float* products;  // the same rows, of one strip of the output
  };

  PixelWriter writer(const Block& block, int channel) const {
    return {block.out, block.residual, block.bias, conv_.width, filter_.shape.outputs, channel};
  }

  void directly(const Filter& filter, const Source& source, const Block& block, const Scratch& scratch) const {
    const PixelReader reader(source, block.picture);
    const int side = filter.shape.side, stride = filter.shape.stride, inputs = filter.shape.inputs,
              width = block.columns.size();
    in_parts<kGatheredRows>(block.rows, [&](Range rows) {
      for (int y = rows.first; y < rows.end; ++y) {
        for (int tap = 0; tap < filter.taps(); ++tap) {
          const int from_y = y * stride + tap / side - side / 2,
                    from_x = block.columns.first * stride + tap % side - side / 2;
          for (int channel = 0; channel < inputs; channel += kStrip) {
            reader.read(from_y, from_x, stride, width, channel,
                        scratch.taps.at((y - rows.first) * width, tap * inputs + channel));
          }
        }
      }
      for (int strip = 0; strip < filter.strips; ++strip) {
        multiply(scratch.taps, {0, rows.size() * width}, filter.weight, strip, scratch.products);
        for (int i = 0; i < kStrip; i += kLanes) {
          PixelWriter out = writer(block, strip * kStrip + i);
          const float* sum = scratch.products + i;
          for (int y = rows.first; y < rows.end; ++y) {
            for (int x = block.columns.first; x < block.columns.end; ++x, sum += kStrip) {
              out.expect(y + kGatheredRows, x);
              out.write(y, x, load(sum));
            }
          }
          if (block.moments) out.add_moments(block.moments + strip * kStrip + i);
        }
      }
    });
  }

  // The weight's next strip is the next to be needed.
  static void multiply(Matrix left, Range rows, const Weight<Fp32>& weight, int strip, float* products) {
    const int turns = ceil_div(rows.size(), kTileRows) * weight.depth / kStepsATurn;
    Lookahead lookahead = Lookahead::over(weight.strip(strip + 1), weight.stride * sizeof(float), turns);
    in_parts<kTileRows>(rows, [&](Range tile) {
      const TileInputs<float> in{
          left.at(tile.first, 0), left.stride, weight.strip(strip), weight.depth, 0, nullptr, &lookahead};
      run_tile<Tile<Fp32>>(tile.size(), in, products + tile.first * kStrip);
    });
  }

  void by_winograd(const Block& block, const Scratch& scratch) const {
    using namespace winograd;
    const PixelReader reader(conv_.source, block.picture);
    const int tiles = ceil_div(block.rows.size(), kOutputs) * ceil_div(block.columns.size(), kOutputs);
    for (int channel = 0; channel < reader.channels(); channel += kStrip) {
      to_points(reader, block, channel, scratch.points.at(0, channel));
    }
    for (int strip = 0; strip < filter_.strips; ++strip) {
      for (int point = 0; point < kPoints; ++point) {
        multiply(scratch.points, {point * kPitch, point * kPitch + tiles}, filter_.weight, strip * kPoints + point,
                 scratch.products);
      }
      for (int i = 0; i < kStrip && strip * kStrip + i < filter_.shape.outputs; i += kLanes) {
        from_points(scratch.products + i, block, strip * kStrip + i);
      }
    }
  }

  // Each row of pixels is read and transformed once, and serves the two rows of tiles that overlap on it.
  static void to_points(const PixelReader& reader, const Block& block, int channel, float* points) {
    using namespace winograd;
    constexpr int kRingRows = kInputs, kRowFloats = kTilesASide * kInputs * kStrip;
    alignas(64) float pixels[(kBlockSide + 2) * kStrip], ring[kRingRows][kRowFloats];
    const int down = ceil_div(block.rows.size(), kOutputs), across = ceil_div(block.columns.size(), kOutputs);
    const int lanes = std::min(kStrip, reader.channels() - channel);
    for (int y = 0; y < down * kOutputs + 2; ++y) {
      reader.read(block.rows.first + y - 1, block.columns.first - 1, 1, across * kOutputs + 2, channel, pixels);
      for (int tile = 0; tile < across; ++tile) {
        for (int i = 0; i < lanes; i += kLanes) {
          Floats d[kInputs];
          UNROLLED for (int x = 0; x < kInputs; ++x) d[x] = load(pixels + (tile * kOutputs + x) * kStrip + i);
          transform_input(d, ring[y % kRingRows] + tile * kInputs * kStrip + i, kStrip);
        }
      }
      const int top = y + 1 - kInputs;
      if (top < 0 || top % kOutputs) continue;
      const float* rows[kInputs];
      UNROLLED for (int row = 0; row < kInputs; ++row) rows[row] = ring[(top + row) % kRingRows];
      for (int x = 0; x < kInputs; ++x) {
        for (int tile = 0; tile < across; ++tile) {
          for (int i = 0; i < lanes; i += kLanes) {
            Floats d[kInputs];
            UNROLLED for (int row = 0; row < kInputs; ++row) d[row] =
                load(rows[row] + (tile * kInputs + x) * kStrip + i);
            float* to = points + (x * kPitch + top / kOutputs * across + tile) * kStrip + i;
            transform_input(d, to, kInputs * kPitch * kStrip);
          }
        }
      }
    }
  }

  void from_points(const float* products, const Block& block, int channel) const {
    using namespace winograd;
    PixelWriter out = writer(block, channel);
    const int bottom = block.rows.end, right = block.columns.end;
    const bool pool = conv_.pool;
    for (int top = block.rows.first; top < bottom; top += kOutputs) {
      for (int left = block.columns.first; left < right; left += kOutputs, products += kStrip) {
        Floats columns[kInputs][kOutputs], pixels[kOutputs][kOutputs], m[kInputs];
        UNROLLED for (int x = 0; x < kInputs; ++x) {
          UNROLLED for (int y = 0; y < kInputs; ++y) m[y] = load(products + (y * kInputs + x) * kPitch * kStrip);
          transform_output(m, columns[x]);
        }
        UNROLLED for (int y = 0; y < kOutputs; ++y) {
          UNROLLED for (int x = 0; x < kInputs; ++x) m[x] = columns[x][y];
          transform_output(m, pixels[y]);
        }
        if (pool) {
          for (int y = 0; y < kOutputs && top + y + 1 < bottom; y += 2) {
            out.write_pooled((top + y) / 2, left / 2, (right - left) / 2, pixels[y], pixels[y + 1]);
          }
          continue;
        }
        for (int y = 0; y < kOutputs && top + y < bottom; ++y) {
          UNROLLED for (int x = 0; x < kOutputs; ++x) {
            out.expect(top + y + kOutputs, left + x);
            if (left + x < right) out.write(top + y, left + x, pixels[y][x]);
          }
        }
      }
    }
    if (block.moments) out.add_moments(block.moments + channel);
  }

  const Host& host_;
  const Conv& conv_;
  const Filter& filter_;
  Arena arena_;
  std::vector<Scratch> scratch_;
};
