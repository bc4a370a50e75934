// The Painter's 3 x 3 convolution with everything around it, channels last:
//
//   out = conv(silu(group_norm(concat(x, skip + control)))) + biases + (residual or 1 x 1 shortcut), and its moments.
//
// A warpgroup loads a tile of pixels with its halo, 32 channels at a time, and activates each value once on its way
// into shared memory. There a pixel is one row of a wgmma operand, so the nine taps are nine start addresses into the
// same tile. All weights stay in shared memory, and the warpgroups of a block hide each other's loads.
#include <algorithm>

#include "launch.cuh"
#include "octet.cuh"
#include "operands.cuh"

namespace path_fast {

// 32 channels of an input. kernels/hopper_conv.py mirrors this struct and the next.
struct Chunk {
  const bf16 *values, *control;  // at the chunk's first channel; control may be null
  int channels;                  // of the whole tensor
  int control_per_image;         // 0 if the batch shares one control
};

struct Conv {
  Queue queue;
  Chunk chunks[8];      // those of the convolution, then those of the shortcut
  const float* affine;  // (batch, 2, channels): the norm as scale and shift; null for no norm and no SiLU
  const bf16 *weight, *shortcut_weight, *bias, *extra_bias, *residual;
  bf16* out;
  float* moments;  // (batch, jobs of an image x 4 warps, 2, cols)
  int conv_chunks, shortcut_chunks, batch, height, width, cols;
  int upsample;  // 1 if the input has half the size and is enlarged by repetition
  int tiles_per_job;
};

namespace {

constexpr int kTileHeight = 8, kTileWidth = 16;  // two 8 x 8 patches, each the 64 rows of one wgmma
constexpr int kHaloWidth = kTileWidth + 2, kHaloPixels = (kTileHeight + 2) * kHaloWidth;
constexpr int kPlane = kHaloPixels + 2;          // the padding puts a pixel's four octets into different banks
constexpr int kLoads = (kHaloPixels + 31) / 32;  // a warpgroup moves 32 pixels at a time

template <int kCols>
struct Shared {
  static constexpr int kWarpgroups = kCols == 32 ? 4 : 3;
  uint4 halos[kWarpgroups][2][4][kPlane];  // [..][buffer][octet][pixel]
  float bias[kCols];
  uint4 weights[0][4][kCols];  // [chunk and tap][octet][output channel]
};

struct Corner {
  int image, top, left;
};

// Reads PyTorch's (out, in, 3, 3) layout as it is, so no packed copy can go stale.
template <int kCols>
__device__ void load_weights(const Conv& p, Shared<kCols>& shared) {
  for (int i = threadIdx.x; i < p.conv_chunks * 4 * kCols; i += blockDim.x) {
    const int slot = i % kCols, octet = i / kCols, row = weight_row(slot);
    union {
      uint4 packed[9];
      uint16_t at[8][9];
    } in = {};
    if (row < p.cols) {
#pragma unroll
      for (int j = 0; j < 9; ++j)
        in.packed[j] = reinterpret_cast<const uint4*>(p.weight)[(row * p.conv_chunks * 4 + octet) * 9 + j];
    }
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const auto pair = [&](int c) { return in.at[c][tap] | static_cast<uint32_t>(in.at[c + 1][tap]) << 16; };
      shared.weights[octet / 4 * 9 + tap][octet % 4][slot] = {pair(0), pair(2), pair(4), pair(6)};
    }
  }
  for (int i = threadIdx.x; i < p.shortcut_chunks * 4 * kCols; i += blockDim.x) {
    const int slot = i % kCols, octet = i / kCols;
    shared.weights[p.conv_chunks * 9 + octet / 4][octet % 4][slot] =
        reinterpret_cast<const uint4*>(p.shortcut_weight)[weight_row(slot) * p.shortcut_chunks * 4 + octet];
  }
  if (threadIdx.x < p.cols) {
    shared.bias[threadIdx.x] = float(p.bias[threadIdx.x]) + (p.extra_bias ? float(p.extra_bias[threadIdx.x]) : 0.0f);
  }
}

// One chunk of a tile into shared memory. The shortcut takes it raw, and needs no halo.
template <bool kShortcut>
__device__ void load_halo(const Conv& p, int index, Corner corner, uint4 (&halo)[4][kPlane]) {
  const Chunk& chunk = p.chunks[index];
  const int octet = threadIdx.x % 4, first_pixel = threadIdx.x % kWarpgroup / 4;
  const int shrink = kShortcut ? 0 : p.upsample, source_width = p.width >> shrink;
  const size_t image_start = static_cast<size_t>(corner.image) * (p.height >> shrink) * source_width * chunk.channels;
  const bf16* values = chunk.values + image_start + 8 * octet;
  const bf16* control = chunk.control + image_start * chunk.control_per_image + 8 * octet;

  constexpr int kCount = kShortcut ? kTileHeight * kTileWidth / 32 : kLoads;
  const auto place = [&](int i) {
    const int n = first_pixel + 32 * i;
    return kShortcut ? (n / kTileWidth + 1) * kHaloWidth + n % kTileWidth + 1 : n;
  };
  uint4 loaded[kCount] = {}, steering[kCount] = {};
  bool inside[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const unsigned y = corner.top + place(i) / kHaloWidth - 1, x = corner.left + place(i) % kHaloWidth - 1;
    inside[i] = place(i) < kHaloPixels && y < p.height && x < p.width;
    const int offset = ((y >> shrink) * source_width + (x >> shrink)) * chunk.channels;
    if (inside[i]) loaded[i] = *reinterpret_cast<const uint4*>(values + offset);
    if (inside[i] && chunk.control) steering[i] = *reinterpret_cast<const uint4*>(control + offset);
  }

  const bool activate = !kShortcut && p.affine;
  Octet scale, shift;
  if (activate) {
    const float* affine = p.affine + (corner.image * 2 * p.conv_chunks + index) * 32 + 8 * octet;
    scale = Octet::load(affine), shift = Octet::load(affine + 32 * p.conv_chunks);
#pragma unroll
    for (int c = 0; c < 8; ++c) scale.at[c] *= 0.5f, shift.at[c] *= 0.5f;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    uint4 packed = add_rounded(loaded[i], steering[i]);
    if (activate && inside[i]) {  // the padding is zero after the activation, not before
      Octet value = Octet::unpack(packed);
#pragma unroll
      for (int c = 0; c < 8; ++c) value.at[c] = silu_of_twice(value.at[c] * scale.at[c] + shift.at[c]);
      packed = value.pack();
    }
    if (place(i) < kHaloPixels) halo[octet][place(i)] = packed;
  }
}

// Starts the products of one chunk, for all nine taps or for the middle one. They run on while the next chunk loads.
template <int kTaps, int kCols>
__device__ void multiply(float (&total)[2][kCols / 2], const uint4 (&halo)[4][kPlane],
                         const uint4 (&first_weights)[4][kCols], int warpgroup, bool add) {
  publish_to_wgmma();
  wgmma_wait<0>();  // before the barrier, so that whoever is past it may overwrite the other halo
  named_sync(1 + warpgroup, kWarpgroup);
  const uint64_t pixels = plain_operand(halo, kPlane, kHaloWidth), weights = plain_operand(first_weights, kCols, 8);
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    const int tap = kTaps == 1 ? 4 : i;
#pragma unroll
    for (int octet = 0; octet < 4; octet += 2) {
#pragma unroll
      for (int patch = 0; patch < 2; ++patch) {
        wgmma(total[patch], pixels + octet * kPlane + tap / 3 * kHaloWidth + tap % 3 + 8 * patch,
              weights + (4 * i + octet) * kCols, add || i > 0 || octet > 0);
      }
    }
  }
  wgmma_commit();
}

