"""The one launch between two network calls: finish the last call's norm, and add the next call's injection."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream
from .launch import await_inputs, launch


@triton.jit(do_not_specialize=["rows"])
def thinker_inject(
    values_ptr: tl.tensor,
    other_ptr: tl.tensor,
    out_ptr: tl.tensor,
    state_ptr: tl.tensor,
    c_ptr: tl.tensor,
    drive_ptr: tl.tensor,
    rows: tl.tensor,
    NORM: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLS: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    col = tl.arange(0, TILE_COLS)[None, :]
    offset, inside = row * WIDTH + col, (row < rows) & (col < WIDTH)
    await_inputs(DEPENDENT)
    state = tl.load(values_ptr + offset, inside, other=0.0)
    other = tl.load(other_ptr + offset, inside)
    if NORM:
        wide = state.to(tl.float32)
        state = (wide * tl.rsqrt(tl.sum(wide * wide, 1, keep_dims=True) / WIDTH + EPS)).to(other.dtype)
    if state_ptr is not None:
        tl.store(state_ptr + offset, state, inside)
    if c_ptr is not None:
        state += tl.load(c_ptr + offset, inside)
        tl.store(drive_ptr + offset, state, inside)
    tl.store(out_ptr + offset, state + other, inside)


def inject(
    h: Stream, other: Tensor, *, keep: Tensor | None = None, c: Tensor | None = None, drive: Tensor | None = None
) -> Stream:
    """The next call's input, h + other. All tensors are contiguous and (rows, width).

    `keep` receives h itself. With `c`, `drive` receives h + c and the result is (h + c) + other, rounded in that order.
    """
    rows, width = other.shape
    out = torch.empty_like(other)
    tile_cols = triton.next_power_of_2(width)
    tile_rows = max(1, 2048 // tile_cols)
    launch(
        thinker_inject,
        (triton.cdiv(rows, tile_rows),),
        other.device,
        *(h.values, other, out, keep, c, drive, rows),
        NORM=h.parts > 0,
        EPS=h.eps,
        WIDTH=width,
        TILE_ROWS=tile_rows,
        TILE_COLS=tile_cols,
    )
    return Stream.unnormed(out, h.eps)
