// All the threads of one call: PyTorch's own, where it has OpenMP.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <new>
#include <thread>
#include <vector>

#include "api.h"
#include "simd.h"

class Workers {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Workers(const Host& given) : host(given), spins_(host.threads > host.cores ? 0 : kSpins) {}

  bool cancelled() const { return status_.load(std::memory_order_relaxed) != kDone; }

  // Calls `work(thread)` on up to `threads` threads, numbered from 0, and lets go of Python's lock meanwhile.
  template <class Work>
  Status run(int threads, Work work) {
    std::atomic<int> arrived{0};
    auto enter = [&] {
      try {
        if (const int thread = arrived++; thread < threads) work(thread);
      } catch (const std::bad_alloc&) {
        status_ = kOutOfMemory;
      }
    };
    if (host.save_thread) python_ = host.save_thread();
    if (threads == 1 || host.trace) {
      enter();
    } else if (host.parallel) {  // always with all of them: libgomp ends and starts threads when a team's size changes
      host.parallel([](void* call) { (*static_cast<decltype(enter)*>(call))(); }, &enter, host.threads, 0);
    } else {
      std::vector<std::thread> others;
      try {
        while (int(others.size()) < threads - 1) others.emplace_back(enter);
      } catch (const std::exception&) {  // those that did start can do it all
      }
      enter();
      for (std::thread& other : others) other.join();
    }
    if (host.save_thread) host.restore_thread(python_);
    if (host.trace) ++host.trace->regions;
    return status_;
  }

  // Now and then the calling thread lets Python's signal handlers run. If one raises, all work stops.
  void poll() {
    if (!host.check_signals || std::this_thread::get_id() != caller_ || cancelled()) return;
    if (Clock::now() - polled_ < std::chrono::milliseconds(100)) return;
    host.restore_thread(python_);
    if (host.check_signals()) status_ = kInterrupted;
    python_ = host.save_thread();
    polled_ = Clock::now();
  }

  // The thread that has the work may be waiting for this core. With more threads than cores it surely is.
  template <class Condition>
  void wait_until(Condition is_met) {
    for (int spins = 0; !is_met() && !cancelled(); spins = std::min(spins + 1, spins_)) {
      if (spins < spins_) {
        relax();
      } else {
        spins_ ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(20));
        poll();
      }
    }
  }

  const Host& host;

 private:
  static constexpr int kSpins = 1000;

  const int spins_;
  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<Status> status_{kDone};
  alignas(128) Clock::time_point polled_ = Clock::now();
  void* python_ = nullptr;
};
