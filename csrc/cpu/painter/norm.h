// GroupNorm in two steps that need no pass of their own: the moments of a picture, and a scale and shift from those.
#pragma once

#include <numeric>

#include "../team.h"
#include "../tile.h"

// One task of `combine`: a short run of pixels at a time, so that memory is read in order and sums stay in registers.
template <class Number>
FLAT void combine_part(const Combine in, size_t picture, Range pixels, float* moments) {
  constexpr int kRun = 16;
  const size_t channels = in.channels, whole = in.pixels * channels, ahead = 2 * kRun * channels * sizeof(Number);
  const Number* values = static_cast<const Number*>(in.values) + picture * whole;
  const Number* addend = in.addend ? static_cast<const Number*>(in.addend) + in.addend_step * picture * whole : nullptr;
  const float* affine = in.affine ? in.affine + picture * 2 * channels : nullptr;
  Number* out = in.out ? static_cast<Number*>(in.out) + picture * whole : nullptr;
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

// For the pictures that no convolution wrote.
template <class Number>
void combine(Team& team, const Combine& in) {
  const int parts = ceil_div(in.pixels, kBlockSide * kMomentRows);
  team.for_each(kNested, in.pictures * parts, [&](int task) {
    float* moments = in.moments + size_t(task) * 2 * in.channels;
    combine_part<Number>(in, task / parts, Range{0, in.pixels}.part(task % parts, parts), moments);
  });
}

// Each channel's sum over the parts, and that of its squares.
inline void add_up(const Moments& from, size_t picture, double* sums, double* squares) {
  using Doubles = double __attribute__((vector_size(sizeof(Floats))));
  using HalfAsMany = float __attribute__((vector_size(sizeof(Floats) / 2)));
  for (int channel = 0; channel < from.channels; channel += kLanes) {
    Doubles totals[2][2] = {};
    const float* part = from.sums + picture * from.parts * 2 * from.channels + channel;
    for (int i = 0; i < from.parts; ++i, part += 2 * from.channels) {
      UNROLLED for (int j = 0; j < 4; ++j) {
        totals[j / 2][j % 2] +=
            __builtin_convertvector(load<HalfAsMany>(part + j / 2 * from.channels + j % 2 * kLanes / 2), Doubles);
      }
    }
    std::memcpy(sums + channel, totals[0], sizeof totals[0]),
        std::memcpy(squares + channel, totals[1], sizeof totals[1]);
  }
}

// The mean of a group, and the factor that normalises it.
inline std::pair<double, double> statistics(const GroupAffine& in, const double* sums, const double* squares,
                                            int size) {
  const auto mean_of = [&](const double* of) { return std::accumulate(of, of + size, 0.0) / in.pixels / size; };
  const double mean = mean_of(sums);
  return {mean, 1 / std::sqrt(std::max(mean_of(squares) - mean * mean, 0.0) + in.eps)};
}

inline void group_affine(Team& team, const GroupAffine& in) {
  const int channels = in.x.channels + in.skip.channels, size = channels / in.groups;
  team.for_each(kNested, in.pictures, [&](int picture) {
    std::vector<double> totals(2 * channels);
    double *const sums = totals.data(), *const squares = sums + channels;
    add_up(in.x, picture, sums, squares), add_up(in.skip, picture, sums + in.x.channels, squares + in.x.channels);
    float* affine = in.affine + size_t(picture) * 2 * channels;
    for (int first = 0; first < channels; first += size) {  // a group may lie on both sides of the join
      const auto [mean, factor] = statistics(in, sums + first, squares + first, size);
      for (int channel = first; channel < first + size; ++channel) {
        affine[channel] = float(factor * in.weight[channel]);
        affine[channels + channel] = float(in.bias[channel] - mean * factor * in.weight[channel]);
      }
    }
  });
}
