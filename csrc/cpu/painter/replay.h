// Runs a recorded walk over the kernels, for any number of pictures.
//
// A job takes a few pictures through the whole walk. With a thread to itself they stay in that one's caches, and it
// waits for nobody. With fewer pictures than threads, a team shares each kernel. The numbers are the same either way.
#pragma once

#include "../entry.h"
#include "conv.h"
#include "enlarge.h"
#include "norm.h"
#include "self_attention.h"

inline void run_kernel(Team& team, const Conv& in) {
  in_floating_format(in.filter->format, [&](auto precision) { convolve<decltype(precision)>(team, in); });
}
inline void run_kernel(Team& team, const SelfAttention& in) {
  in_floating_format(in.format, [&](auto precision) { self_attention<decltype(precision)>(team, in); });
}
inline void run_kernel(Team& team, const Combine& in) {
  in_floating_format(in.format, [&](auto precision) { combine<typename decltype(precision)::Number>(team, in); });
}
inline void run_kernel(Team& team, const GroupAffine& in) { group_affine(team, in); }
inline void run_kernel(Team& team, const Enlarge& in) {
  in_floating_format(in.format, [&](auto precision) { enlarge<typename decltype(precision)::Number>(team, in); });
}

class Player {
 public:
  static Status play(const Host& host, const Replay& replay) {
    // Those that do not go round to every thread are a job each, and come last.
    const int apart = replay.pictures / host.threads * host.threads;
    const int passes = Split::jobs_for(host.threads, apart, replay.most_a_pass);
    const Split split(host.threads, passes + replay.pictures - apart);
    const size_t room = (passes ? ceil_div(apart, passes) : 1) * replay.scratch_bytes;
    Mapping::prefer_huge_pages(replay.scratch, split.slots * room);
    return run_jobs(host, split, [&](Team& team, int job, int slot) {
      const int single = apart + job - passes;
      const Range pictures = job < passes ? Range{0, apart}.part(job, passes) : Range{single, single + 1};
      const Player player{replay, pictures, replay.scratch + slot * room};
      for (int i = 0; i < replay.step_count && !team.cancelled(); ++i) player.take(team, replay.steps[i]);
    });
  }

 private:
  Player(const Replay& replay, Range pictures, char* scratch)
      : replay_(replay), pictures_(pictures), scratch_(scratch) {}

  void take(Team& team, const Step& step) const {
    switch (step.kernel) {
      case kConv:
        return run_kernel(team, linked<Conv>(step));
      case kCombine:
        return run_kernel(team, linked<Combine>(step));
      case kGroupAffine:
        return run_kernel(team, linked<GroupAffine>(step));
      case kSelfAttention:
        return run_kernel(team, linked<SelfAttention>(step));
      case kEnlarge:
        return run_kernel(team, linked<Enlarge>(step));
    }
  }

  // A copy of the arguments, since other threads read the same step.
  template <class Arguments>
  Arguments linked(const Step& step) const {
    Arguments arguments = *static_cast<const Arguments*>(step.arguments);
    arguments.pictures = pictures_.size();
    for (const Link* link = step.links; link != step.links + step.link_count; ++link) {
      const Buffer* buffer = link->buffer == kInScratch ? nullptr : replay_.buffers + link->buffer;
      const char* address = buffer ? buffer->data + pictures_.first * buffer->step + link->offset
                                   : scratch_ + pictures_.size() * link->offset;
      std::memcpy(reinterpret_cast<char*>(&arguments) + link->field, &address, sizeof address);
    }
    return arguments;
  }

  const Replay& replay_;
  const Range pictures_;
  char* const scratch_;
};
