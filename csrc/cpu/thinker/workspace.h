// All the memory of one call, and its batch as jobs. It grows with the number of threads, and not with the batch.
#pragma once

#include "block.h"
#include "plan.h"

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
        plan_(shape, batch.puzzles, batch.tokens, host.threads),
        slots_(plan_.slots),
        scratch_(plan_.threads) {
    const int rows = plan_.puzzles_a_job * batch.tokens;
    arena_.allocate([&] {
      for (Slot& slot : slots_) {
        slot.spare = arena_.take<float>(size_t(rows) * round_up(shape.width, kStrip));
        slot.activations.allocate(arena_, shape, rows);
      }
      for (MixerScratch& scratch : scratch_) scratch.allocate(arena_, shape, batch.tokens);
      rotation_.allocate(arena_, shape, batch, rows);
    });
  }

  // `work(team, job)`
  template <class Work>
  Status run(Work work) const {
    return run_jobs(host_, plan_.threads, plan_.jobs, plan_.slots, [&](Team& team, int job, int slot) {
      const int first = job * plan_.puzzles_a_job, tokens = batch_.tokens;
      const int rows = std::min(plan_.puzzles_a_job, batch_.puzzles - first) * tokens,
                chunks = plan_.chunks(shape_, rows);
      const BlockRunner<Precision> runner{
          shape_, slots_[slot].activations, rotation_, scratch_[team.thread], tokens, rows, chunks};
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
  const Plan plan_;
  Arena arena_;
  std::vector<Slot> slots_;
  std::vector<MixerScratch> scratch_;
  Rotation rotation_;
};
