"""A product added to the residual stream: the attention's output projection, and the MLP's down projection."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import MAX_PARTS, Stream, norm_factor
from .descriptors import opened, tiled
from .launch import await_inputs
from .product import launch_product, product, tile_corner, turns
from .tiles import ProductTile


@triton.jit(do_not_specialize=["rows", "parts"])
def thinker_residual_product(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    rows: tl.tensor,
    out_squares_ptr: tl.tensor,
    residual: tl.tensor_descriptor,
    squares_ptr: tl.tensor,
    parts: tl.tensor,
    EPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLS: tl.constexpr,
    PERSISTENT: tl.constexpr,
    TMA: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    x, weight, out, residual = opened(x, TMA), opened(weight, TMA), opened(out, TMA), opened(residual, TMA)
    TILE_ROWS: tl.constexpr = out.block_shape[0]
    TILE_COLS: tl.constexpr = out.block_shape[1]
    await_inputs(DEPENDENT)
    for turn in tl.range(turns(out, rows, COLS, PERSISTENT), flatten=PERSISTENT):
        top, left = tile_corner(out, turn, COLS)
        row = top + tl.arange(0, TILE_ROWS)
        factor = norm_factor(squares_ptr, parts, row, rows, COLS, EPS)
        total = product(x, weight, top, left, DEPTH) + residual.load([top, left]).to(tl.float32) * factor
        out.store([top, left], total.to(out.dtype))
        part = row * tl.cdiv(COLS, TILE_COLS) + left // TILE_COLS
        tl.store(out_squares_ptr + part, tl.sum(total * total, 1), row < rows)


def empty_sum(h: Stream, tile_cols: int) -> Stream:
    """Room for a sum shaped like `h`, with one part of the squares for each column of tiles."""
    rows, width = h.values.shape
    parts = triton.cdiv(width, tile_cols)
    if parts > MAX_PARTS.value:
        raise ValueError(f"tiles of {tile_cols} columns cut width {width} into more than {MAX_PARTS.value} parts")
    return Stream(torch.empty_like(h.values), h.squares.new_empty(rows, parts), h.eps)


def residual_product(x: Tensor, weight: Tensor, h: Stream, tile: ProductTile) -> Stream:
    """rms_norm(h + x @ weight.T), with that norm deferred."""
    out = empty_sum(h, tile.cols)
    arguments = (out.squares, tiled(h.values, tile.rows, tile.cols), h.squares, h.parts)
    launch_product(thinker_residual_product, x, weight, out.values, tile, *arguments, EPS=h.eps)
    return out
