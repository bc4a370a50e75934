// The gradients of one head's queries, keys and values. The weights of attention are computed again, and never stored.
#pragma once

#include "../attention.h"

template <class Precision>
class AttentionBackward : AttentionProducts<Precision> {
  using Products = AttentionProducts<Precision>;
  using Products::kBlockKeys, Products::kPerWord, typename Products::Word;

 public:
  // All the rows of one puzzle.
  struct Parts {
    Head queries, keys, values, mixed;
  };

  void allocate(Arena& arena, int tokens, int head_dim) {
    tokens_ = tokens, head_dim_ = head_dim;
    for (auto* each : {&keys_, &values_}) *each = Operand<Precision>::allocate(arena, tokens, head_dim);
    stacked_keys_ = Stack<Precision>::allocate(arena, tokens, head_dim);
    for (Share* each : {&of_keys_, &of_values_}) {
      each->strip = Products::take_strip(arena, head_dim);
      each->stack = Stack<Precision>::allocate(arena, kStrip, head_dim);
      each->block = Products::take_block(arena);
      each->operand = operand_for<Precision>({each->block}, arena, kBlockKeys, kStrip);
      each->sums = Matrix::allocate(arena, tokens, head_dim);
    }
    query_grads_ = Products::take_sums(arena, head_dim);
  }

  // Of `grads`, that of the mixed values is given.
  void run(const Parts& in, SoftmaxNorms norms, const Parts& grads) const {
    in.keys.to_operand(keys_), in.values.to_operand(values_), in.keys.to_stack(stacked_keys_);
    alignas(64) float ones[kStrip];
    std::fill_n(ones, kStrip, 1.0f);
    for (int first = 0; first < tokens_; first += kStrip) {
      const Range queries{first, std::min(first + kStrip, tokens_)};
      of_keys_.take(in.queries.of_rows(queries)), of_values_.take(grads.mixed.of_rows(queries));
      alignas(64) float means[kStrip] = {};
      dot_each_row(in.mixed.of_rows(queries), grads.mixed.of_rows(queries), means);
      with_vectors_for(queries.size(),
                       [&](auto vectors) { through_softmax<vectors>(queries, norms.from(first), means); });
      grads.queries.of_rows(queries).from_strip(query_grads_, ones);
    }
    grads.keys.from_matrix(of_keys_.sums), grads.values.from_matrix(of_values_.sums);
  }

 private:
  // A strip of queries adds block × rows to the gradient of the keys or of the values. For the keys those are the
  // scores' gradients and the queries; for the values, the weights and the gradient of the result.
  struct Share {
    Word* strip;
    Stack<Precision> stack;
    float* block;
    Operand<Precision> operand;
    Matrix sums;

    void take(const Head& rows) const { rows.to_strip<Precision>(strip), rows.to_stack(stack); }
  };

  // A query's mean, under its weights, of the weights' gradients is its result times that one's gradient.
  static void dot_each_row(const Head& left, const Head& right, float* products) {
    for (int column = 0; column < left.size(); column += kLanes) {
      const Head::Lanes of_left(left, column), of_right(right, column);
      for (int first = 0; first < left.rows(); first += kLanes) {
        Floats square[kLanes];
        for (int i = 0, row = first; i < kLanes; ++i, ++row) {
          square[i] = row < left.rows() ? of_left.read(row) * of_right.read(row) : Floats{};
        }
        transpose(square);
        UNROLLED for (int span = kLanes / 2; span > 0; span /= 2) {
          UNROLLED for (int i = 0; i < span; ++i) square[i] += square[i + span];
        }
        store(products + first, load(products + first) + square[0]);
      }
    }
  }

  template <int kVectors>
  FLAT void through_softmax(Range queries, SoftmaxNorms norms, const float* query_means) const {
    const float scale = 1 / std::sqrt(float(head_dim_)), exponent_scale = kLog2E / std::sqrt(float(head_dim_));
    Floats peaks[kVectors], inverse_sums[kVectors], means[kVectors], ones[kVectors];
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      peaks[v] = load_up_to(norms.peaks + v * kLanes, queries.size() - v * kLanes);
      inverse_sums[v] = load_up_to(norms.inverse_sums + v * kLanes, queries.size() - v * kLanes);
      means[v] = load(query_means + v * kLanes), ones[v] = splat(1.0f);
    }
    float *const weights = of_values_.block, *const grads = of_keys_.block;
    in_parts<kBlockKeys, kPerWord>({0, tokens_}, [&](Range keys) {
      Products::template dot_rows<kVectors>(keys_, keys, of_keys_.strip, head_dim_, weights);
      Products::template dot_rows<kVectors>(values_, keys, of_values_.strip, head_dim_, grads);
      interleaved<kVectors>(keys.size(), [&](size_t key, auto& x) {
        const auto place = [&](int i) { return (key + i / kVectors) * kStrip + i % kVectors * kLanes; };
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          x[i] = (load(weights + place(i)) - peaks[i % kVectors]) * exponent_scale;
        }
        power_of_two(x);
        UNROLLED for (size_t i = 0; i < kCountOf<decltype(x)>; ++i) {
          const Floats weight = x[i] * inverse_sums[i % kVectors];
          store(weights + place(i), weight);
          store(grads + place(i), weight * (load(grads + place(i)) - means[i % kVectors]) * scale);
        }
      });
      add_share(of_keys_, queries, keys), add_share(of_values_, queries, keys);
      const Stack<Precision> stacked{{reinterpret_cast<Word*>(grads)}};
      if constexpr (!kIsExact<Precision>) stacked.write(grads, {0, keys.size()}, 0);
      Products::mix(stacked_keys_, keys, stacked.at(0, 0), head_dim_, ones, query_grads_);
    });
  }

  __attribute__((noinline)) void add_share(const Share& share, Range queries, Range keys) const {
    encode({share.block}, {0, keys.size()}, kStrip, share.operand);
    for (int column = 0; column < head_dim_; column += kStrip) {
      with_vectors_for(head_dim_ - column, [&](auto vectors) {
        in_parts<kTileRows>(keys, [&](Range tile) {
          alignas(64) float more[kTileRows * kStrip];
          float* sums = share.sums.at(tile.first, column);
          run_tile<Tile<Precision, vectors>>(tile.size(),
                                             {share.operand.at(tile.first - keys.first, 0), 0,
                                              share.stack.at(0, column), ceil_div(queries.size(), kPerWord)},
                                             queries.first ? more : sums);
          for (int row = 0; queries.first && row < tile.size() * kStrip; row += kStrip) {
            UNROLLED for (int v = 0; v < decltype(vectors)::value; ++v) {
              store(sums + row + v * kLanes, load(sums + row + v * kLanes) + load(more + row + v * kLanes));
            }
          }
        });
      });
    }
  }

  int tokens_, head_dim_;
  Operand<Precision> keys_, values_;
  Stack<Precision> stacked_keys_;
  Share of_keys_, of_values_;
  float* query_grads_;
};
