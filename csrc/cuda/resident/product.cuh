// A worker at one of the four products. It loads its columns of the weight once, and keeps them.
#pragma once

#include "../epilogues.cuh"
#include "../weight_map.cuh"
#include "conveyor.cuh"

namespace path_fast::resident {

// Every poll of a counter empties the L1 cache, so a prefetch is of no use here. The angles wait in registers.
struct EagerQkvRope : QkvRope<64> {
  struct Inputs {
    Octet cos, sin;
    float squares;
  };

  __device__ Inputs fetch(int row, int) const {
    return {Octet::load(cos + angle(row)), Octet::load(sin + angle(row)), fetch_squares(row)};
  }

  template <class Octets>
  __device__ void finish(int row, int column, const Inputs& inputs, Octets octet) const {
    const float factor = norm_factor(inputs.squares);
    if (row < rows) rotate(row, column, factor, inputs.cos, inputs.sin, octet);
  }
};

// A worker holds 64 rows of the weight in both layers. The down projection is too deep for that: there each layer has a
// group of its own, whose workers hold 32 rows.
template <Station kStation>
struct ProductWorker : Post<kStation> {
  using Post<kStation>::group, Post<kStation>::share;
  static constexpr int kCols = kStation == kDown ? 32 : 64, kSlabs = 1, kHeldLayers = kLayers / groups(kStation);
  static constexpr int kSteps = (kStation == kDown ? kInner : kWidth) * sizeof(bf16) / kStepBytes;
  using Weights = uint8_t[kHeldLayers][kSteps][kCols][kStepBytes];
  static_assert(sizeof(Weights) <= sizeof(Shared::weights));
  static_assert(kStages < 2 * kSteps, "or the producer could signal input_ready twice before its consumer looks");

  const Line& line;
  Shared& shared;

  __device__ Turn first_turn() const { return {0, line.jobs() / groups(kStation), kSteps}; }

  __device__ Job job(int turn) const {
    Job job = line.job(turn);
    job.block = job.block * groups(kStation) + group();
    return job;
  }

  __device__ void await_input(const Job& job) const {
    const int band = job.band.index;
    if (kStation == kQkv && job.layer() == 0) line.await(kInject, band, job.block / kLayers + 1);
    if (kStation == kQkv && job.layer() > 0) line.await(kDown, band, job.block);
    if (kStation == kOut) line.await(kAttention, band, job.block + 1);
    if (kStation == kGateUp) line.await(kOut, band, job.block + 1);
    if (kStation == kDown) line.await(kGateUp, band, job.block + 1);
  }

  __device__ Box box(const Job& job, int step) const {
    const CUtensorMap* inputs[] = {&line.stream_map, &line.mixed_map, &line.middle_map, &line.hidden_map};
    return {*inputs[kStation], step, job.band.first_token, job.band.sample};
  }

  __device__ auto epilogue(const Band& band, int layer) const {
    const auto output = [&](bf16* out, int cols, const float* squares, int parts) {
      return Output{out, squares, band.end, cols, parts, 1.0f / kWidth, line.eps};
    };
    const int stream_parts = layer == 0 ? 0 : group_size(kDown);  // what inject writes is not to be normed
    if constexpr (kStation == kQkv) {
      const Output qkv = output(line.qkv[layer], 3 * kWidth, line.stream_squares, stream_parts);
      return EagerQkvRope{{qkv, line.cos, line.sin, line.tokens}};
    } else if constexpr (kStation == kOut) {
      const Output middle = output(line.middle, kWidth, line.stream_squares, stream_parts);
      return Residual<kCols>{middle, line.stream, line.middle_squares};
    } else if constexpr (kStation == kGateUp) {
      return SwiGlu<kCols>{output(line.hidden, kInner, line.middle_squares, group_size(kOut))};
    } else {
      const Output stream = output(line.stream, kWidth, line.middle_squares, group_size(kOut));
      return Residual<kCols>{stream, line.middle, line.stream_squares};
    }
  }

  __device__ Weights& weights() const { return reinterpret_cast<Weights&>(shared.weights); }

  __device__ void prepare() const {
    shared.weights_in.arrive_expecting(sizeof(Weights));
    for (int held = 0; held < kHeldLayers; ++held) {
      for (int piece = 0; piece < kCols / 32; ++piece) {
        const int first_row = epilogue({}, 0).first_weight_row(share(), piece);
#pragma unroll 1
        for (int step = 0; step < kSteps; ++step) {
          load_weight_rows<32, 1>(&weights()[held][step][32 * piece], line.weight_maps[held + group()][kStation],
                                  shared.weights_in, step, first_row);
        }
      }
    }
  }

  // What Bf16Loop takes for a ring of both operands.
  struct Ring {
    struct Operands {
      const void *x, *weight;
    };
    decltype(Shared::ring)& rows;
    const uint8_t (*weight)[kCols][kStepBytes];
    int first_slot;

    __device__ Operands acquire(int step) { return {rows.acquire(first_slot + step), weight[step]}; }
    __device__ void release(int step) { rows.release(first_slot + step); }
  };

  __device__ void work(const Job& job, const Turn& turn) const {
    const auto ending = epilogue(job.band, job.layer());
    const int row = job.band.top + threadIdx.x % kWarpgroup / 32 * 16 + threadIdx.x % 32 / 4;
    Ring ring{shared.ring, weights()[job.layer() % kHeldLayers], turn.first_slot()};
    Bf16Loop<ProductWorker> loop({}, ending, row, share(), kSteps);
    shared.weights_in.wait(0);

    // These loads fly beside the producer's first ones. With the layer a constant, the second row's need not wait for
    // the first row's.
    typename decltype(ending)::Inputs inputs[2];
    const auto fetch = [&](int layer) {
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) inputs[lower] = epilogue(job.band, layer).fetch(row + 8 * lower, share());
    };
    shared.input_ready[turn.index % 2].wait(turn.index / 2 & 1);
    job.layer() == 0 ? fetch(0) : fetch(1);

    turn.begin();
    loop.multiply(ring, 0, kSteps);
    turn.end();
    wgmma_wait<0>();
    ring.release(kSteps - 1);
    pin(loop.total[0]);

#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      ending.finish(row + 8 * lower, share(), inputs[lower], [&](int group) { return loop.octet(0, group, lower); });
    }
    line.hand_on(kStation, job.band.index);
  }
};

}  // namespace path_fast::resident
