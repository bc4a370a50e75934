"""The first half of a GroupNorm: gather each channel's moments, while adding whatever belongs to the picture."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .features import load_channels, load_pixels, pointwise_conv, store_pixels
from .launch import await_inputs, launch
from .pictures import Features, Shortcut, per_image


@triton.jit(do_not_specialize=["pixels", "addend_per_image", "control_per_image"])
def painter_moments(
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    extra_bias_ptr: tl.tensor,
    addend_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    x_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    control_ptr: tl.tensor,
    pixels: tl.tensor,
    addend_per_image: tl.tensor,
    control_per_image: tl.tensor,
    CHANNELS: tl.constexpr,
    X_CHANNELS: tl.constexpr,
    SKIP_CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    TRIPS: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    part, image = tl.program_id(0), tl.program_id(1)
    await_inputs(DEPENDENT)
    sums = tl.zeros((TILE, CHANNELS), tl.float32)
    squares = tl.zeros((TILE, CHANNELS), tl.float32)
    for trip in range(TRIPS):
        pixel = (part * TRIPS + trip) * TILE + tl.arange(0, TILE)[:, None]
        value = load_pixels(values_ptr, image, pixel, pixels, CHANNELS).to(tl.float32)
        if bias_ptr is not None:
            value += load_channels(bias_ptr, CHANNELS)
        if extra_bias_ptr is not None:
            value += load_channels(extra_bias_ptr, CHANNELS)
        if addend_ptr is not None:
            value += load_pixels(addend_ptr, image * addend_per_image, pixel, pixels, CHANNELS)
        if weight_ptr is not None:
            x = load_pixels(x_ptr, image, pixel, pixels, X_CHANNELS)
            value += pointwise_conv(x, weight_ptr, X_CHANNELS + SKIP_CHANNELS, CHANNELS)
        if skip_ptr is not None:
            skip = load_pixels(skip_ptr, image, pixel, pixels, SKIP_CHANNELS)
            skip += load_pixels(control_ptr, image * control_per_image, pixel, pixels, SKIP_CHANNELS)
            value += pointwise_conv(skip, weight_ptr + X_CHANNELS, X_CHANNELS + SKIP_CHANNELS, CHANNELS)
        if out_ptr is not None:
            store_pixels(out_ptr, image, pixel, pixels, value)
        value = tl.where(pixel < pixels, value, 0.0)
        sums += value
        squares += value * value
    moments_ptr += (image * tl.num_programs(0) + part) * 2 * CHANNELS + tl.arange(0, CHANNELS)
    tl.store(moments_ptr, tl.sum(sums, 0))
    tl.store(moments_ptr + CHANNELS, tl.sum(squares, 0))


def measure(values: Tensor, addend: Tensor | None = None) -> Tensor:
    """The moments of values + addend. The sum itself is never stored."""
    return _launch(values, None, None, None, addend, None)


def complete(
    values: Tensor,
    bias: Tensor,
    extra_bias: Tensor | None = None,
    addend: Tensor | None = None,
    shortcut: Shortcut | None = None,
) -> Features:
    """values + biases + addend + shortcut, with its moments. `addend` may have batch 1."""
    out = torch.empty_like(values)
    return Features(out, _launch(values, out, bias, extra_bias, addend, shortcut))


def _launch(
    values: Tensor,
    out: Tensor | None,
    bias: Tensor | None,
    extra_bias: Tensor | None,
    addend: Tensor | None,
    shortcut: Shortcut | None,
) -> Tensor:
    batch, height, width, channels = values.shape
    tile = 4096 // channels
    trips = 8 if height * width >= 8 * tile else 1
    parts = triton.cdiv(height * width, tile * trips)
    moments = values.new_empty(batch, parts, 2, channels, dtype=torch.float32)
    weight, x, skip, control = (shortcut.weight, *shortcut.source) if shortcut else (None,) * 4
    launch(
        painter_moments,
        (parts, batch),
        values.device,
        *(values, out, moments, bias, extra_bias, addend, weight, x, skip, control),
        *(height * width, per_image(addend), per_image(control)),
        CHANNELS=channels,
        X_CHANNELS=0 if x is None else x.shape[3],
        SKIP_CHANNELS=0 if skip is None else skip.shape[3],
        TILE=tile,
        TRIPS=trips,
        num_stages=1,
    )
    return moments
