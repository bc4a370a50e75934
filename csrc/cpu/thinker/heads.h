// A job's queries, keys and values: RoPE on their way in, and attention as a phase of tasks.
#pragma once

#include <vector>

#include "../attention.h"
#include "../team.h"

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
  Matrix all;
  int width, count;

  template <class Memory>
  static Heads allocate(Memory& memory, const Shape& shape, int rows) {
    const int parts = shape.heads ? 3 : 1;
    return {Matrix::allocate(memory, rows, parts * round_up(shape.width, kStrip)), shape.width, shape.heads};
  }

  int padded() const { return round_up(width, kStrip); }
  Range columns_of(int head) const { return {head * (width / count), (head + 1) * (width / count)}; }
  Attention::Inputs parts() const { return {all, all.from_column(padded()), all.from_column(2 * padded())}; }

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

// For the queries in `rows`, which need not be whole puzzles.
inline void attend(Team& team, const Attention& attention, const Heads& heads, int tokens, Range rows, Matrix mixed) {
  const int first_puzzle = rows.first / tokens, puzzles = ceil_div(rows.end, tokens) - first_puzzle;
  const int strips = ceil_div(std::min(tokens, rows.size()), kStrip);
  team.for_each(kAttention, puzzles * heads.count * strips, [&](int task) {
    const int strip = task % strips, head = task / strips % heads.count;
    const int puzzle = first_puzzle + task / strips / heads.count;
    const Range keys{puzzle * tokens, (puzzle + 1) * tokens}, own = rows.within(keys);
    const Range queries = own.within({own.first + strip * kStrip, own.first + (strip + 1) * kStrip});
    if (queries.size() <= 0) return;
    attention.run(heads.parts(), queries, keys, heads.columns_of(head), mixed);
    if (head == 0) heads.clear_padding(mixed, queries);
  });
}
