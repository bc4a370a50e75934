// Runs a recorded walk over the kernels, for any number of pictures.
//
// Each thread takes a few pictures through the whole walk, so they stay in its caches and it waits for nobody. Those
// that are left over, fewer than the threads, are shared out kernel by kernel. The numbers are the same either way.
#pragma once

#include "../matrix.h"
#include "../team.h"

class Player {
 public:
  Player(const Host& host, const Replay& replay) : host_(host), replay_(replay), crew_(host) {}

  Status play() {
    const int threads = host_.threads, apart = replay_.pictures / threads * threads;
    const int passes = round_up(ceil_div(apart, replay_.most_a_pass), threads);
    const size_t room = passes ? ceil_div(apart, passes) * replay_.scratch_floats : 0;
    Mapping::prefer_huge_pages(replay_.scratch, threads * room * sizeof(float));
    std::atomic<int> next{0};
    const auto take_passes = [&](int thread) {
      for (int pass; (pass = next++) < passes;) {
        walk(1, Range{0, apart}.part(pass, passes), replay_.scratch + thread * room);
      }
    };
    if (passes) crew_.run(threads, take_passes);
    if (apart < replay_.pictures) crew_.run(1, [&](int) { walk(threads, {apart, replay_.pictures}, replay_.scratch); });
    return crew_.cancelled() ? kInterrupted : status_.load();
  }

 private:
  void walk(int threads, Range pictures, float* scratch) {
    const Host host{threads, host_.parallel, nullptr, nullptr, nullptr, nullptr};  // Python's lock is already let go
    for (int i = 0; i < replay_.step_count && status_ == kDone && !crew_.cancelled(); ++i) {
      if (const Status status = take(host, replay_.steps[i], pictures, scratch); status != kDone) status_ = status;
      crew_.poll();
    }
  }

  Status take(const Host& host, const Step& step, Range pictures, float* scratch) const {
    const auto call = [&](auto* kernel) { return call_linked(kernel, host, step, pictures, scratch); };
    switch (step.kernel) {
      case kConv:
        return call(path_fast_conv);
      case kCombine:
        return call(path_fast_combine);
      case kGroupAffine:
        return call(path_fast_group_affine);
      case kSelfAttention:
        return call(path_fast_self_attention);
      case kEnlarge:
        break;
    }
    return call(path_fast_enlarge);
  }

  // On a copy of the arguments, since other threads read the same step.
  template <class Arguments>
  Status call_linked(Status (*kernel)(const Host*, const Arguments*), const Host& host, const Step& step,
                     Range pictures, float* scratch) const {
    Arguments arguments = *static_cast<const Arguments*>(step.arguments);
    arguments.pictures = pictures.size();
    for (const Link* link = step.links; link != step.links + step.link_count; ++link) {
      const Buffer* buffer = link->buffer == kInScratch ? nullptr : replay_.buffers + link->buffer;
      const float* address = buffer ? buffer->data + pictures.first * buffer->step + link->offset
                                    : scratch + pictures.size() * link->offset;
      std::memcpy(reinterpret_cast<char*>(&arguments) + link->field, &address, sizeof address);
    }
    return kernel(&host, &arguments);
  }

  const Host& host_;
  const Replay& replay_;
  Crew crew_;
  std::atomic<Status> status_{kDone};
};
