"""The end of an adapter stage: h + silu(norm(conv(h))) if it refines, then the zero convolution that taps it."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from .features import load_channels, load_pixels, pointwise_conv, store_pixels
from .launch import await_inputs, launch
from .silu import silu


@triton.jit(do_not_specialize=["pixels"])
def adapter_tap(
    h_ptr: tl.tensor,
    update_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    out_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    control_ptr: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    pixel, image = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    await_inputs(DEPENDENT)
    h = load_pixels(h_ptr, image, pixel, pixels, CHANNELS)
    if update_ptr is not None:
        affine_ptr += image * 2 * CHANNELS
        update = load_pixels(update_ptr, image, pixel, pixels, CHANNELS)
        normed = update * load_channels(affine_ptr, CHANNELS) + load_channels(affine_ptr + CHANNELS, CHANNELS)
        h = (h + silu(normed, update.dtype)).to(update.dtype)
        store_pixels(out_ptr, image, pixel, pixels, h)
    control = pointwise_conv(h, weight_ptr, CHANNELS, CHANNELS) + load_channels(bias_ptr, CHANNELS)
    store_pixels(control_ptr, image, pixel, pixels, control)


def tap(
    zero_conv: nn.Conv2d, h: Tensor, control: Tensor, update: Tensor | None = None, affine: Tensor | None = None
) -> Tensor:
    """Return h + silu(update × scale + shift), or h without an update, and write its zero convolution to `control`."""
    batch, height, width, channels = h.shape
    out = h if update is None else torch.empty_like(h)
    tile = 4096 // channels
    launch(
        adapter_tap,
        (triton.cdiv(height * width, tile), batch),
        h.device,
        *(h, update, affine, out, zero_conv.weight, zero_conv.bias, control, height * width),
        CHANNELS=channels,
        TILE=tile,
    )
    return out
