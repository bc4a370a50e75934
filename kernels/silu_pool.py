"""The encoder's bias, SiLU and 2 × 2 max pool in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from .features import load_channels, load_pixels, store_pixels
from .launch import await_inputs, launch
from .silu import silu


@triton.jit
def encoder_silu_pool(
    x_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    pixel, image = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    first = pixel // (WIDTH // 2) * 2 * WIDTH + pixel % (WIDTH // 2) * 2
    await_inputs(DEPENDENT)
    bias = load_channels(bias_ptr, CHANNELS)
    out = tl.full((TILE, CHANNELS), -float("inf"), tl.float32)
    for corner in tl.static_range(4):
        x = load_pixels(x_ptr, image, first + corner // 2 * WIDTH + corner % 2, HEIGHT * WIDTH, CHANNELS)
        out = tl.maximum(out, silu(x + bias, x.dtype), tl.PropagateNan.ALL)
    store_pixels(out_ptr, image, pixel, HEIGHT // 2 * (WIDTH // 2), out)


def silu_pool(x: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    out = x.new_empty(batch, height // 2, width // 2, channels)
    tile = 2048 // channels
    grid = (triton.cdiv(out.shape[1] * out.shape[2], tile), batch)
    launch(encoder_silu_pool, grid, x.device, x, bias, out, HEIGHT=height, WIDTH=width, CHANNELS=channels, TILE=tile)
    return out
