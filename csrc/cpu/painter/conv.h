// A convolution, with the norm before it and the sums after it. A task takes a square block of one picture through all
// of that, within the L2 cache. Of small pictures it takes several, which share each reading of the weights.
#pragma once

#include "filter.h"
#include "pixels.h"
#include "tasks.h"

class Convolution {
  static constexpr int kTilesASide = kBlockSide / winograd::kOutputs, kMostTiles = kTilesASide * kTilesASide;
  static constexpr int kPitch = kMostTiles + 1;  // rows from one point's tiles to the next point's
  static constexpr int kGatheredRows = 3;
  static constexpr int kPlaneSide = kBlockSide + Filter::kLongestSide - 1, kPlane = kPlaneSide * kPlaneSide;

 public:
  // One thread's.
  struct Scratch {
    Matrix taps;      // a row for each pixel of a few rows, with all that it reads
    float* planes;    // a block of each channel, with its border
    Matrix points;    // the transformed input: a row for each point of each tile
    float* products;  // the same rows, of one strip of the output

    // For any of `filters`, among which may be null.
    template <class Filters>
    void allocate(Arena& arena, const Filters& filters) {
      const auto most = [&](Filter::Method method, auto size) {
        int found = 0;
        for (const auto& filter : filters) {
          if (filter && filter->method == method) found = std::max(found, size(*filter));
        }
        return found;
      };
      const auto inputs = [](const Filter& filter) { return filter.shape.inputs; };
      const auto depth = [](const Filter& filter) { return filter.weight.depth; };
      taps = Matrix::allocate(arena, kGatheredRows * kBlockSide, most(Filter::kGathered, depth));
      planes = arena.take<float>(size_t(most(Filter::kThin, inputs)) * kPlane);
      points = Matrix::allocate(arena, winograd::kPoints * kPitch, most(Filter::kWinograd, inputs));
      products = arena.take<float>(winograd::kPoints * kPitch * kStrip);
    }
  };

  // There are at least `wanted` tasks, if there are as many blocks.
  Convolution(const Conv& conv, int wanted)
      : conv_(conv),
        filter_(*static_cast<const Filter*>(conv.filter)),
        down_(ceil_div(conv.height, kBlockSide)),
        across_(ceil_div(conv.width, kBlockSide)) {
    const int tiles = ceil_div(tiles_in(conv.height), down_) * ceil_div(tiles_in(conv.width), across_);
    const int together = filter_.method == Filter::kWinograd ? kMostTiles / tiles : 1;
    groups_ = std::min(conv.pictures, std::max(ceil_div(conv.pictures, together), ceil_div(wanted, blocks())));
  }

  int tasks() const { return groups_ * blocks(); }

  void run(int task, const Scratch& scratch) const {
    const Range pictures = Range{0, conv_.pictures}.part(task / blocks(), groups_);
    const int place = task % blocks();
    const Range rows = part(conv_.height, place / across_, down_),
                columns = part(conv_.width, place % across_, across_);
    const size_t channels = filter_.shape.outputs, halved = pools(conv_.ending);
    const size_t floats = size_t(conv_.height >> halved) * (conv_.width >> halved) * channels;
    Block group[kMostTiles];
    for (int i = 0; i < pictures.size(); ++i) {
      const size_t picture = pictures.first + i;
      Block& block = group[i] = {picture, rows, columns, {}, nullptr};
      Target& to =
          block.to = {conv_.out + picture * floats, nullptr, nullptr, nullptr, kPlain, conv_.width, int(channels)};
      if (conv_.shortcut) {  // its result waits where the sum will go
        by_gathering(*static_cast<const Filter*>(conv_.shortcut), conv_.shortcut_source, block, scratch);
        to.residual = to.out;
      } else if (conv_.residual) {
        to.residual = conv_.residual + picture * floats;
      }
      to.bias = conv_.bias, to.extra_bias = conv_.extra_bias, to.ending = conv_.ending;
      if (conv_.moments) {
        std::fill_n(block.moments = conv_.moments + (picture * blocks() + place) * 2 * channels, 2 * channels, 0.0f);
      }
    }
    switch (filter_.method) {
      case Filter::kGathered:
        return by_gathering(filter_, conv_.source, group[0], scratch);
      case Filter::kThin:
        return by_planes(group[0], scratch.planes);
      case Filter::kWinograd:
        return by_winograd(group, pictures.size(), scratch);
    }
  }

