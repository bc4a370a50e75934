"""Queries, keys and values in one product, with the deferred norm and RoPE applied to the accumulator."""

import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, norm_factor
from .descriptors import opened
from .launch import await_inputs
from .product import launch_product, product, tile_corner, turns
from .rope import rotate
from .tiles import ProductTile


@triton.jit(do_not_specialize=["rows", "parts", "tokens"])
def thinker_qkv_rope(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    rows: tl.tensor,
    squares_ptr: tl.tensor,
    parts: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    tokens: tl.tensor,
    HALF_HEAD: tl.constexpr,
    EPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLS: tl.constexpr,
    PERSISTENT: tl.constexpr,
    TMA: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    x, weight, out = opened(x, TMA), opened(weight, TMA), opened(out, TMA)
    TILE_ROWS: tl.constexpr = out.block_shape[0]
    TILE_COLS: tl.constexpr = out.block_shape[1]
    await_inputs(DEPENDENT)
    for turn in tl.range(turns(out, rows, COLS, PERSISTENT), flatten=PERSISTENT):
        top, left = tile_corner(out, turn, COLS)
        row = top + tl.arange(0, TILE_ROWS)
        factor = norm_factor(squares_ptr, parts, row, rows, DEPTH, EPS)
        qkv = product(x, weight, top, left, DEPTH) * factor

        angle = (row % tokens)[:, None] * HALF_HEAD + tl.arange(0, HALF_HEAD)[None, :]
        rotated = rotate(qkv, tl.load(cos_ptr + angle), tl.load(sin_ptr + angle))
        is_value = left + tl.arange(0, TILE_COLS)[None, :] >= COLS // 3 * 2
        out.store([top, left], tl.where(is_value, qkv, rotated).to(out.dtype))


def qkv_rope(h: Stream, weight: Tensor, cos: Tensor, sin: Tensor, tile: ProductTile) -> Tensor:
    """(rows, 3 × width), queries and keys rotated. The tables are (tokens, head_dim / 2); a tile holds whole heads."""
    tokens, half_head = cos.shape
    out = h.values.new_empty(len(h.values), len(weight))
    arguments = (h.squares, h.parts, cos, sin, tokens)
    launch_product(thinker_qkv_rope, h.values, weight, out, tile, *arguments, HALF_HEAD=half_head, EPS=h.eps)
    return out
