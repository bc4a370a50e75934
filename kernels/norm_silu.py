"""The last part of a GroupNorm, with SiLU. The ControlNet add and the skip concatenation happen in its loads."""

import triton
import triton.language as tl
from torch import Tensor

from .features import load_channels, load_pixels
from .launch import await_inputs, launch
from .pictures import Joined, per_image
from .silu import silu


@triton.jit
def _store_normed(
    value: tl.tensor,
    affine_ptr: tl.tensor,
    out_ptr: tl.tensor,
    inside: tl.tensor,
    CHANNELS: tl.constexpr,
    SILU: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = value.shape[1]
    normed = value * load_channels(affine_ptr, WIDTH) + load_channels(affine_ptr + CHANNELS, WIDTH)
    if SILU:
        normed = silu(normed, value.dtype)
    tl.store(out_ptr + tl.arange(0, WIDTH)[None, :], normed, inside)


@triton.jit(do_not_specialize=["pixels", "control_per_image"])
def painter_norm_silu(
    x_ptr: tl.tensor,
    skip_ptr: tl.tensor,
    control_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pixels: tl.tensor,
    control_per_image: tl.tensor,
    X_CHANNELS: tl.constexpr,
    SKIP_CHANNELS: tl.constexpr,
    SILU: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    CHANNELS: tl.constexpr = X_CHANNELS + SKIP_CHANNELS
    pixel, image = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    affine_ptr += image * 2 * CHANNELS
    out_ptr += (image.to(tl.int64) * pixels + pixel) * CHANNELS
    await_inputs(DEPENDENT)
    x = load_pixels(x_ptr, image, pixel, pixels, X_CHANNELS)
    if skip_ptr is not None:
        skip = load_pixels(skip_ptr, image, pixel, pixels, SKIP_CHANNELS)
        skip += load_pixels(control_ptr, image * control_per_image, pixel, pixels, SKIP_CHANNELS)
        _store_normed(skip, affine_ptr + X_CHANNELS, out_ptr + X_CHANNELS, pixel < pixels, CHANNELS, SILU)
    _store_normed(x, affine_ptr, out_ptr, pixel < pixels, CHANNELS, SILU)


def norm_silu(source: Joined, affine: Tensor, activate: bool = True) -> Tensor:
    """silu(source × scale + shift). Attention takes the norm alone, with `activate` off."""
    batch, height, width, x_channels = source.x.shape
    out = source.x.new_empty(batch, height, width, x_channels + source.skip_channels)
    tile = 4096 // x_channels
    launch(
        painter_norm_silu,
        (triton.cdiv(height * width, tile), batch),
        out.device,
        *(*source, affine, out, height * width, per_image(source.control)),
        X_CHANNELS=x_channels,
        SKIP_CHANNELS=source.skip_channels,
        SILU=activate,
        TILE=tile,
    )
    return out
