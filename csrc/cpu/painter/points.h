// A strip of channels of a block of pixels, at Winograd's points: a row for each tile, at one point after the other.
#pragma once

#include "pixels.h"
#include "winograd.h"

namespace winograd {

constexpr int kTilesASide = kBlockSide / kOutputs, kMostTiles = kTilesASide * kTilesASide;
constexpr int kPitch = kMostTiles + 1;  // rows from one point's tiles to the next point's

inline int tiles_in(int pixels) { return ceil_div(pixels, kOutputs); }

// Each row of pixels is read and transformed once, and serves the two rows of tiles that overlap on it.
template <class Precision>
void to_points(const PixelReader<typename Precision::Number>& reader, Range rows, Range columns, int channel,
               typename Precision::Word* points) {
  constexpr int kPerWord = Precision::kPerWord, kStripWords = kStrip / kPerWord;
  constexpr int kRingRows = kInputs, kRowFloats = kTilesASide * kInputs * kStrip;
  alignas(64) float pixels[(kBlockSide + 2) * kStrip], ring[kRingRows][kRowFloats];
  const int down = tiles_in(rows.size()), across = tiles_in(columns.size());
  const int lanes = round_up(std::min(kStrip, reader.channels() - channel), kPerWord * kLanes);
  for (int y = 0; y < down * kOutputs + 2; ++y) {
    reader.read(rows.first + y - 1, columns.first - 1, 1, across * kOutputs + 2, channel, pixels);
    for (int tile = 0; tile < across; ++tile) {
      for (int i = 0; i < lanes; i += kLanes) {
        Floats d[kInputs];
        UNROLLED for (int x = 0; x < kInputs; ++x) d[x] = load(pixels + (tile * kOutputs + x) * kStrip + i);
        const auto along = transform_input(d);
        UNROLLED for (int x = 0; x < kInputs; ++x)
            store(ring[y % kRingRows] + (tile * kInputs + x) * kStrip + i, along[x]);
      }
    }
    const int top = y + 1 - kInputs;
    if (top < 0 || top % kOutputs) continue;
    const float* lines[kInputs];
    UNROLLED for (int row = 0; row < kInputs; ++row) lines[row] = ring[(top + row) % kRingRows];
    for (int x = 0; x < kInputs; ++x) {
      for (int tile = 0; tile < across; ++tile) {
        for (int i = 0; i < lanes; i += kPerWord * kLanes) {
          std::array<Floats, kInputs> parts[kPerWord];
          UNROLLED for (int part = 0; part < kPerWord; ++part) {
            Floats d[kInputs];
            UNROLLED for (int row = 0; row < kInputs; ++row) {
              d[row] = load(lines[row] + (tile * kInputs + x) * kStrip + i + part * kLanes);
            }
            parts[part] = transform_input(d);
          }
          auto* to = points + (x * kPitch + top / kOutputs * across + tile) * kStripWords + i / kPerWord;
          UNROLLED for (int row = 0; row < kInputs; ++row) {
            store(to + row * kInputs * kPitch * kStripWords,
                  Precision::joined([&](int part) { return parts[part][row]; }));
          }
        }
      }
    }
  }
}

}  // namespace winograd