// Sums each channel over the eight lanes that hold it. Lane l ends with channel l / 4 of its octet.
__device__ float fold(Octet octet) {
#pragma unroll
  for (int kept = 4; kept > 0; kept /= 2) {
    const bool upper = threadIdx.x & 4 * kept;
#pragma unroll
    for (int c = 0; c < kept; ++c) {
      const float mine = upper ? octet.at[c + kept] : octet.at[c], theirs = upper ? octet.at[c] : octet.at[c + kept];
      octet.at[c] = mine + __shfl_xor_sync(~0u, theirs, 4 * kept);
    }
  }
  return octet.at[0];
}

// Adds biases and residual, stores the tile, and adds it to this thread's running moments.
template <int kCols>
__device__ void finish_tile(const Conv& p, const float* bias, Corner corner, float (&total)[2][kCols / 2],
                            float (&moments)[2][kCols / 32]) {
  const int lane = threadIdx.x % 32, first_channel = lane % 4 * 8;
  const int y = corner.top + threadIdx.x % kWarpgroup / 32 * 2, x = corner.left + lane / 4;
  const size_t first = ((static_cast<size_t>(corner.image) * p.height + y) * p.width + x) * p.cols + first_channel;
  // A thread has four pixels: i / 2 is the patch, i % 2 the row.
  const auto inside = [&](int i) { return y + i % 2 < p.height && x + i / 2 * 8 < p.width; };
  const auto offset = [&](int i, int group) { return first + (i % 2 * p.width + i / 2 * 8) * p.cols + 32 * group; };

  uint4 residual[kCols / 32][4] = {};
#pragma unroll
  for (int i = 0; i < 4 * kCols / 32; ++i) {
    if (p.residual && inside(i % 4))
      residual[i / 4][i % 4] = *reinterpret_cast<const uint4*>(p.residual + offset(i % 4, i / 4));
  }
  wgmma_wait<0>();
  pin(total[0]), pin(total[1]);

#pragma unroll
  for (int group = 0; group < kCols / 32; ++group) {
    const Octet biases = Octet::load(bias + 32 * group + first_channel);
    Octet sums = {}, squares = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!inside(i)) continue;
      Octet value = Octet::of(total[i / 2], group, i % 2);
      const Octet before = Octet::unpack(residual[group][i]);
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        value.at[c] += biases.at[c] + before.at[c];
        sums.at[c] += value.at[c];
        squares.at[c] += value.at[c] * value.at[c];
      }
      if (kCols > 32 || p.cols == kCols) {
        value.store(p.out + offset(i, group));
      } else if (first_channel == 0) {  // the picture itself, with at most four channels
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          if (c < p.cols) p.out[offset(i, 0) + c] = value.at[c];
        }
      }
    }
    moments[0][group] += fold(sums), moments[1][group] += fold(squares);
  }
}

