"""What the Painter's Triton kernels share: the loads and stores of pixels, and a 1 × 1 convolution."""

import triton
import triton.language as tl


@triton.jit
def load_pixels(
    ptr: tl.tensor, image: tl.tensor, pixel: tl.tensor, pixels: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    offset = pixel * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return tl.load(ptr + image.to(tl.int64) * pixels * CHANNELS + offset, pixel < pixels, other=0.0)


@triton.jit
def store_pixels(ptr: tl.tensor, image: tl.tensor, pixel: tl.tensor, pixels: tl.tensor, value: tl.tensor) -> None:
    CHANNELS: tl.constexpr = value.shape[1]
    offset = pixel * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    tl.store(ptr + image.to(tl.int64) * pixels * CHANNELS + offset, value, pixel < pixels)


@triton.jit
def load_channels(ptr: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    return tl.load(ptr + tl.arange(0, CHANNELS)[None, :]).to(tl.float32)


@triton.jit
def pointwise_conv(x: tl.tensor, weight_ptr: tl.tensor, ROW: tl.constexpr, OUT_CHANNELS: tl.constexpr) -> tl.tensor:
    """(pixels, channels) through a 1 × 1 convolution whose weight has rows of ROW elements."""
    weight = tl.load(weight_ptr + tl.arange(0, OUT_CHANNELS)[None, :] * ROW + tl.arange(0, x.shape[1])[:, None])
    return tl.dot(x, weight, input_precision="ieee")
