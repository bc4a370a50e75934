// All the memory of one call, and its batch as jobs. It grows with the number of threads, and not with the batch.
#pragma once

#include "block.h"

template <class Precision>
struct Job {
  BlockRunner<Precision> runner;
  size_t first_row;  // in the batch
  float* spare;      // as many numbers as the stream has, with its padding
};

template <class Precision>
class Workspace {
 public:
  Workspace(const Host& host, const Shape& shape, const Batch& batch)
      : host_(host),
        shape_(shape),
        batch_(batch),
        puzzles_a_job_(std::clamp(batch.puzzles / host.threads, 1, puzzles_a_block(batch.tokens))),
        split_(host.threads, ceil_div(batch.puzzles, puzzles_a_job_), most_seats(shape, puzzles_a_job_ * batch.tokens)),
        slots_(split_.slots),
        scratch_(split_.threads) {
    const int rows = puzzles_a_job_ * batch.tokens;
    arena_.allocate([&] {
      for (Slot& slot : slots_) {
        slot.spare = arena_.take<float>(size_t(rows) * round_up(shape.width, kStrip));
        slot.activations.allocate(arena_, shape, rows);
      }
      for (auto& scratch : scratch_) {
        scratch.narrow.allocate(arena_, shape, batch.tokens);
        if (Precision::kHasScales) scratch.wide.allocate(arena_, shape, batch.tokens);
      }
      rotation_.allocate(arena_, shape, batch, rows);
    });
  }

  // `work(team, job)`
  template <class Work>
  Status run(Work work) const {
    return run_jobs(host_, split_, [&](Team& team, int job, int slot) {
      const int first = job * puzzles_a_job_, tokens = batch_.tokens;
      const int rows = std::min(puzzles_a_job_, batch_.puzzles - first) * tokens;
      const BlockRunner<Precision> runner{shape_, slots_[slot].activations, rotation_, scratch_[team.thread], tokens,
                                          rows};
      work(team, Job<Precision>{runner, size_t(first) * tokens, slots_[slot].spare});
    });
  }

 private:
  struct Slot {
    float* spare;
    Activations<Precision> activations;
  };

  const Host& host_;
  const Shape& shape_;
  const Batch& batch_;
  const int puzzles_a_job_;
  const Split split_;
  Arena arena_;
  std::vector<Slot> slots_;
  std::vector<typename BlockRunner<Precision>::Scratch> scratch_;
  Rotation rotation_;
};
