// GroupNorm in two steps that need no pass of their own: the moments of a picture, and a scale and shift from those.
#pragma once

#include "../tile.h"
#include "tasks.h"

// One task of `combine`: a short run of pixels at a time, so that memory is read in order and sums stay in registers.
FLAT inline void combine_part(const Combine in, size_t picture, Range pixels, float* moments) {
  constexpr int kRun = 16;
  const size_t channels = in.channels, whole = in.pixels * channels, ahead = 2 * kRun * channels * sizeof(float);
  const float* values = in.values + picture * whole;
  const float* addend = in.addend ? in.addend + in.addend_step * picture * whole : nullptr;
  const float* affine = in.affine ? in.affine + picture * 2 * channels : nullptr;
  float* out = in.out ? in.out + picture * whole : nullptr;
  std::fill_n(moments, 2 * channels, 0.0f);
  in_parts<kRun>(pixels, [&](Range run) {
    for (size_t channel = 0; channel < channels; channel += kLanes) {
      Floats sum{}, squares{};
      interleaved(run.size(), [&](size_t pixel, auto& x) {
        const size_t first = (run.first + pixel) * channels + channel;
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          prefetch(values + first + i * channels, ahead, 1);
          x[i] = load(values + first + i * channels);
          if (affine) x[i] = multiply_add(x[i], load(affine + channel), load(affine + channels + channel));
          if (in.bias) x[i] += load(in.bias + channel);
        }
        if (affine) silu(x);
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          const size_t place = first + i * channels;
          if (addend) prefetch(addend + place, ahead, 1), x[i] += load(addend + place);
          if (out) store(out + place, x[i]);
          sum += x[i], squares = multiply_add(x[i], x[i], squares);
        }
      });
      store(moments + channel, load(moments + channel) + sum);
      store(moments + channels + channel, load(moments + channels + channel) + squares);
    }
  });
}

// For the pictures that no convolution wrote. A task takes as many pixels as a convolution's does.
inline Status combine(const Host& host, const Combine& in) {
  const int parts = ceil_div(in.pixels, kBlockSide * kBlockSide);
  return run_tasks(host, in.pictures * parts, [&](int task, int) {
    float* moments = in.moments + size_t(task) * 2 * in.channels;
    combine_part(in, task / parts, Range{0, in.pixels}.part(task % parts, parts), moments);
  });
}

inline void group_affine(const GroupAffine& in) {
  const int channels = in.x.channels + in.skip.channels, size = channels / in.groups;
  for (size_t picture = 0; picture < size_t(in.pictures); ++picture) {
    for (int first = 0; first < channels; first += size) {
      double sum = 0, squares = 0;
      for (int channel = first; channel < first + size; ++channel) {  // a group may lie on both sides of the join
        const Moments& from = channel < in.x.channels ? in.x : in.skip;
        const int own = channel < in.x.channels ? channel : channel - in.x.channels;
        const float* part = from.sums + picture * from.parts * 2 * from.channels + own;
        for (int i = 0; i < from.parts; ++i, part += 2 * from.channels) sum += part[0], squares += part[from.channels];
      }
      const double count = double(in.pixels) * size, mean = sum / count;
      const double factor = 1 / std::sqrt(std::max(squares / count - mean * mean, 0.0) + in.eps);
      float* affine = in.affine + picture * 2 * channels;
      for (int channel = first; channel < first + size; ++channel) {
        affine[channel] = float(factor * in.weight[channel]);
        affine[channels + channel] = float(in.bias[channel] - mean * factor * in.weight[channel]);
      }
    }
  }
}
