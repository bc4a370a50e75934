// A job's queries, keys and values: RoPE on their way in, and attention as a phase of tasks.
#pragma once

#include <vector>

#include "../team.h"
#include "int8_attention.h"

// The angles for neighbouring channels that turn together, as order.h places them.
class Rotation {
 public:
  void allocate(Arena& arena, const Shape& shape, const Batch& batch, int rows) {
    if (!shape.heads) return;
    const int head_dim = head_dim_ = shape.width / shape.heads;
    const int stride = round_up(head_dim, kLanes) + kLanes;  // a vector may start anywhere in a head, and run on
    cos_ = arena.take<float>(size_t(batch.tokens) * stride);
    signed_sin_ = arena.take<float>(size_t(batch.tokens) * stride);
    if (!cos_) return;
    for (size_t token = 0; token < size_t(batch.tokens); ++token) {
      for (int i = 0, channel = 0; i < stride; ++i, channel = channel + 1 == head_dim ? 0 : channel + 1) {
        const size_t angle = (token * head_dim + channel) / 2;
        cos_[token * stride + i] = batch.cos[angle];
        signed_sin_[token * stride + i] = channel % 2 ? batch.sin[angle] : -batch.sin[angle];
      }
    }
    for (int row = 0; row < rows; ++row) of_row_.push_back(size_t(row % batch.tokens) * stride);
  }

  // Some rows of the strip that begins at `column`. With -1 it turns them back.
  template <int kDirection = 1>
  void turn(const float* from, Range rows, int column, float* to) const {
    const size_t* of_row = of_row_.data();
    UNROLLED for (int i = 0; i < kStrip; i += kLanes) {
      const size_t phase = (column + i) % head_dim_;
      const float *cos = cos_ + phase, *sin = signed_sin_ + phase;
      for (int row = rows.first, place = i; row < rows.end; ++row, place += kStrip) {
        const Floats x = load(from + place), other = kDirection > 0 ? exchanged<1>(x) : -exchanged<1>(x);
        store(to + place, multiply_add(other, load(sin + of_row[row]), x * load(cos + of_row[row])));
      }
    }
  }

 private:
  float *cos_, *signed_sin_;
  std::vector<size_t> of_row_;  // where its token begins in the tables
  int head_dim_;
};

struct Heads {
  enum Part { kQueries, kKeys, kValues };

  Matrix all;
  int width, count;

  template <class Memory>
  static Heads allocate(Memory& memory, const Shape& shape, int rows) {
    const int parts = shape.heads ? 3 : 1;
    return {Matrix::allocate(memory, rows, parts * round_up(shape.width, kStrip)), shape.width, shape.heads};
  }

  int padded() const { return round_up(width, kStrip); }
  Matrix part(Part which) const { return all.from_column(which * padded()); }
  Head head(Matrix of, int number, Range rows) const { return {of, rows, Range{0, width}.part(number, count)}; }
  Head head(Part which, int number, Range rows) const { return head(part(which), number, rows); }

  // The epilogue of the product that makes them.
  auto turning(const Rotation& rotation) const {
    return [&rotation, to = all, padded = padded()](Range rows, int column, const auto& sums) {
      float* out = to.at(rows.first, column);
      if (column >= 2 * padded) return void(std::copy_n(sums[0], rows.size() * kStrip, out));
      rotation.turn(sums[0], rows, column % padded, out);
    };
  }

  // No head writes the columns that fill up the last strip of `matrix`.
  void clear_padding(Matrix matrix, Range rows) const {
    for (int row = rows.first; width % kStrip && row < rows.end; ++row) {
      std::fill_n(matrix.at(row, width), padded() - width, 0.0f);
    }
  }
};

// For the queries in `rows`, which need not be whole puzzles. `norms` has a run of them for each head.
template <class Precision>
void attend(Team& team, const Attention<Precision>& attention, const Heads& heads, int tokens, Range rows, Matrix mixed,
            SoftmaxNorms norms = {}) {
  const int first_puzzle = rows.first / tokens, puzzles = ceil_div(rows.end, tokens) - first_puzzle;
  const int strips = ceil_div(std::min(tokens, rows.size()), kStrip);
  int taken = Team::kNone;  // a thread's tasks follow each other, so most find their keys and values ready
  team.for_each(kAttention, puzzles * heads.count * strips, [&](int task) {
    const int strip = task % strips, head = task / strips % heads.count;
    const int puzzle = first_puzzle + task / strips / heads.count;
    const Range keys{puzzle * tokens, (puzzle + 1) * tokens}, own = rows.within(keys);
    const Range queries = own.within({own.first + strip * kStrip, own.first + (strip + 1) * kStrip});
    if (queries.size() <= 0) return;
    if (std::exchange(taken, task / strips) != task / strips) {
      attention.take(heads.head(Heads::kKeys, head, keys), heads.head(Heads::kValues, head, keys));
    }
    attention.run(heads.head(Heads::kQueries, head, queries), heads.head(mixed, head, queries),
                  norms.from(size_t(head) * rows.end + queries.first));
    if (head == 0) heads.clear_padding(mixed, queries);
  });
}
