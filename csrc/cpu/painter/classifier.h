// A small network on many small pictures. A task takes a few through all the layers, so they never leave its core.
#pragma once

#include <memory>

#include "conv.h"

class Classifier : public Packed {
 public:
  Classifier(const Layer* layers, int count) : layers_(layers, layers + count) {}

  Status pack(const Host& host, const float* const* weights) {
    for (const Layer& layer : layers_) {
      const Status status = filters_.emplace_back(std::make_unique<Filter<Fp32>>(layer.shape))->pack(host, *weights++);
      if (status != kDone) return status;
      biases_.emplace_back(*weights, *weights + layer.shape.outputs), ++weights;
    }
    return kDone;
  }

  Status classify(const Host& host, const Classify& in) const {
    struct Memory {
      Convolution<Fp32>::Scratch scratch;
      float* between[2];
    };
    const size_t given = size_t(in.height) * in.width * layers_[0].shape.inputs, most = most_floats(in);
    const int together = int(std::clamp<size_t>(kFloatsATask / most, 1, kMostPictures));
    const int tasks = Split::jobs_for(host.threads, in.pictures, together);
    Arena arena;
    std::vector<Memory> memory(host.threads);
    arena.allocate([&] {
      for (Memory& each : memory) {
        each.scratch.allocate(arena, filters_);
        for (float*& buffer : each.between) buffer = arena.take<float>(together * most);
      }
    });
    // Every task is a job, because only the end of a phase looks for Ctrl-C.
    return run_jobs(host, Split(host.threads, tasks, 1), [&](Team& team, int task, int) {
      team.for_each(kNested, 1, [&](int) {
        const Range own = Range{0, in.pictures}.part(task, tasks);
        const Classify part{this,       in.in + own.first * given,
                            own.size(), in.height,
                            in.width,   in.out + size_t(own.first) * layers_.back().shape.outputs};
        through_layers(part, memory[team.thread].between, memory[team.thread].scratch);
      });
    });
  }

 private:
  static constexpr size_t kMostPictures = 18;  // of 8 × 8 pixels, they fill Winograd's products twice
  static constexpr size_t kFloatsATask = 1 << 18;

  // Of one picture, after any layer.
  size_t most_floats(const Classify& in) const {
    size_t most = 1, height = in.height, width = in.width;
    for (const Layer& layer : layers_) {
      if (layer.shape.side == 1) height = width = 1;
      if (pools(layer.ending)) height /= 2, width /= 2;
      most = std::max(most, height * width * layer.shape.outputs);
    }
    return most;
  }

  void through_layers(const Classify& in, float* const (&between)[2], const Convolution<Fp32>::Scratch& scratch) const {
    Conv conv{};
    conv.pictures = in.pictures, conv.height = in.height, conv.width = in.width;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Layer& layer = layers_[i];
      // To a linear layer, the pictures are the pixels of a single row.
      if (layer.shape.side == 1) conv.pictures = conv.height = 1, conv.width = in.pictures;
      conv.source.x = i ? conv.out : in.in, conv.source.x_channels = layer.shape.inputs;
      conv.source.height = conv.height, conv.source.width = conv.width;
      conv.filter = filters_[i].get(), conv.bias = biases_[i].data(), conv.ending = layer.ending;
      conv.out = i + 1 < layers_.size() ? between[i % 2] : in.out;
      const Convolution<Fp32> convolution(conv, 1);
      for (int task = 0; task < convolution.tasks(); ++task) convolution.run(task, scratch);
      if (pools(layer.ending)) conv.height /= 2, conv.width /= 2;
    }
  }

  std::vector<Layer> layers_;
  std::vector<std::unique_ptr<Filter<Fp32>>> filters_;
  std::vector<std::vector<float>> biases_;
};
