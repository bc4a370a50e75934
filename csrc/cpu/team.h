// How threads share work.
//
// A job is a sequence of phases, and a phase a number of tasks. Every thread of a job's team runs the same code. It
// takes the tasks of its own seat, which are the same each time, so their weights stay in its core's cache. Then it
// takes what the other seats have left, and it leaves the phase when all are done. Nobody waits for a thread, only for
// work. So a thread may join late, or be descheduled between tasks, and any number of them gives the same result.
#pragma once

#include <type_traits>

#include "matrix.h"
#include "split.h"
#include "workers.h"

// How many of its tasks have been taken. Only a thief makes this line of memory leave its core.
class alignas(128) Seat {
 public:
  static constexpr int kNone = -1;

  // `before` counts the tasks of all earlier phases, so what is left here from those is smaller.
  int take(Range tasks, int64_t before) {
    for (int64_t seen = next_.load(std::memory_order_relaxed);;) {
      const int64_t ticket = std::max(seen, before + tasks.first);
      if (ticket >= before + tasks.end) return kNone;
      if (next_.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) return int(ticket - before);
    }
  }

 private:
  std::atomic<int64_t> next_{0};
};

// What a team has in common. Tasks are counted through all the phases of its job.
struct Progress {
  int job = 0, seat_count = 1;
  Seat* seats = nullptr;
  std::atomic<int> members{0};
  alignas(128) std::atomic<int64_t> done{0};
};

// One thread's place in a team. Outside tasks, the code that a team runs must touch no shared data.
class Team {
 public:
  static constexpr int kNone = Seat::kNone;

  Team(Workers& workers, int thread, Progress* shared = nullptr)
      : thread(thread),
        seats(shared ? shared->seat_count : 1),
        workers_(workers),
        shared_(shared),
        seat_(shared ? shared->members++ % seats : 0) {}

  Team alone() const { return Team(workers_, thread); }
  bool cancelled() const { return workers_.cancelled(); }
  int parts_for(int count, int least, int most) const { return Split::parts_for(seats, count, least, most); }

  // One phase, of `work(task)`. Given as `work(task, next)`, it also learns which task this thread is likely to do
  // after it, if any, and can prefetch for it.
  template <class Work>
  void for_each(Stage stage, int tasks, Work work) {
    struct Call {
      static void task(void* work, int task, int next) {
        if constexpr (std::is_invocable_v<Work, int, int>) {
          (*static_cast<Work*>(work))(task, next);
        } else {
          (*static_cast<Work*>(work))(task);
        }
      }
    };
    run_phase(stage, tasks, Call::task, &work);
  }

  const int thread;  // its number among the workers, for finding its scratch memory
  const int seats;

 private:
  using Clock = Workers::Clock;
  using Task = void (*)(void* work, int task, int next);

  void run_phase(Stage stage, int tasks, Task task, void* work) {
    const bool is_timed = workers_.host.nanoseconds && stage != kNested;
    const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point{};
    if (shared_) take_shared(tasks, task, work);
    for (int i = 0; !shared_ && i < tasks && !cancelled(); ++i) task(work, i, i + 1 < tasks ? i + 1 : kNone);
    if (is_timed) {
      const int64_t elapsed = std::chrono::nanoseconds(Clock::now() - start).count();
      __atomic_fetch_add(workers_.host.nanoseconds + stage, elapsed, __ATOMIC_RELAXED);
    }
    passed_ += tasks;
    workers_.poll();
    if (shared_) workers_.wait_until([&] { return is_done(passed_); });
  }

  bool is_done(int64_t tasks) const { return shared_->done.load(std::memory_order_acquire) >= tasks; }

  void take_shared(int tasks, Task task, void* work) {
    for (int turn = 0; turn < seats && !is_done(passed_ + tasks); ++turn) {
      const int seat = (seat_ + turn) % seats;
      const Range share = Range{0, tasks}.part(seat, seats);
      int finished = 0;
      for (int i; !cancelled() && (i = shared_->seats[seat].take(share, passed_)) != kNone; ++finished) {
        task(work, i, i + 1 < share.end ? i + 1 : kNone);
        if (workers_.host.trace) note(*workers_.host.trace);
      }
      if (finished) shared_->done += finished;
    }
  }

  // A task's time includes all that lies between it and the one before.
  void note(Trace& trace) {
    const Clock::time_point before = std::exchange(noted_, Clock::now());
    const int64_t time = std::chrono::nanoseconds(noted_ - before).count();
    if (trace.count++ < trace.room) trace.tasks[trace.count - 1] = {trace.regions, shared_->job, passed_, seats, time};
  }

  Workers& workers_;
  Progress* shared_;
  const int seat_;
  int64_t passed_ = 0;
  Clock::time_point noted_ = workers_.host.trace ? Clock::now() : Clock::time_point{};
};

// Runs independent jobs, `work(team, job, slot)`. A job has a slot of memory to itself, and no two run in one at once.
// A thread with a slot takes whole jobs while there are any. Then it joins the teams of those that are still running,
// as the others do from the start.
template <class Work>
Status run_jobs(const Host& host, const Split& split, Work work) {
  constexpr int kNotYet = -2;
  std::vector<Progress> progress(split.jobs);
  std::vector<Seat> seats(split.jobs + split.threads);
  for (int job = 0, used = 0; job < split.jobs; used += progress[job++].seat_count) {
    progress[job].job = job, progress[job].seat_count = split.seats(job), progress[job].seats = &seats[used];
  }
  std::vector<std::atomic<int>> running(split.slots);
  for (std::atomic<int>& job : running) job = kNotYet;
  std::atomic<int> started{0}, finished{0};
  std::atomic<unsigned> helpers{0};
  Workers workers(host);
  return workers.run(split.threads, [&](int thread) {
    const auto join = [&](int job, int slot) {
      Team team(workers, thread, &progress[job]);
      work(team, job, slot);
    };
    if (thread < split.slots) {
      for (int job; !workers.cancelled() && (job = started++) < split.jobs; ++finished) {
        running[thread] = job;
        join(job, thread);
      }
      running[thread] = Team::kNone;
    }
    workers.wait_until([&] {
      // The next one in turn that is running, so that helpers spread evenly.
      const int slot = helpers++ % split.slots;
      workers.wait_until([&] { return running[slot] != kNotYet || finished == split.jobs; });
      if (const int job = running[slot]; job >= 0) join(job, slot);
      return finished == split.jobs;
    });
  });
}

// A single job, `work(team)`, for all the threads.
template <class Work>
Status run_together(const Host& host, Work work, int64_t most_seats = INT_MAX) {
  return run_jobs(host, Split(host.threads, 1, most_seats), [&](Team& team, int, int) { work(team); });
}
