// The two ends of a convolution, with all that is fused into them. Pictures are (batch, height, width, channels).
#pragma once

#include "../api.h"
#include "../tile.h"

// Reads silu(norm(concat(x, skip + control))) of one picture, perhaps enlarged, a strip of channels at a time.
// None of that exists in memory.
class PixelReader {
 public:
  PixelReader(const Source& source, size_t picture) : source_(source), picture_(picture) {}

  int channels() const { return source_.x_channels + source_.skip_channels; }

  // `count` pixels of row `y`, `step` apart from `x` on, go to `to` kStrip floats apart. Outside the picture are zeros.
  void read(int y, int x, int step, int count, int channel, float* to) const {
    const Source& in = source_;
    const int shift = in.upsample;
    Range inside = Range{0, count}.within({x < 0, ceil_div(std::max(0, (in.width << shift) - x), step)});
    if (y < 0 || y >= in.height << shift || inside.size() <= 0) inside = {0, 0};
    for (int i = 0; i < inside.first * kStrip; i += kLanes) store(to + i, Floats{});
    for (int i = inside.end * kStrip; i < count * kStrip; i += kLanes) store(to + i, Floats{});
    if (inside.size() == 0) return;

    const bool of_skip = channel >= in.x_channels;
    const int channels = of_skip ? in.skip_channels : in.x_channels, own = of_skip ? channel - in.x_channels : channel;
    const size_t pitch = size_t(in.width) * channels, start = (y >> shift) * pitch + own, whole = pitch * in.height;
    const float* values = (of_skip ? in.skip : in.x) + picture_ * whole + start;
    if (shift || channels % kStrip) {  // such a source has neither a norm nor a control
      for (int i = inside.first; i < inside.end; ++i) {
        const float* pixel = values + size_t((x + i * step) >> shift) * channels;
        UNROLLED for (int lane = 0; lane < kStrip; lane += kLanes) {
          store(to + i * kStrip + lane, load_up_to(pixel + lane, channels - own - lane));
        }
      }
      return;
    }
    const size_t first = size_t(x + inside.first * step) * channels;
    const Run run{values + first,
                  of_skip && in.control ? in.control + in.control_step * picture_ * whole + start + first : nullptr,
                  size_t(step) * channels,
                  2 * pitch * sizeof(float),
                  to + inside.first * kStrip,
                  inside.size()};
    if (!in.affine) return run.control ? copy<true, false>(run, nullptr) : copy<false, false>(run, nullptr);
    const float* scales = in.affine + picture_ * 2 * this->channels() + channel;
    run.control ? copy<true, true>(run, scales) : copy<false, true>(run, scales);
  }

 private:
  struct Run {
    const float *values, *control;
    size_t step;   // from pixel to pixel
    size_t ahead;  // bytes to two rows further down. Pictures come from the L3 cache, in runs too short for its own
                   // prefetcher
    float* to;
    int count;
  };

  template <bool kControl, bool kNorm>
  FLAT void copy(const Run run, const float* affine) const {
    Floats scales[kTileVectors] = {}, shifts[kTileVectors] = {};
    UNROLLED for (int v = 0; v < kTileVectors; ++v) {
      if (kNorm) scales[v] = load(affine + v * kLanes), shifts[v] = load(affine + channels() + v * kLanes);
    }
    interleaved<kTileVectors>(run.count, [&](size_t first, auto& x) {
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
        const size_t v = i % kTileVectors, place = (first + i / kTileVectors) * run.step + v * kLanes;
        if (v == 0) prefetch(run.values + place, run.ahead, kStrip * sizeof(float));
        if (v == 0 && kControl) prefetch(run.control + place, run.ahead, kStrip * sizeof(float));
        x[i] = kControl ? load(run.values + place) + load(run.control + place) : load(run.values + place);
        if (kNorm) x[i] = multiply_add(x[i], scales[v], shifts[v]);
      }
      if (kNorm) silu(x);
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) store(run.to + first * kStrip + i * kLanes, x[i]);
    });
  }

  const Source source_;
  const size_t picture_;
};

// Writes one vector of channels of a convolution's result: with its bias and residual, and gathering its moments.
class PixelWriter {
 public:
  PixelWriter(float* out, const float* residual, const float* bias, int width, int channels, int channel)
      : out_(out + channel),
        residual_(residual ? residual + channel : nullptr),
        bias_(bias ? load_up_to(bias + channel, channels - channel) : Floats{}),
        width_(width),
        channels_(channels),
        lanes_(channels - channel) {}

  INLINE void write(size_t y, size_t x, Floats sum) {
    const size_t place = (y * width_ + x) * channels_;
    sum += bias_;
    if (residual_) sum += load_up_to(residual_ + place, lanes_);
    store_up_to(out_ + place, lanes_, sum);
    sum_ += sum, squares_ = multiply_add(sum, sum, squares_);
  }

  // Asks for the memory of a pixel that is about to be written.
  INLINE void expect(size_t y, size_t x) const {
    const size_t bytes = (y * width_ + x) * channels_ * sizeof(float);
    prefetch(out_, bytes, 1);
    if (residual_) prefetch(residual_, bytes, 1);
  }

  // The largest SiLU of each 2 × 2 pixels in two rows of four. SiLU falls and then rises, so that is the smallest
  // sum's or the largest's. `count` of the two results are wanted.
  INLINE void write_pooled(size_t y, size_t x, int count, const Floats (&upper)[4], const Floats (&lower)[4]) const {
    Floats ends[4];
    UNROLLED for (int i = 0; i < 4; i += 2) {
      ends[i] = at_least(at_least(upper[i], upper[i + 1]), at_least(lower[i], lower[i + 1])) + bias_;
      ends[i + 1] = at_most(at_most(upper[i], upper[i + 1]), at_most(lower[i], lower[i + 1])) + bias_;
    }
    silu(ends);
    UNROLLED for (int i = 0; i < 2; ++i) {
      if (i < count)
        store_up_to(out_ + (y * (width_ / 2) + x + i) * channels_, lanes_, at_least(ends[2 * i], ends[2 * i + 1]));
    }
  }

  // `moments` is (2, channels), at this vector's first channel.
  void add_moments(float* moments) const {
    store_up_to(moments, lanes_, load_up_to(moments, lanes_) + sum_);
    store_up_to(moments + channels_, lanes_, load_up_to(moments + channels_, lanes_) + squares_);
  }

 private:
  float* out_;
  const float* residual_;
  Floats bias_, sum_{}, squares_{};
  size_t width_, channels_;
  int lanes_;
};
