// The adapter's code, from a pixel a token to the Painter's size.
#pragma once

#include "../team.h"

// The two pixels along one side that a new one lies between.
struct Neighbours {
  size_t first, second;
  float share;  // of the second

  Neighbours(const Enlarge& in, int place) {
    const float from = std::max((place + 0.5f) * (float(in.side) / in.new_side) - 0.5f, 0.0f);
    first = std::min(int(from), in.side - 1), second = std::min(int(from) + 1, in.side - 1), share = from - first;
  }

  INLINE Floats blend(Floats of_first, Floats of_second) const {
    return multiply_add(splat(share), of_second, (1 - share) * of_first);
  }
};

template <class Number>
void enlarge(Team& team, const Enlarge& in) {
  std::vector<Neighbours> neighbours;
  for (int place = 0; place < in.new_side; ++place) neighbours.emplace_back(in, place);
  const size_t channels = in.channels, pitch = in.side * channels;
  team.for_each(kNested, in.pictures * in.new_side, [&](size_t row) {
    const Neighbours y = neighbours[row % in.new_side];
    const Number* picture = static_cast<const Number*>(in.in) + row / in.new_side * in.side * pitch;
    Number* out = static_cast<Number*>(in.out) + row * in.new_side * channels;
    for (const Neighbours x : neighbours) {
      for (size_t channel = 0; channel < channels; channel += kLanes) {
        const int lanes = int(channels - channel);
        const auto along = [&](const Number* from) {
          return x.blend(load_up_to(from + x.first * channels, lanes), load_up_to(from + x.second * channels, lanes));
        };
        const Floats upper = along(picture + y.first * pitch + channel);
        store_up_to(out + channel, lanes, y.blend(upper, along(picture + y.second * pitch + channel)));
      }
      out += channels;
    }
  });
}
