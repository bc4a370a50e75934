// A convolution, with the norm before it and the sums after it. A task takes a block of one picture through all of
// that, within the L2 cache. Of small pictures it takes several, which share each reading of the weights. For many
// threads, blocks get as low as one row of tiles, and are then split by their outputs.
#pragma once

#include "filter.h"
#include "points.h"

template <class Precision>
class Convolution {
  using Number = typename Precision::Number;
  using Word = typename Precision::Word;
  static constexpr int kPerWord = Precision::kPerWord, kStripWords = kStrip / kPerWord;
  using Rows = Operand<Precision, kStripWords>;  // most have 32 or 64 channels, and would fill a wider strip by half

  static constexpr int kMostTiles = winograd::kMostTiles, kPitch = winograd::kPitch;
  static constexpr int kPlaneSide = kBlockSide + FilterFacts::kLongestSide - 1, kPlane = kPlaneSide * kPlaneSide;
  static_assert(kMomentRows == winograd::kOutputs);

 public:
  // One thread's.
  struct Scratch {
    Rows taps;        // a row for each pixel of a few rows, with all that it reads
    float* planes;    // a block of each channel, with its border
    Rows points;      // the transformed input: a row for each point of each tile
    float* products;  // the same rows, of one strip of the output

    // For any of `filters`, among which may be null.
    template <class Filters>
    void allocate(Arena& arena, const Filters& filters) {
      int depths[3] = {};
      for (const auto& filter : filters) {
        if (filter) depths[filter->method] = std::max(depths[filter->method], filter->depth());
      }
      taps = Rows::allocate(arena, kMomentRows * kBlockSide, depths[FilterFacts::kGathered]);
      planes = arena.take<float>(size_t(depths[FilterFacts::kThin] / 9) * kPlane);  // each input has nine taps or more
      points = Rows::allocate(arena, winograd::kPoints * kPitch, depths[FilterFacts::kWinograd]);
      products = arena.take<float>(winograd::kPoints * kPitch * kStrip);
    }
  };

  Convolution(const Conv& conv, int seats)
      : conv_(conv),
        filter_(*static_cast<const Filter<Precision>*>(conv.filter)),
        across_(ceil_div(conv.width, kBlockSide)) {
    const int tile_rows = winograd::tiles_in(conv.height), least_down = ceil_div(conv.height, kBlockSide);
    const int tiles = ceil_div(tile_rows, least_down) * ceil_div(winograd::tiles_in(conv.width), across_);
    const int together = filter_.method == FilterFacts::kWinograd ? kMostTiles / tiles : 1;
    groups_ = Split::parts_for(seats, least_down * across_, ceil_div(conv.pictures, together), conv.pictures);
    down_ = Split::parts_for(seats, groups_ * across_, least_down, tile_rows);
    shares_ = Split::parts_for(seats, groups_ * across_ * down_, 1, filter_.strips);
  }

  int tasks() const { return groups_ * down_ * across_ * shares_; }

  void run(int task, const Scratch& scratch) const {
    const int place = task / shares_ % (down_ * across_);
    const Range pictures = Range{0, conv_.pictures}.part(task / shares_ / (down_ * across_), groups_);
    const Range rows = Range{0, conv_.height}.part<winograd::kOutputs>(place / across_, down_);
    const Range columns = Range{0, conv_.width}.part<winograd::kOutputs>(place % across_, across_);
    const Range strips = Range{0, filter_.strips}.part(task % shares_, shares_);
    const size_t channels = filter_.shape.outputs, halved = pools(conv_.ending);
    const size_t floats = size_t(conv_.height >> halved) * (conv_.width >> halved) * channels;
    Block group[kMostTiles];
    for (int i = 0; i < pictures.size(); ++i) {
      const size_t picture = pictures.first + i;
      Block& block = group[i] = {picture, rows, columns, strips, {}};
      Target<Number>& to = block.to;
      to.out = static_cast<Number*>(conv_.out) + picture * floats, to.width = conv_.width, to.channels = channels;
      if (conv_.shortcut) {  // its result waits where the sum will go
        by_gathering(*static_cast<const Filter<Precision>*>(conv_.shortcut), conv_.shortcut_source, block, scratch);
        to.residual = to.out;
      } else if (conv_.residual) {
        to.residual = static_cast<const Number*>(conv_.residual) + picture * floats;
      }
      to.bias = conv_.bias, to.extra_bias = conv_.extra_bias, to.ending = conv_.ending;
      to.moments_step = across_ * 2 * channels;
      if (conv_.moments)
        to.moments = conv_.moments + picture * winograd::tiles_in(conv_.height) * to.moments_step +
                     place % across_ * 2 * channels;
    }
    switch (filter_.method) {
      case FilterFacts::kGathered:
        return by_gathering(filter_, conv_.source, group[0], scratch);
      case FilterFacts::kThin:
        return by_planes(group[0], scratch.planes);
      case FilterFacts::kWinograd:
        return by_winograd(group, pictures.size(), scratch);
    }
  }

 private:
  struct Block {
    size_t picture;
    Range rows, columns, strips;
    Target<Number> to;
  };

