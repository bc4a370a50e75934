// The backward pass of silu(GroupNorm(x)), in two passes over the pixels.
//
// With g as the gradient before the SiLU, that of x is g × scale + x × slope + offset. The last two are the same within
// a group, and follow from the sums of g and of g × x.
#pragma once

#include "norm.h"

class NormBackward {
 public:
  static void run(Team& team, const NormGradient& in) {
    const int pictures = in.norm.pictures, parts = in.norm.x.parts;
    const auto pixels_of = [&](int task) { return Range{0, in.norm.pixels}.part(task % parts, parts); };
    team.for_each(kNested, pictures * parts, [&](int task) { through_silu(in, task / parts, pixels_of(task), task); });
    team.for_each(kNested, pictures, [&](int picture) { find_slopes(in, picture); });
    team.for_each(kNested, pictures * parts, [&](int task) { through_norm(in, task / parts, pixels_of(task)); });
  }

 private:
  // g waits where the gradient of x will go.
  FLAT static void through_silu(const NormGradient in, size_t picture, Range pixels, size_t part) {
    const size_t channels = in.norm.x.channels, ahead = 32 * channels * sizeof(float);
    const float* affine = in.norm.affine + picture * 2 * channels;
    float* sums = in.sums + part * 2 * channels;
    std::fill_n(sums, 2 * channels, 0.0f);
    in_parts<16>(pixels, [&](Range run) {
      for (size_t channel = 0; channel < channels; channel += kLanes) {
        const Floats scale = load(affine + channel), shift = load(affine + channels + channel);
        Floats sum{}, along{};
        interleaved(run.size(), [&](size_t pixel, auto& divisors) {
          const size_t first = (picture * in.norm.pixels + run.first + pixel) * channels + channel;
          UNROLLED for (size_t i = 0; i < kCountOf<decltype(divisors)>; ++i) {
            for (const float* each : {in.x, in.grad}) prefetch(each + first + i * channels, ahead, 1);
            divisors[i] = multiply_add(load(in.x + first + i * channels), scale, shift);
          }
          one_over_sigmoid(divisors);
          UNROLLED for (size_t i = 0, place = first; i < kCountOf<decltype(divisors)>; ++i, place += channels) {
            const Floats x = load(in.x + place), opened = 1.0f / divisors[i];
            const Floats grad =
                load(in.grad + place) * multiply_add(multiply_add(x, scale, shift) * opened, 1.0f - opened, opened);
            store(in.x_grad + place, grad);
            sum += grad, along = multiply_add(grad, x, along);
          }
        });
        store(sums + channel, load(sums + channel) + sum);
        store(sums + channels + channel, load(sums + channels + channel) + along);
      }
    });
  }

  // The picture's slopes and offsets take the place of its first part's sums.
  static void find_slopes(const NormGradient& in, size_t picture) {
    const int channels = in.norm.x.channels, size = channels / in.norm.groups;
    std::vector<double> totals(4 * channels);
    double *const sums = totals.data(), *const squares = sums + channels, *const grads = squares + channels,
                  *const alongs = grads + channels;
    add_up(in.norm.x, picture, sums, squares), add_up({in.sums, in.norm.x.parts, channels}, picture, grads, alongs);
    float *weight_grads = in.parameter_grads + picture * 2 * channels,
          *slopes = in.sums + picture * in.norm.x.parts * 2 * channels;
    for (int first = 0; first < channels; first += size) {
      const auto [mean, factor] = statistics(in.norm, sums + first, squares + first, size);
      double across = 0, along = 0;  // of the gradient of the normalised x: its mean, and its mean product with that
      for (int channel = first; channel < first + size; ++channel) {
        const double weight_grad = factor * (alongs[channel] - mean * grads[channel]);
        weight_grads[channel] = float(weight_grad), weight_grads[channels + channel] = float(grads[channel]);
        across += in.norm.weight[channel] * grads[channel] / in.norm.pixels / size;
        along += in.norm.weight[channel] * weight_grad / in.norm.pixels / size;
      }
      std::fill_n(slopes + first, size, float(-factor * factor * along));
      std::fill_n(slopes + channels + first, size, float(factor * (factor * along * mean - across)));
    }
  }

  static void through_norm(const NormGradient in, size_t picture, Range pixels) {
    const size_t channels = in.norm.x.channels;
    const float *scales = in.norm.affine + picture * 2 * channels,
                *slopes = in.sums + picture * in.norm.x.parts * 2 * channels;
    size_t place = (picture * in.norm.pixels + pixels.first) * channels;
    for (int pixel = pixels.first; pixel < pixels.end; ++pixel) {
      for (size_t channel = 0; channel < channels; channel += kLanes, place += kLanes) {
        const Floats rest = multiply_add(load(in.x + place), load(slopes + channel), load(slopes + channels + channel));
        store(in.x_grad + place, multiply_add(load(in.x_grad + place), load(scales + channel), rest));
      }
    }
  }
};
