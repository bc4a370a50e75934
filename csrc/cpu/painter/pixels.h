// The two ends of a convolution, with all that is fused into them. Pictures are (batch, height, width, channels).
#pragma once

#include "../api.h"
#include "../tile.h"

// Reads silu(norm(concat(x, skip + control))) of one picture, perhaps enlarged, a strip of channels at a time.
// None of that exists in memory.
template <class Number>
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
    const Number* values = static_cast<const Number*>(of_skip ? in.skip : in.x) + picture_ * whole + start;
    if (shift || channels % kStrip) {  // such a source has neither a norm nor a control
      for (int i = inside.first; i < inside.end; ++i) {
        const Number* pixel = values + size_t((x + i * step) >> shift) * channels;
        prefetch(pixel, 2 * pitch * sizeof(Number), kStrip * sizeof(Number));
        UNROLLED for (int lane = 0; lane < kStrip; lane += kLanes) {
          store(to + i * kStrip + lane, load_up_to(pixel + lane, channels - own - lane));
        }
      }
      return;
    }
    const size_t first = size_t(x + inside.first * step) * channels;
    const Run run{values + first,
                  of_skip && in.control
                      ? static_cast<const Number*>(in.control) + in.control_step * picture_ * whole + start + first
                      : nullptr,
                  size_t(step) * channels,
                  2 * pitch * sizeof(Number),
                  to + inside.first * kStrip,
                  inside.size()};
    if (!in.affine) return run.control ? copy<true, false>(run, nullptr) : copy<false, false>(run, nullptr);
    const float* scales = in.affine + picture_ * 2 * this->channels() + channel;
    run.control ? copy<true, true>(run, scales) : copy<false, true>(run, scales);
  }

  // One channel of a source that is x alone, in `count` pixels of row `y` from `x` on. They go to `to` side by side.
  void read_channel(int y, int x, int count, int channel, float* to) const {
    const Source& in = source_;
    const int shift = in.upsample;
    std::fill_n(to, count, 0.0f);
    if (y < 0 || y >= in.height << shift) return;
    const Range inside = Range{x, x + count}.within({0, in.width << shift});
    const Number* row =
        static_cast<const Number*>(in.x) + (picture_ * in.height + (y >> shift)) * in.width * in.x_channels + channel;
    for (int i = inside.first; i < inside.end; ++i)
      to[i - x] = load_first(row + size_t(i >> shift) * in.x_channels, 1)[0];
  }

 private:
  struct Run {
    const Number *values, *control;
    size_t step;   // from pixel to pixel
    size_t ahead;  // bytes to two rows further down. Pictures come from the L3 cache, in runs too short for its own
                   // prefetcher
    float* to;
    int count;
  };

  template <bool kControl, bool kNorm>
  FLAT void copy(const Run run, const float* affine) const {
    const bool activates = !source_.linear;
    Floats scales[kTileVectors] = {}, shifts[kTileVectors] = {};
    UNROLLED for (int v = 0; v < kTileVectors; ++v) {
      if (kNorm) scales[v] = load(affine + v * kLanes), shifts[v] = load(affine + channels() + v * kLanes);
    }
    interleaved<kTileVectors>(run.count, [&](size_t first, auto& x) {
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
        const size_t v = i % kTileVectors, place = (first + i / kTileVectors) * run.step + v * kLanes;
        if (v == 0) prefetch(run.values + place, run.ahead, kStrip * sizeof(Number));
        if (v == 0 && kControl) prefetch(run.control + place, run.ahead, kStrip * sizeof(Number));
        x[i] = kControl ? load(run.values + place) + load(run.control + place) : load(run.values + place);
        if (kNorm) x[i] = multiply_add(x[i], scales[v], shifts[v]);
      }
      if (kNorm && activates) silu(x);
      UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) store(run.to + first * kStrip + i * kLanes, x[i]);
    });
  }

  const Source source_;
  const size_t picture_;
};

// Where the result of a convolution goes, for one picture. Any pointer but `out` may be null.
template <class Number>
struct Target {
  Number* out;
  const Number* residual;
  const float *bias, *extra_bias;
  Ending ending;
  int width, channels;
  float* moments;       // (2, channels) of the block's columns in the first kMomentRows rows of the picture
  size_t moments_step;  // to those of the next rows
};