  static void by_gathering(const Filter<Precision>& filter, const Source& source, const Block& block,
                           const Scratch& scratch) {
    const PixelReader<Number> reader(source, block.picture);
    const int side = filter.shape.side, stride = filter.shape.stride, inputs = filter.shape.inputs,
              width = block.columns.size();
    for (int top = block.rows.first; top < block.rows.end; top += kMomentRows) {
      const Range rows = block.rows.within({top, top + kMomentRows});
      for (int y = rows.first, pixel = 0; y < rows.end; ++y, pixel += width) {
        for (int tap = 0; tap < filter.taps(); ++tap) {
          const int from_y = y * stride + tap / side - side / 2,
                    from_x = block.columns.first * stride + tap % side - side / 2;
          for (int channel = 0; channel < inputs; channel += kStrip) {
            if constexpr (kIsExact<Precision>) {
              reader.read(from_y, from_x, stride, width, channel, scratch.taps.at(pixel, tap * inputs + channel));
            } else {
              alignas(64) float pixels[kBlockSide * kStrip];
              reader.read(from_y, from_x, stride, width, channel, pixels);
              scratch.taps.write(pixels, {pixel, pixel + width}, tap * inputs + channel);
            }
          }
        }
      }
      for (int strip = block.strips.first; strip < block.strips.end; ++strip) {
        const int lanes = std::min(kStrip, filter.shape.outputs - strip * kStrip);
        multiply(scratch.taps, {0, rows.size() * width}, filter.weight, strip, lanes, scratch.products);
        for (int i = 0; i < lanes; i += kLanes) {
          PixelWriter out(block.to, strip * kStrip + i);
          const float* sum = scratch.products + i;
          for (int y = rows.first; y < rows.end; ++y) {
            for (int x = block.columns.first, right = block.columns.end; x < right; ++x, sum += kStrip) {
              out.expect(y + kMomentRows, x);
              out.write(y, x, load(sum));
            }
          }
          out.write_moments(top);
        }
      }
    }
  }

  // Of the strip's columns, `lanes` are wanted. The weight's next strip is the next to be needed.
  static void multiply(Rows left, Range rows, const Weight<Precision>& weight, int strip, int lanes, float* products) {
    const int turns = ceil_div(rows.size(), kTileRows) * weight.depth / kStepsATurn;
    Lookahead lookahead = Lookahead::over(weight.strip(strip + 1), weight.stride * sizeof(Word), turns);
    in_parts<kTileRows>(rows, [&](Range tile) {
      const TileInputs<Word> in{left.at(tile.first, 0), left.words.stride, weight.strip(strip), weight.depth,
                                &lookahead};
      with_vectors_for(lanes, [&](auto vectors) {
        run_tile<Tile<Precision, vectors, kStripWords>>(tile.size(), in, products + tile.first * kStrip);
      });
    });
  }

  // Each number of the input is broadcast from its channel's plane, so nothing is gathered.
  void by_planes(const Block& block, float* planes) const {
    constexpr int kRun = PixelWriter<Number>::kRun;
    const PixelReader<Number> reader(conv_.source, block.picture);
    const int side = filter_.shape.side, inputs = filter_.shape.inputs;
    const Range rows = block.rows, columns = block.columns;
    for (int input = 0; input < inputs; ++input) {
      for (int y = 0; y < round_up(rows.size(), 2) + side - 1; ++y) {
        reader.read_channel(rows.first + y - side / 2, columns.first - side / 2,
                            round_up(columns.size(), kRun) + side - 1, input, planes + input * kPlane + y * kPlaneSide);
      }
    }
    const int end = std::min(filter_.shape.outputs, block.strips.end * kStrip);
    for (int channel = block.strips.first * kStrip; channel < end; channel += kLanes) {
      PixelWriter out(block.to, channel);
      const float* weights = filter_.thin.strip(channel / kStrip) + channel % kStrip;
      for (int y = rows.first; y < rows.end; y += 2) {
        for (int x = columns.first; x < columns.end; x += kRun) {
          Floats sums[2][kRun] = {};
          const float* corner = planes + (y - rows.first) * kPlaneSide + x - columns.first;
          side == 3 ? add_taps<3>(corner, weights, inputs, sums) : add_taps<5>(corner, weights, inputs, sums);
          out.write_rows(y, x, rows.end, columns.end, sums[0], sums[1]);
        }
        if ((y + 2) % kMomentRows == 0 || y + 2 >= rows.end) out.write_moments(y);
      }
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
      const PixelReader<Number> reader(conv_.source, group[i].picture);
      for (int channel = 0; channel < reader.channels(); channel += kStrip) {
        to_points<Precision>(reader, group[i].rows, group[i].columns, channel, scratch.points.at(i * tiles, channel));
      }
    }
    for (int strip = group->strips.first; strip < group->strips.end; ++strip) {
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
      out.write_moments(top);
    }
  }

  const Conv& conv_;
  const Filter<Precision>& filter_;
  const int across_;
  int groups_, down_, shares_;  // of pictures; of a picture's rows; of the outputs
};

template <class Precision>
void convolve(Team& team, const Conv& conv) {
  const Convolution<Precision> convolution(conv, team.seats);
  const FilterFacts* filters[] = {static_cast<const FilterFacts*>(conv.filter),
                                  static_cast<const FilterFacts*>(conv.shortcut)};
  Arena arena;
  typename Convolution<Precision>::Scratch scratch;
  arena.allocate([&] { scratch.allocate(arena, filters); });
  team.for_each(kNested, convolution.tasks(), [&](int task) { convolution.run(task, scratch); });
}
