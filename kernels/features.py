"""How the Painter's kernels hand pictures to each other. All are contiguous (batch, height, width, channels)."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Features(NamedTuple):
    """A picture with its moments, which whoever wrote it also gathered, so a GroupNorm needs no pass of its own."""

    values: Tensor
    moments: Tensor  # (batch, parts, 2, channels) in fp32: partial sums, and partial sums of squares


class Joined(NamedTuple):
    """Stands for concat(x, skip + control) without existing in memory. A control may have batch 1."""

    x: Tensor
    skip: Tensor | None = None
    control: Tensor | None = None

    @property
    def skip_channels(self) -> int:
        return 0 if self.skip is None else self.skip.shape[3]


class Shortcut(NamedTuple):
    """A resnet's 1 × 1 convolution of its raw input."""

    source: Joined
    weight: Tensor


def per_image(picture: Tensor | None) -> int:
    """0 if the whole batch shares this picture, else 1: the factor on an image's offset into it."""
    return int(picture is not None and len(picture) > 1)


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
