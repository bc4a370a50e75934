// A whole think: every round of every puzzle in one call, with all memory taken beforehand. It mirrors
// `Thinker._rounds` in path_fast/reference/thinker.py.
#pragma once

#include <cfloat>

#include "noise.h"
#include "workspace.h"

template <class Precision>
class Recursion {
 public:
  Recursion(const Host& host, const Think& think)
      : think_(think), shape_(network_of<Precision>(think.z_network).shape), workspace_(host, shape_, think.batch) {}

  Status run() const {
    return workspace_.run([&](Team& team, const Job<Precision>& job) { run_job(team, job); });
  }

 private:
  // A row of the batch. The states live in the caller's output tensors.
  struct Row {
    int in_job;
    size_t in_batch;
    const float* c;
    float *y, *z;
    float* drive;  // y + c, which is constant over a round
  };

  void run_job(Team& team, const Job<Precision>& job) const {
    const int width = shape_.width, l_cycles = think_.l_cycles;
    const BlockRunner<Precision>& runner = job.runner;
    const Matrix stream = runner.stream();
    const auto locate = [&](int row) {
      const size_t in_batch = job.first_row + row, place = in_batch * width;
      float* drive = job.spare + size_t(row) * round_up(width, kStrip);
      return Row{row, in_batch, think_.c + place, think_.y_out + place, think_.z_out + place, drive};
    };

    runner.write_stream(team, {0, runner.rows}, [&](int number) {
      const Row row = locate(number);
      std::copy_n(think_.y + row.in_batch * width, width, row.y);
      std::copy_n(think_.z + row.in_batch * width, width, row.z);
      begin_round(stream, row);
    });

    uint64_t updates = 0;
    const auto update = [&](const Packed* network, float eps, auto then) {
      runner.run(team, network_of<Precision>(network), eps, [&](int row) { then(locate(row)); });
      ++updates;
    };
    const Dynamics &of_z = think_.z_dynamics, &of_y = think_.y_dynamics;
    const bool only_passes_through = of_z.step_size == 1 && of_z.noise_scale == 0;
    for (int round = 0; round < think_.rounds && !team.cancelled(); ++round) {
      for (int cycle = 1; cycle <= l_cycles && !team.cancelled(); ++cycle) {
        update(think_.z_network, of_z.norm_eps, [&](const Row& row) {
          if (cycle < l_cycles && only_passes_through) return pass_on(stream, row, of_z.norm_eps);
          adopt(stream, row, row.z, of_z, updates);
          inject(stream, row, cycle < l_cycles ? row.drive : row.y);
        });
      }
      update(think_.y_network, of_y.norm_eps, [&](const Row& row) {
        adopt(stream, row, row.y, of_y, updates);
        begin_round(stream, row);
      });
    }
  }

  void begin_round(Matrix stream, const Row& row) const {
    for (int column = 0, width = shape_.width; column < round_up(width, kStrip); column += kLanes) {
      store(row.drive + column,
            load_up_to(row.y + column, width - column) + load_up_to(row.c + column, width - column));
    }
    inject(stream, row, row.drive);
  }

  // The next input is z + `addend`.
  void inject(Matrix stream, const Row& row, const float* addend) const {
    for (int column = 0, width = shape_.width; column < round_up(width, kStrip); column += kLanes) {
      const int left = width - column;
      store(stream.at(row.in_job, column), load_up_to(row.z + column, left) + load_up_to(addend + column, left));
    }
  }

  // Most values of z are read by the next update alone, and never leave the stream.
  void pass_on(Matrix stream, const Row& row, float eps) const {
    const int width = shape_.width, padded = round_up(width, kStrip);
    const float factor = norm_factor(stream, row.in_job, width, eps);
    const float* drive = row.drive;
    for (int column = 0; column < width; column += kStrip) {
      float* values = stream.at(row.in_job, column);
      prefetch(drive + column, padded * sizeof(float), kStrip * sizeof(float));  // the weights have pushed it out of L2
      UNROLLED for (int i = 0; i < kStrip; i += kLanes)
          store(values + i, load(values + i) * factor + load(drive + column + i));
    }
  }

  // The last norm, the damping and the noise give the new `state`.
  void adopt(Matrix stream, const Row& row, float* state, Dynamics dynamics, uint64_t update) const {
    const FloatFormat format{think_.eps, think_.smallest_normal};
    const Noise noise(think_.seed, update, row.in_batch);
    const int width = shape_.width;
    const float factor = norm_factor(stream, row.in_job, width, dynamics.norm_eps);
    for (int column = 0; column < width; column += kLanes) {
      Floats x = load(stream.at(row.in_job, column)) * factor;
      if (dynamics.step_size != 1) {
        const Floats old = load_up_to(state + column, width - column);
        x = multiply_add(splat(dynamics.step_size), x - old, old);
      }
      if (dynamics.noise_scale != 0) x = multiply_add(splat(dynamics.noise_scale), noise.at(column), x);
      store_up_to(state + column, width - column, format.eps > FLT_EPSILON ? format.nearest(x) : x);
    }
  }

  const Think& think_;
  const Shape& shape_;
  const Workspace<Precision> workspace_;
};

// One call of a network, for a caller that has loops of its own.
template <class Precision>
Status apply_network(const Host& host, const Pass& pass) {
  const auto& network = network_of<Precision>(pass.network);
  const int width = network.shape.width;
  return Workspace<Precision>(host, network.shape, pass.batch).run([&](Team& team, const Job<Precision>& job) {
    const Matrix stream = job.runner.stream();
    job.runner.write_stream(team, {0, job.runner.rows},
                            [&](int row) { read_row(pass.in + (job.first_row + row) * width, width, stream, row); });
    job.runner.run(team, network, pass.norm_eps, [&](int row) {
      normalize(stream, row, width, pass.norm_eps);
      write_row(stream, row, width, pass.out + (job.first_row + row) * width);
    });
  });
}
