"""Gate and up in one product, with the deferred norm and SwiGLU applied to the accumulator."""

import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, norm_factor
from .descriptors import opened
from .launch import await_inputs
from .product import launch_product, product, tile_corner, turns
from .silu import silu
from .tiles import ProductTile


@triton.jit(do_not_specialize=["rows", "parts"])
def thinker_swiglu(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    rows: tl.tensor,
    squares_ptr: tl.tensor,
    parts: tl.tensor,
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
        factor = norm_factor(squares_ptr, parts, top + tl.arange(0, TILE_ROWS), rows, DEPTH, EPS)
        both = product(x, weight, top, left, DEPTH) * factor
        gate, up = both.reshape(TILE_ROWS, 2, TILE_COLS).permute(0, 2, 1).split()
        out.store([top, left], (silu(gate, out.dtype) * up).to(out.dtype))


def swiglu(h: Stream, weight: Tensor, tile: ProductTile) -> Tensor:
    """(rows, inner) from a (2 × inner, width) weight whose first half is the gate."""
    out = h.values.new_empty(len(h.values), len(weight) // 2)
    launch_product(thinker_swiglu, h.values, weight, out, tile, h.squares, h.parts, EPS=h.eps)
    return out