constexpr bool pools(Ending ending) { return ending == kReluPool || ending == kSiluPool; }

// Writes one vector of channels of a convolution's result: with its biases and residual, and gathering its moments.
template <class Number>
class PixelWriter {
 public:
  static constexpr int kRun = 4;

  INLINE PixelWriter(const Target<Number>& to, int channel)
      : out_(to.out + channel),
        residual_(to.residual ? to.residual + channel : nullptr),
        moments_(to.moments ? to.moments + channel : nullptr),
        moments_step_(to.moments_step),
        width_(to.width),
        channels_(to.channels),
        lanes_(to.channels - channel),
        ending_(to.ending) {
    if (to.bias) bias_ = load_up_to(to.bias + channel, lanes_);
    if (to.extra_bias) bias_ += load_up_to(to.extra_bias + channel, lanes_);
  }

  INLINE void write(size_t y, size_t x, Floats sum) {
    const size_t place = (y * width_ + x) * channels_;
    sum += bias_;
    if (residual_) sum += load_up_to(residual_ + place, lanes_);
    if (ending_ == kRelu) sum = at_least(sum, Floats{});
    store_up_to(out_ + place, lanes_, sum);
    sum_ += sum, squares_ = multiply_add(sum, sum, squares_);
  }

  // Asks for the memory of a pixel that is about to be written.
  INLINE void expect(size_t y, size_t x) const {
    const size_t bytes = (y * width_ + x) * channels_ * sizeof(Number);
    prefetch(out_, bytes, 1);
    if (residual_) prefetch(residual_, bytes, 1);
  }

  // Two rows of kRun pixels from an even `y` and `x` on, as far as they lie above `bottom` and left of `right`.
  INLINE void write_rows(int y, int x, int bottom, int right, const Floats (&upper)[kRun],
                         const Floats (&lower)[kRun]) {
    if (pools(ending_)) return y + 1 < bottom ? write_pooled(y / 2, x / 2, (right - x) / 2, upper, lower) : void();
    if (y < bottom) write_row(y, x, right - x, upper);
    if (y + 1 < bottom) write_row(y + 1, x, right - x, lower);
  }

  // Those of all that has been written since the last time, which lies in the same kMomentRows rows as `y`.
  INLINE void write_moments(size_t y) {
    if (!moments_) return;
    store_up_to(moments_ + y / kMomentRows * moments_step_, lanes_, sum_);
    store_up_to(moments_ + y / kMomentRows * moments_step_ + channels_, lanes_, squares_);
    sum_ = squares_ = Floats{};
  }

 private:
  INLINE void write_row(int y, int x, int count, const Floats (&sums)[kRun]) {
    if (count < kRun || lanes_ < kLanes) {
      UNROLLED for (int i = 0; i < kRun; ++i) {
        if (i < count) write(y, x + i, sums[i]);
      }
      return;
    }
    UNROLLED for (int i = 0; i < kRun; ++i) expect(y + kRun, x + i);
    UNROLLED for (int i = 0; i < kRun; ++i) write(y, x + i, sums[i]);
  }

  // SiLU falls and then rises, so its largest value is the smallest sum's or the largest's.
  INLINE void write_pooled(size_t y, size_t x, int count, const Floats (&upper)[kRun],
                           const Floats (&lower)[kRun]) const {
    Floats ends[kRun] = {};
    UNROLLED for (int i = 0; i < kRun; i += 2) {
      ends[i] = at_least(at_least(upper[i], upper[i + 1]), at_least(lower[i], lower[i + 1])) + bias_;
    }
    if (ending_ == kSiluPool) {
      UNROLLED for (int i = 0; i < kRun; i += 2) {
        ends[i + 1] = at_most(at_most(upper[i], upper[i + 1]), at_most(lower[i], lower[i + 1])) + bias_;
      }
      silu(ends);
    }
    UNROLLED for (int i = 0; i < kRun / 2; ++i) {
      if (i < count)
        store_up_to(out_ + (y * (width_ / 2) + x + i) * channels_, lanes_, at_least(ends[2 * i], ends[2 * i + 1]));
    }
  }

  Number* out_;
  const Number* residual_;
  float* moments_;
  Floats bias_{}, sum_{}, squares_{};
  size_t moments_step_, width_, channels_;
  int lanes_;
  Ending ending_;
};
