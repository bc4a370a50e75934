// The most that these cores can multiply: the tile's own instructions, with no memory to wait for.
#pragma once

#include "team.h"
#include "tile.h"

template <class Precision>
double peak_rate([[maybe_unused]] const Host& host) {
#ifdef HAS_MATRIX_UNIT
  if constexpr (!std::is_same_v<Precision, Fp32>)
    return 0;
  else
#endif
  {
    using Vector = decltype(splat(typename Precision::Word{}));
    using Sum = std::conditional_t<std::is_same_v<Precision, Int8>, Ints, Floats>;
    constexpr int kSums = kTileRows * kTileVectors, kSteps = 1 << 14, kTasksAThread = 128;
    const int tasks = kTasksAThread * host.threads;
    const auto start = Workers::Clock::now();
    run_together(host, [&](Team& team) {
      team.for_each(kNested, tasks, [](int) {
        Sum sums[kSums] = {};
        Vector factor{};
        for (int step = 0; step < kSteps; ++step) {
          UNROLLED for (int i = 0; i < kSums; ++i) {
            pin(factor);  // or all the sums would be computed as one
            sums[i] = dot(factor, factor, sums[i]);
          }
        }
        UNROLLED for (int i = 0; i < kSums; ++i) pin(sums[i]);
      });
    });
    const double seconds = std::chrono::duration<double>(Workers::Clock::now() - start).count();
    return 2.0 * tasks * kSteps * kSums * kLanes * Precision::kPerWord / seconds;
  }
}
