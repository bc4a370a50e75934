// Intel's matrix unit, for products with a packed weight in int8 and bf16: Sapphire Rapids onwards. All else runs on
// AVX-512.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>

#include "avx512_bf16_common.h"

#define HAS_MATRIX_UNIT

constexpr int kZeroPoint = 0;

// The eight tile registers, each 16 rows of 16 words: 0 to 3 hold sums, 4 and 5 activations, 6 and 7 weights.
class MatrixUnit {
 public:
  static constexpr int kRows = 32, kDepth = 16;

  // Linux lends the registers only to a process that has asked for them.
  static bool request() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }

  MatrixUnit() {
    alignas(64) static constexpr struct {
      uint8_t palette = 1, start_row = 0, reserved[14] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } kShapes{};
    _tile_loadconfig(&kShapes);
  }
  ~MatrixUnit() { _tile_release(); }

  static void clear() {
    asm volatile("" ::: "memory");  // GCC's tile loads do not tell the optimiser that they read memory
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }

  // 32 rows by kDepth words, times kDepth words by 32 columns. The rows of both are 128 bytes apart.
  template <bool kInt8>
  static void accumulate(const int32_t* activations, const int32_t* weights) {
    _tile_loadd(4, activations, 128);
    _tile_loadd(6, weights, 128);
    _tile_loadd(7, weights + 16, 128);
    _tile_loadd(5, activations + 16 * 32, 128);
    if constexpr (kInt8) {
      _tile_dpbssd(0, 4, 6);
      _tile_dpbssd(1, 4, 7);
      _tile_dpbssd(2, 5, 6);
      _tile_dpbssd(3, 5, 7);
    } else {
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 4, 7);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
  }

  static void store_sums(float* to) {
    _tile_stored(0, to, 128);
    _tile_stored(1, to + 16, 128);
    _tile_stored(2, to + 16 * 32, 128);
    _tile_stored(3, to + 16 * 32 + 16, 128);
    asm volatile("" ::: "memory");
  }
};
