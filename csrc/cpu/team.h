// How threads share work.
//
// A job is a sequence of phases, and a phase a number of tasks. Every thread of a job's team runs the same code, claims
// tasks from one counter, and leaves a phase when its tasks are done. Nobody waits for a thread, only for work. So a
// thread may join late, or be descheduled between tasks, and any number of them gives the same result.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <type_traits>
#include <vector>

#include "api.h"
#include "simd.h"

// All the threads of one call.
class Crew {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Crew(const Host& host) : host_(host) {}

  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

  // Calls `work(thread)` on up to `threads` threads, numbered from 0, and lets go of Python's lock meanwhile.
  template <class Work>
  Status run(int threads, Work work) {
    std::atomic<int> arrived{0};
    auto enter = [&] { work(arrived++); };
    if (host_.save_thread) python_ = host_.save_thread();
    if (threads > 1 && host_.parallel) {
      host_.parallel([](void* call) { (*static_cast<decltype(enter)*>(call))(); }, &enter, threads, 0);
    } else {
      std::vector<std::thread> others;
      try {
        while (int(others.size()) < threads - 1) others.emplace_back(enter);
      } catch (const std::exception&) {  // those that did start can do it all
      }
      enter();
      for (std::thread& other : others) other.join();
    }
    if (host_.save_thread) host_.restore_thread(python_);
    return cancelled() ? kInterrupted : kDone;
  }

  // Now and then the calling thread lets Python's signal handlers run. If one raises, all work stops.
  void poll() {
    if (!host_.check_signals || std::this_thread::get_id() != caller_ || cancelled()) return;
    if (Clock::now() - polled_ < std::chrono::milliseconds(100)) return;
    host_.restore_thread(python_);
    cancelled_ = host_.check_signals() != 0;
    python_ = host_.save_thread();
    polled_ = Clock::now();
  }

  template <class Condition>
  void wait_until(Condition is_met) {
    for (int spins = 0; !is_met() && !cancelled(); spins = std::min(spins + 1, kSpins)) {
      if (spins < kSpins) {
        relax();
      } else {  // the thread that has the work may be waiting for this core
        std::this_thread::yield();
        poll();
      }
    }
  }

  template <class Work>
  INLINE void timed(Stage stage, Work work) {
    const bool timing = host_.nanoseconds && stage != kNested;
    const Clock::time_point start = timing ? Clock::now() : Clock::time_point{};
    work();
    if (!timing) return;
    const int64_t elapsed = std::chrono::nanoseconds(Clock::now() - start).count();
    __atomic_fetch_add(host_.nanoseconds + stage, elapsed, __ATOMIC_RELAXED);
  }

 private:
  static constexpr int kSpins = 1000;

  const Host& host_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> cancelled_{false};
  alignas(128) Clock::time_point polled_ = Clock::now();
  void* python_ = nullptr;
};

// What a team has in common. Tasks are counted through all the phases of its job.
struct Progress {
  alignas(128) std::atomic<int64_t> claimed{0};
  alignas(128) std::atomic<int64_t> done{0};
  alignas(128) std::atomic<int> members{0};
};

// One thread's place in a team. Outside tasks, the code that a team runs must touch no shared data.
class Team {
 public:
  static constexpr int kNone = -1;

  Team(Crew& crew, int thread, Progress* shared = nullptr) : thread(thread), crew_(crew), shared_(shared) {
    if (shared) ++shared->members;
  }

  Team alone() const { return Team(crew_, thread); }
  bool cancelled() const { return crew_.cancelled(); }

  // One phase, of `work(task)`. Given as `work(task, next)`, it also learns which task this thread will do after it,
  // if that is known, and can prefetch for it.
  template <class Work>
  void for_each(Stage stage, int tasks, Work work) {
    const int64_t first = passed_, end = passed_ += tasks;
    int mine = 0, finished = 0;
    // A task is claimed only if `spare` others are left over.
    const auto claim = [&](int spare) -> int {
      if (cancelled()) return kNone;
      if (!shared_) return mine < tasks ? mine++ : kNone;
      int64_t ticket = shared_->claimed.load(std::memory_order_relaxed);
      while (ticket + spare < end) {
        if (shared_->claimed.compare_exchange_weak(ticket, ticket + 1)) return int(ticket - first);
      }
      return kNone;
    };
    crew_.timed(stage, [&] {
      for (int task = claim(0); task != kNone; ++finished) {
        int next = kNone;
        if constexpr (std::is_invocable_v<Work, int, int>) {
          next = claim(shared_ ? shared_->members - 1 : 0);
          work(task, next);
        } else {
          work(task);
        }
        task = next == kNone ? claim(0) : next;
      }
    });
    if (shared_ && finished) shared_->done += finished;
    crew_.poll();
    if (!shared_) return;
    crew_.wait_until([&] { return shared_->done.load(std::memory_order_acquire) >= end; });
  }

  const int thread;  // its number in the crew, for finding its scratch memory

 private:
  Crew& crew_;
  Progress* shared_;
  int64_t passed_ = 0;
};

// Runs independent jobs, `work(team, job, slot)`. A job has a slot of memory to itself, and no two run in one at once.
// Each thread takes whole jobs while there are any, and then joins the teams of those that are still running.
template <class Work>
Status run_jobs(const Host& host, int threads, int jobs, int slots, Work work) {
  std::vector<Progress> progress(jobs);
  std::vector<std::atomic<int>> running(slots);
  for (std::atomic<int>& job : running) job = Team::kNone;
  std::atomic<int> started{0}, finished{0};
  std::atomic<unsigned> helpers{0};
  Crew crew(host);
  return crew.run(threads, [&](int thread) {
    const auto join = [&](int job, int slot) {
      Team team(crew, thread, &progress[job]);
      work(team, job, slot);
    };
    for (int job; thread < slots && !crew.cancelled() && (job = started++) < jobs; ++finished) {
      running[thread] = job;
      join(job, thread);
      running[thread] = Team::kNone;
    }
    crew.wait_until([&] {
      const int slot = helpers++ % slots, job = running[slot];
      if (job != Team::kNone) join(job, slot);
      return finished == jobs;
    });
  });
}

// A single job, `work(team)`, for all the threads.
template <class Work>
Status run_together(const Host& host, Work work) {
  return run_jobs(host, host.threads, 1, 1, [&](Team& team, int, int) { work(team); });
}
