"""The adapter's bilinear resize, channels last."""

import triton
import triton.language as tl
from torch import Tensor

from .features import store_pixels
from .launch import await_inputs, launch


@triton.jit
def _neighbours(position: tl.tensor, GRID: tl.constexpr, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    source = tl.maximum((position + 0.5) * (GRID / SIZE) - 0.5, 0.0)
    before = tl.minimum(source.to(tl.int32), GRID - 1)
    return before, tl.minimum(before + 1, GRID - 1), source - before


@triton.jit
def adapter_enlarge(
    code_ptr: tl.tensor,
    out_ptr: tl.tensor,
    GRID: tl.constexpr,
    SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    pixel, image = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(1)
    top, bottom, down = _neighbours(pixel // SIZE, GRID, SIZE)
    left, right, across = _neighbours(pixel % SIZE, GRID, SIZE)
    code_ptr += image * GRID * GRID * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    await_inputs(DEPENDENT)
    upper = tl.load(code_ptr + (top * GRID + left) * CHANNELS) * (1 - across)
    upper += tl.load(code_ptr + (top * GRID + right) * CHANNELS) * across
    lower = tl.load(code_ptr + (bottom * GRID + left) * CHANNELS) * (1 - across)
    lower += tl.load(code_ptr + (bottom * GRID + right) * CHANNELS) * across
    store_pixels(out_ptr, image, pixel, SIZE * SIZE, upper * (1 - down) + lower * down)


def enlarge(code: Tensor, size: int) -> Tensor:
    """(batch, grid, grid, channels) to (batch, size, size, channels), as `interpolate(align_corners=False)` does."""
    batch, grid, _, channels = code.shape
    out = code.new_empty(batch, size, size, channels)
    tile = 4096 // channels
    programs = (triton.cdiv(size * size, tile), batch)
    launch(adapter_enlarge, programs, code.device, code, out, GRID=grid, SIZE=size, CHANNELS=channels, TILE=tile)
    return out