template <int kCols>
__global__ void __launch_bounds__(Shared<kCols>::kWarpgroups* kWarpgroup, 1)
    painter_conv(const __grid_constant__ Conv p) {
  auto& shared = shared_memory<Shared<kCols>>();
  await_inputs();
  load_weights(p, shared);
  publish_to_wgmma();
  __syncthreads();

  const int warpgroup = __shfl_sync(~0u, threadIdx.x / kWarpgroup, 0);
  const int across = (p.width + kTileWidth - 1) / kTileWidth, down = (p.height + kTileHeight - 1) / kTileHeight;
  const int jobs_per_image = across * down / p.tiles_per_job;
  int buffer = 0;
  for (int job = warpgroup * gridDim.x + blockIdx.x; job < p.batch * jobs_per_image;
       job += shared.kWarpgroups * gridDim.x) {
    const int first_tile = job % jobs_per_image * p.tiles_per_job;
    Corner corner = {job / jobs_per_image, first_tile / across * kTileHeight, first_tile % across * kTileWidth};
    float moments[2][kCols / 32] = {};
    for (int tile = 0; tile < p.tiles_per_job; ++tile, corner.left += kTileWidth) {
      float total[2][kCols / 2];
      for (int chunk = 0; chunk < p.conv_chunks; ++chunk) {
        auto& halo = shared.halos[warpgroup][buffer ^= 1];
        load_halo<false>(p, chunk, corner, halo);
        multiply<9>(total, halo, shared.weights[9 * chunk], warpgroup, chunk > 0);
      }
      for (int chunk = 0; chunk < p.shortcut_chunks; ++chunk) {
        auto& halo = shared.halos[warpgroup][buffer ^= 1];
        load_halo<true>(p, p.conv_chunks + chunk, corner, halo);
        multiply<1>(total, halo, shared.weights[9 * p.conv_chunks + chunk], warpgroup, true);
      }
      finish_tile<kCols>(p, shared.bias, corner, total, moments);
    }

    const int lane = threadIdx.x % 32;
    float* part = p.moments + (static_cast<size_t>(job) * 4 + threadIdx.x % kWarpgroup / 32) * 2 * p.cols;
#pragma unroll
    for (int group = 0; group < kCols / 32; ++group) {
      const int channel = 32 * group + lane % 4 * 8 + lane / 4;
      if (channel < p.cols) part[channel] = moments[0][group], part[p.cols + channel] = moments[1][group];
    }
  }
}

template <int kCols>
cudaError_t run(const Conv& p) {
  const int tiles = (p.width + kTileWidth - 1) / kTileWidth * ((p.height + kTileHeight - 1) / kTileHeight);
  const size_t bytes = sizeof(Shared<kCols>) + (9 * p.conv_chunks + p.shortcut_chunks) * sizeof(uint4[4][kCols]);
  const int blocks = std::min(p.batch * tiles / p.tiles_per_job, p.queue.multiprocessors);
  return launch(painter_conv<kCols>, blocks, Shared<kCols>::kWarpgroups * kWarpgroup, 1, bytes, p.queue, p);
}

}  // namespace

extern "C" int path_fast_conv(const Conv* p) { return p->cols == 64 ? run<64>(*p) : run<32>(*p); }

}  // namespace path_fast
