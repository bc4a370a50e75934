// How a batch is divided among threads. No choice made here changes a result.
#pragma once

#include "../api.h"
#include "../product.h"

struct Plan {
  int threads;
  int puzzles_a_job, jobs;
  int slots;  // jobs that can run at once
  int team;   // threads that a job can count on

  Plan(const Shape& shape, int batch, int tokens, int most_threads) {
    // Short puzzles share a job, and with it one reading of the weights.
    puzzles_a_job = std::clamp(batch / most_threads, 1, std::max(1, kBlockRows / tokens));
    jobs = ceil_div(batch, puzzles_a_job);
    const int64_t products = int64_t{tokens} * puzzles_a_job * shape.width * (4 * shape.width + 3 * shape.inner);
    threads = int(std::min<int64_t>(most_threads, jobs * std::max<int64_t>(1, products / kProductsAThread)));
    slots = std::min(threads, jobs);
    team = threads / slots;
  }

  // Between two mixings of the tokens, rows are independent. A thread that takes a chunk of them through that whole
  // stretch waits for nobody and keeps its activations to itself, but has to read all the weights, and cannot hand
  // work to a faster thread. That pays in narrow networks. With one chunk, the team splits each product by columns.
  int chunks(const Shape& shape, int rows) const {
    const int count = round_up(ceil_div(rows, kBlockRows), team);
    return shape.width <= kWidestInChunks && rows / count >= kTileRows ? count : 1;
  }

 private:
  static constexpr int kProductsAThread = 1 << 20;  // in a block; with fewer, waiting costs more than sharing saves
  static constexpr int kWidestInChunks = 192;
};
