// One block on one puzzle, forward and backward. It mirrors `GroupBlock` in path_fast/reference/groups.py.
#pragma once

#include "layers.h"
#include "table.h"

namespace groups {

struct BlockWeights {
  const float* bias;  // (groups + 1, features)
  size_t bias_place;
  Mlp group_mlp, cell_mlp;
  Neighbours neighbours;
};

// What a block leaves for its backward pass.
struct Frame {
  float* x;
  Normed sums;
  float* messages;
  Normed mixed, out;

  Frame(const GroupShape& shape, Arena& arena) {
    const size_t width = shape.heads * shape.features, groups = shape.groups + shape.regions;
    const auto normed = [&](size_t rows) { return Normed{arena.take<float>(rows * width), arena.take<float>(rows)}; };
    x = arena.take<float>(shape.tokens * width), sums = normed(groups), messages = arena.take<float>(groups * width);
    mixed = normed(shape.tokens), out = normed(shape.tokens);
  }
};

// Room for the gradients within a block.
struct Gradients {
  float *cells, *groups, *turned;

  Gradients(const GroupShape& shape, Arena& arena) {
    const size_t width = shape.heads * shape.features;
    cells = arena.take<float>(shape.tokens * width), groups = arena.take<float>((shape.groups + shape.regions) * width);
    turned = arena.take<float>(round_up(shape.groups, kGroupMultiple) * width);
  }
};

struct Block {
  const GroupShape& shape;
  const Table& table;
  const int* regions;
  const Scratch& room;
  float eps;

  void forward(const BlockWeights& weights, const Frame& frame) const {
    const int width = shape.heads * shape.features, cells = shape.tokens, groups = table.size();
    table.gather(frame.x, regions, frame.sums.values);
    for (int group = 0; group < groups; ++group) {
      const float* bias = weights.bias + table.bias_of(group) * shape.features;
      add_to_heads(bias, 1, shape.heads, shape.features, 1, frame.sums.values + size_t(group) * width);
    }
    frame.sums.normalize(groups, width, eps);
    weights.group_mlp.forward(frame.sums.values, groups, kSet, frame.messages, room);

    table.scatter(frame.messages, regions, frame.x, frame.mixed.values);
    if (shape.columns) weights.neighbours.add_forward(frame.x, frame.mixed.values, room);
    frame.mixed.normalize(cells, width, eps);

    copy(frame.mixed.values, size_t(cells) * width, frame.out.values);
    weights.cell_mlp.forward(frame.mixed.values, cells, kAdd, frame.out.values, room);
    frame.out.normalize(cells, width, eps);
  }

  // `grad` is that of the result, and becomes that of x. Those of the weights are added to `grads`.
  void backward(const BlockWeights& weights, const Frame& frame, float* grad, const Gradients& of, float* grads) const {
    const int width = shape.heads * shape.features, cells = shape.tokens, groups = table.size();
    frame.out.backward(cells, width, grad);
    weights.cell_mlp.backward(frame.mixed.values, cells, kAdd, grad, grads, room);

    frame.mixed.backward(cells, width, grad);
    add_to_table(grad, frame.messages, of, grads);
    table.gather(grad, regions, of.groups);
    if (shape.columns) {
      copy(grad, size_t(cells) * width, of.cells);
      weights.neighbours.add_backward(frame.x, of.cells, grad, grads, room);
    }

    weights.group_mlp.backward(frame.sums.values, groups, kSet, of.groups, grads, room);
    frame.sums.backward(groups, width, of.groups);
    for (int group = 0; group < groups; ++group) {
      float* bias = grads + weights.bias_place + table.bias_of(group) * shape.features;
      sum_heads(of.groups + size_t(group) * width, 1, shape.heads, shape.features, 1, room.means);
      add(bias, room.means, shape.features, bias);
    }
    add_to_table(frame.x, of.groups, of, grads);
    table.scatter(of.groups, regions, grad, grad);
  }

 private:
  // The table's gradient comes first in `grads`.
  void add_to_table(const float* cells, const float* groups, const Gradients& of, float* grads) const {
    const int width = shape.heads * shape.features, padded = round_up(shape.groups, kGroupMultiple);
    transpose(groups, shape.groups, width, padded, of.turned);
    multiply(shape.tokens, width, padded, as_it_is(cells, width), of.turned, kAdd, grads);
  }
};

}  // namespace groups
