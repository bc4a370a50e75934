"""The one launch between two network calls: finish the last call's norm, and add the next call's injection."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, whole_rows
from .launch import await_inputs, last_first, launch
from .quantized import STREAM_BLOCK, Quantized, quantize


@triton.jit(do_not_specialize=["rows"])
def thinker_inject(
    values_ptr: tl.tensor,
    other_ptr: tl.tensor,
    out_ptr: tl.tensor,
    state_ptr: tl.tensor,
    c_ptr: tl.tensor,
    drive_ptr: tl.tensor,
    fp8_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    NORM: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLS: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    row = last_first().to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    col = tl.arange(0, TILE_COLS)[None, :]
    offset, inside = row * WIDTH + col, (row < rows) & (col < WIDTH)
    await_inputs(DEPENDENT)
    state = tl.load(values_ptr + offset, inside, other=0.0)
    if other_ptr is not None:
        other = tl.load(other_ptr + offset, inside)
    if NORM:
        wide = state.to(tl.float32)
        state = (wide * tl.rsqrt(tl.sum(wide * wide, 1, keep_dims=True) / WIDTH + EPS)).to(state.dtype)
    if state_ptr is not None:
        tl.store(state_ptr + offset, state, inside)
    if c_ptr is not None:
        state += tl.load(c_ptr + offset, inside)
        tl.store(drive_ptr + offset, state, inside)
    if other_ptr is not None:
        state += other
        tl.store(out_ptr + offset, state, inside)
    if fp8_ptr is not None:
        BLOCKS: tl.constexpr = TILE_ROWS * WIDTH // BLOCK
        fp8, scales = quantize(state.to(tl.float32).reshape(BLOCKS, BLOCK))
        tl.store(fp8_ptr + offset, fp8.reshape(TILE_ROWS, WIDTH), inside)
        block = last_first() * BLOCKS + tl.arange(0, BLOCKS)[:, None]
        tl.store(scales_ptr + block, scales, block < rows * (WIDTH // BLOCK))


def inject(
    h: Stream,
    other: Tensor,
    *,
    keep: Tensor | None = None,
    c: Tensor | None = None,
    drive: Tensor | None = None,
    fp8_copy: bool = False,
) -> Stream:
    """The next call's input, h + other. All tensors are contiguous and (rows, width).

    `keep` receives h itself. With `c`, `drive` receives h + c and the result is (h + c) + other, rounded in that order.
    """
    out = Stream.unnormed(torch.empty_like(other), h.eps)
    if fp8_copy:
        out = out._replace(fp8=Quantized.empty(len(other), other.shape[1], STREAM_BLOCK, other.device))
    _launch(h, other, out.values, keep, c, drive, *(out.fp8 or (None, None)))
    return out


def finish_norm(h: Stream, out: Tensor) -> None:
    _launch(h, None, None, out, None, None, None, None)


def _launch(h: Stream, *tensors: Tensor | None) -> None:
    rows, width = h.values.shape
    tile_rows, tile_cols = whole_rows(width)
    launch(
        thinker_inject,
        (triton.cdiv(rows, tile_rows),),
        h.values.device,
        *(h.values, *tensors, rows),
        NORM=h.parts > 0,
        EPS=h.eps,
        WIDTH=width,
        TILE_ROWS=tile_rows,
        TILE_COLS=tile_cols,
        BLOCK=STREAM_BLOCK,
    )