 private:
  struct Block {
    size_t picture;
    Range rows, columns;
    Target to;
    float* moments;
  };

  int blocks() const { return down_ * across_; }
  static int tiles_in(int pixels) { return ceil_div(pixels, winograd::kOutputs); }

  // In whole tiles.
  static Range part(int pixels, int index, int count) {
    const Range tiles = Range{0, tiles_in(pixels)}.part(index, count);
    return Range{0, pixels}.within({tiles.first * winograd::kOutputs, tiles.end * winograd::kOutputs});
  }

  static void by_gathering(const Filter& filter, const Source& source, const Block& block, const Scratch& scratch) {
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
        const int lanes = std::min(kStrip, filter.shape.outputs - strip * kStrip);
        multiply(scratch.taps, {0, rows.size() * width}, filter.weight, strip, lanes, scratch.products);
        for (int i = 0; i < lanes; i += kLanes) {
          PixelWriter out(block.to, strip * kStrip + i);
          const float* sum = scratch.products + i;
          for (int y = rows.first; y < rows.end; ++y) {
            for (int x = block.columns.first, right = block.columns.end; x < right; ++x, sum += kStrip) {
              out.expect(y + kGatheredRows, x);
              out.write(y, x, load(sum));
            }
          }
          if (block.moments) out.add_moments(block.moments + strip * kStrip + i);
        }
      }
    });
  }

  // Of the strip's columns, `lanes` are wanted. The weight's next strip is the next to be needed.
  static void multiply(Matrix left, Range rows, const Weight<Fp32>& weight, int strip, int lanes, float* products) {
    const int turns = ceil_div(rows.size(), kTileRows) * weight.depth / kStepsATurn;
    Lookahead lookahead = Lookahead::over(weight.strip(strip + 1), weight.stride * sizeof(float), turns);
    in_parts<kTileRows>(rows, [&](Range tile) {
      const TileInputs<float> in{
          left.at(tile.first, 0), left.stride, weight.strip(strip), weight.depth, 0, nullptr, &lookahead};
      float* sums = products + tile.first * kStrip;
      lanes > kStrip / 2 ? run_tile<Tile<Fp32>>(tile.size(), in, sums)
                         : run_tile<Tile<Fp32, kTileVectors / 2>>(tile.size(), in, sums);
    });
  }

  // Each number of the input is broadcast from its channel's plane, so nothing is gathered.
  void by_planes(const Block& block, float* planes) const {
    constexpr int kRun = PixelWriter::kRun;
    const PixelReader reader(conv_.source, block.picture);
    const int side = filter_.shape.side, inputs = filter_.shape.inputs;
    const Range rows = block.rows, columns = block.columns;
    for (int input = 0; input < inputs; ++input) {
      for (int y = 0; y < round_up(rows.size(), 2) + side - 1; ++y) {
        reader.read_channel(rows.first + y - side / 2, columns.first - side / 2,
                            round_up(columns.size(), kRun) + side - 1, input, planes + input * kPlane + y * kPlaneSide);
      }
    }
    for (int channel = 0; channel < filter_.shape.outputs; channel += kLanes) {
      PixelWriter out(block.to, channel);
      const float* weights = filter_.weight.strip(channel / kStrip) + channel % kStrip;
      for (int y = rows.first; y < rows.end; y += 2) {
        for (int x = columns.first; x < columns.end; x += kRun) {
          Floats sums[2][kRun] = {};
          const float* corner = planes + (y - rows.first) * kPlaneSide + x - columns.first;
          side == 3 ? add_taps<3>(corner, weights, inputs, sums) : add_taps<5>(corner, weights, inputs, sums);
          out.write_rows(y, x, rows.end, columns.end, sums[0], sums[1]);
        }
      }
      if (block.moments) out.add_moments(block.moments + channel);
    }
  }

  template <int kSide, int kRun>
  static INLINE void add_taps(const float* corner, const float* weights, size_t inputs, Floats (&sums)[2][kRun]) {
    for (size_t input = 0; input < inputs; ++input) {
      _Pragma("GCC unroll 1") for (int y = 0; y < kSide; ++y) {
        const float* pixels = corner + input * kPlane + y * kPlaneSide;
        UNROLLED for (int x = 0; x < kSide; ++x) {
          const Floats weight = load(weights + ((y * kSide + x) * inputs + input) * kStrip);
          UNROLLED for (int i = 0; i < 2 * kRun; ++i) {
            Floats& sum = sums[i / kRun][i % kRun];
            sum = multiply_add(splat(pixels[i / kRun * kPlaneSide + i % kRun + x]), weight, sum);
          }
        }
      }
    }
  }

  // A tile is a row of each product, and rounds the same whichever others are there.
  void by_winograd(const Block* group, int count, const Scratch& scratch) const {
    using namespace winograd;
    const int tiles = tiles_in(group->rows.size()) * tiles_in(group->columns.size());
    for (int i = 0; i < count; ++i) {
      const PixelReader reader(conv_.source, group[i].picture);
      for (int channel = 0; channel < reader.channels(); channel += kStrip) {
        to_points(reader, group[i], channel, scratch.points.at(i * tiles, channel));
      }
    }
    for (int strip = 0; strip < filter_.strips; ++strip) {
      const int lanes = std::min(kStrip, filter_.shape.outputs - strip * kStrip);
      for (int point = 0; point < kPoints; ++point) {
        multiply(scratch.points, {point * kPitch, point * kPitch + count * tiles}, filter_.weight,
                 strip * kPoints + point, lanes, scratch.products);
      }
      for (int i = 0; i < count; ++i) {
        for (int lane = 0; lane < lanes; lane += kLanes) {
          from_points(scratch.products + i * tiles * kStrip + lane, group[i], strip * kStrip + lane);
        }
      }
    }
  }

  // Each row of pixels is read and transformed once, and serves the two rows of tiles that overlap on it.
  static void to_points(const PixelReader& reader, const Block& block, int channel, float* points) {
    using namespace winograd;
    constexpr int kRingRows = kInputs, kRowFloats = kTilesASide * kInputs * kStrip;
    alignas(64) float pixels[(kBlockSide + 2) * kStrip], ring[kRingRows][kRowFloats];
    const int down = tiles_in(block.rows.size()), across = tiles_in(block.columns.size());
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

  static void from_points(const float* products, const Block& block, int channel) {
    using namespace winograd;
    PixelWriter out(block.to, channel);
    const int bottom = block.rows.end, right = block.columns.end;
    for (int top = block.rows.first; top < bottom; top += kOutputs) {
      for (int left = block.columns.first; left < right; left += kOutputs, products += kStrip) {
        Floats columns[kInputs][kOutputs], pixels[2][kOutputs], m[kInputs];
        UNROLLED for (int x = 0; x < kInputs; ++x) {
          UNROLLED for (int y = 0; y < kInputs; ++y) m[y] = load(products + (y * kInputs + x) * kPitch * kStrip);
          transform_output(m, columns[x]);
        }
        UNROLLED for (int y = 0; y < kOutputs; ++y) {
          UNROLLED for (int x = 0; x < kInputs; ++x) m[x] = columns[x][y];
          transform_output(m, pixels[y % 2]);
          if (y % 2) out.write_rows(top + y - 1, left, bottom, right, pixels[0], pixels[1]);
        }
      }
    }
    if (block.moments) out.add_moments(block.moments + channel);
  }

  const Conv& conv_;
  const Filter& filter_;
  const int down_, across_;  // blocks
  int groups_;               // of pictures
};

inline Status convolve(const Host& host, const Conv& conv) {
  const Convolution convolution(conv, host.threads);
  const Filter* filters[] = {static_cast<const Filter*>(conv.filter), static_cast<const Filter*>(conv.shortcut)};
  Arena arena;
  std::vector<Convolution::Scratch> scratch(host.threads);
  arena.allocate([&] {
    for (Convolution::Scratch& each : scratch) each.allocate(arena, filters);
  });
  return run_tasks(host, convolution.tasks(), [&](int task, int thread) { convolution.run(task, scratch[thread]); });
}
