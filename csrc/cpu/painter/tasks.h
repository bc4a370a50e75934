// One phase of independent tasks, which is all that most of the Painter's kernels are.
#pragma once

#include "../team.h"

// Calls `work(task, thread)`. A single task wakes no other thread.
template <class Work>
Status run_tasks(const Host& host, int tasks, Work work) {
  return run_jobs(host, tasks > 1 ? host.threads : 1, 1, 1, [&](Team& team, int, int) {
    team.for_each(kNested, tasks, [&](int task) { work(task, team.thread); });
  });
}
