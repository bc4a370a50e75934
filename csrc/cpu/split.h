// How a call's work is divided among its threads. No choice made here changes a result.
//
// Independent jobs, such as puzzles or pictures, go to a thread each for as long as there are enough of them. Those
// that are left over get a team each, whose phases are cut into tasks that its seats can share evenly.
#pragma once

#include <algorithm>
#include <climits>

#include "simd.h"

struct Split {
  int jobs, threads;
  int slots;  // jobs that run at once

  // `most_seats` is for jobs so small that more threads would only wait for each other.
  Split(int most_threads, int job_count, int64_t most_seats = INT_MAX)
      : jobs(job_count),
        threads(int(std::clamp<int64_t>(jobs * std::max<int64_t>(most_seats, 1), 1, most_threads))),
        slots(std::clamp(jobs, 1, threads)) {}

  // The jobs for so many items, if one holds at most `most`. Each thread gets as many, unless there are too few items.
  static int jobs_for(int threads, int items, int most) {
    return std::min(items, round_up(ceil_div(items, most), threads));
  }

  // The threads that a job can count on.
  int seats(int job) const { return threads / std::min(slots, jobs - job / slots * slots); }

  // For tasks of unequal sizes, which only stealing evens out.
  static bool is_plenty(int tasks, int threads) { return threads == 1 || tasks >= 4 * threads; }

  // Into how many parts each of `count` pieces is cut: as few as keep nine tenths of the seats busy, or else the best.
  static int parts_for(int seats, int count, int least, int most) {
    int best = least;
    int64_t best_busy = 0;
    for (int parts = least; seats > 1 && parts <= most && best_busy < 90; ++parts) {
      const int64_t busy = int64_t{100} * count * parts / std::max(1, round_up(count * parts, seats));
      if (busy > best_busy) best = parts, best_busy = busy;
    }
    return best;
  }
};
