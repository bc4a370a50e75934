// A whole think, or the gradient of one round, in one call. It mirrors `Thinker._rounds`.
//
// A thread keeps a puzzle from start to end, in its L2 cache. An update takes tens of microseconds, which is too little
// to share. No tape is kept between calls: the backward pass runs its round again, so memory does not grow with a
// batch.
#pragma once

#include "../team.h"
#include "block.h"
#include "readout.h"

namespace groups {

class Recursion {
 public:
  Recursion(const Host& host, const GroupThink& think, const GroupAdvance* pool = nullptr)
      : host_(host),
        think_(think),
        pool_(pool),
        shape_(think.shape),
        size_(size_t(shape_.tokens) * shape_.heads * shape_.features),
        threads_(std::max(1, std::min(host.threads, think.puzzles))),
        table_(shape_, think.weights[0], is_training()) {
    arena_.allocate([&] {
      lay_out_weights();
      workers_.clear();
      const size_t frames = is_training() ? size_t(think.l_cycles + 1) * shape_.layers : 1;
      const size_t scores = pool ? size_t(shape_.tokens) * padded_outputs(*pool) : 0;
      while (int(workers_.size()) < threads_) workers_.emplace_back(shape_, size_, frames, scores, arena_);
    });
  }

  Status run() const {
    return run_jobs(host_, Split(threads_, 1), [&](Team& team, int, int) {
      team.for_each(kGroups, think_.puzzles, [&](int puzzle) {
        const Worker& worker = workers_[team.thread];
        const size_t source = pool_ ? pool_->sources[puzzle] : puzzle, slot = pool_ ? pool_->targets[puzzle] : puzzle;
        for (int cell = 0; cell < shape_.tokens; ++cell) {
          const float region = think_.regions ? think_.regions[slot * shape_.tokens + cell] : 0;
          worker.regions[cell] = region >= 1 && region <= shape_.regions ? int(region) - 1 : -1;
        }
        const Block block{shape_, table_, worker.regions, worker.room, think_.norm_eps};
        Team own = team.alone();
        if (pool_) copy(think_.y + source * size_, size_, worker.y);  // the think may overwrite it
        forward(own, block, worker, source * size_, slot * size_);
        if (pool_) read_out(*pool_, puzzle, worker.y, think_.y_out + slot * size_, worker.scores);
        if (is_training() && !team.cancelled()) backward(block, worker, puzzle);
      });
    });
  }

 private:
  struct Worker {
    Scratch room;
    Gradients gradients;
    std::vector<Frame> frames;  // one for each block of a round, or without a gradient one for all
    int* regions;
    float *y, *z, *drive, *grad, *scores;

    Worker(const GroupShape& shape, size_t size, size_t count, size_t score_count, Arena& arena)
        : room(shape, arena), gradients(shape, arena), regions(arena.take<int>(shape.tokens)) {
      while (frames.size() < count) frames.emplace_back(shape, arena);
      for (float** each : {&y, &z, &drive, &grad}) *each = arena.take<float>(size);
      scores = arena.take<float>(score_count);
    }
  };

  bool is_training() const { return think_.weight_grads; }

  // The gradients lie in the order of the weights.
  void lay_out_weights() {
    const float* const* next = think_.weights + 1;
    const int features = shape_.features, inner = shape_.inner;
    grad_floats_ = size_t(shape_.tokens) * round_up(shape_.groups, kGroupMultiple);
    const auto linear = [&](int outputs, int inputs) {
      const Linear made{outputs, inputs, *next++, arena_.take<float>(size_t(outputs) * inputs), grad_floats_};
      if (made.turned) transpose(made.weight, outputs, inputs, outputs, made.turned);
      grad_floats_ += size_t(outputs) * inputs;
      return made;
    };
    const auto mlp = [&] {
      return Mlp{shape_.heads, linear(2 * inner, features), linear(2 * inner, features), linear(features, inner)};
    };
    blocks_.resize(shape_.layers);
    for (BlockWeights& block : blocks_) {
      block.bias = *next++, block.bias_place = grad_floats_;
      grad_floats_ += size_t(shape_.groups + 1) * features;
      block.group_mlp = mlp(), block.cell_mlp = mlp();
      if (shape_.columns) block.neighbours = {shape_, linear(features, kTaps * features)};
    }
  }

  void forward(Team& own, const Block& block, const Worker& worker, size_t from, size_t start) const {
    size_t used = 0;
    const auto update = [&](const float* state, const float* injection) {
      for (const BlockWeights& weights : blocks_) {
        const Frame& frame = worker.frames[used++ % worker.frames.size()];
        injection ? add(state, injection, size_, frame.x) : copy(state, size_, frame.x);
        block.forward(weights, frame);
        state = frame.out.values, injection = nullptr;
      }
      return state;
    };
    float *y = is_training() ? worker.y : think_.y_out + start, *z = is_training() ? worker.z : think_.z_out + start;
    copy(think_.y + from, size_, y), copy(think_.z + from, size_, z);
    for (int round = 0; round < think_.rounds && !own.cancelled(); ++round) {
      own.for_each(kNested, 1, [&](int) {  // a phase ends with a look at Python's signals
        add(y, think_.c + start, size_, worker.drive);
        const float* latest = z;
        for (int cycle = 0; cycle < think_.l_cycles; ++cycle) latest = update(latest, worker.drive);
        copy(latest, size_, z);
        copy(update(y, z), size_, y);
      });
    }
  }

  void backward(const Block& block, const Worker& worker, int puzzle) const {
    const size_t start = puzzle * size_;
    float *grads = think_.weight_grads + puzzle * grad_floats_, *c_grad = think_.c_grad + start, *grad = worker.grad;
    std::fill_n(grads, grad_floats_, 0.0f), std::fill_n(c_grad, size_, 0.0f);
    auto frame = worker.frames.rbegin();
    const auto update = [&] {
      for (auto weights = blocks_.rbegin(); weights != blocks_.rend(); ++weights) {
        block.backward(*weights, *frame++, grad, worker.gradients, grads);
      }
    };
    copy(think_.y_grad + start, size_, grad);
    update();
    add(grad, think_.z_grad + start, size_, grad);
    for (int cycle = 0; cycle < think_.l_cycles; ++cycle) {
      update();
      add(c_grad, grad, size_, c_grad);
    }
  }

  const Host& host_;
  const GroupThink& think_;
  const GroupAdvance* pool_;
  const GroupShape& shape_;
  const size_t size_;  // of one puzzle's state
  const int threads_;
  const Table table_;
  Arena arena_;
  size_t grad_floats_ = 0;
  std::vector<BlockWeights> blocks_;
  std::vector<Worker> workers_;
};

}  // namespace groups
