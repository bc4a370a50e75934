"""The backward pass of SwiGLU. Recomputing gate and up costs no more than storing and reading them would."""

import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, norm_factor
from .descriptors import opened, tiled
from .launch import await_inputs
from .product import launch_product, product, tile_corner, turns
from .tiles import ProductTile


@triton.jit(do_not_specialize=["rows", "parts"])
def thinker_swiglu_backward(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    gate_grad: tl.tensor_descriptor,
    rows: tl.tensor,
    up_grad: tl.tensor_descriptor,
    grad: tl.tensor_descriptor,
    squares_ptr: tl.tensor,
    parts: tl.tensor,
    EPS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLS: tl.constexpr,
    PERSISTENT: tl.constexpr,
    TMA: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    x, weight = opened(x, TMA), opened(weight, TMA)
    gate_grad, up_grad, grad = opened(gate_grad, TMA), opened(up_grad, TMA), opened(grad, TMA)
    TILE_ROWS: tl.constexpr = grad.block_shape[0]
    TILE_COLS: tl.constexpr = grad.block_shape[1]
    await_inputs(DEPENDENT)
    for turn in tl.range(turns(grad, rows, COLS, PERSISTENT), flatten=PERSISTENT):
        top, left = tile_corner(grad, turn, COLS)
        factor = norm_factor(squares_ptr, parts, top + tl.arange(0, TILE_ROWS), rows, DEPTH, EPS)
        both = product(x, weight, top, left, DEPTH) * factor
        gate, up = both.reshape(TILE_ROWS, 2, TILE_COLS).permute(0, 2, 1).split()
        sigmoid = tl.sigmoid(gate)
        shared = sigmoid * grad.load([top, left]) * factor
        gate_grad.store([top, left], (shared * up * (1 + gate - gate * sigmoid)).to(grad.dtype))
        up_grad.store([top, left], (shared * gate).to(grad.dtype))


def swiglu_backward(h: Stream, weight: Tensor, grad: Tensor, tile: ProductTile) -> Tensor:
    """From the gradient of `swiglu(h, weight)` to that of `h.values @ weight.T`, which is (rows, 2 × inner)."""
    out = grad.new_empty(len(grad), len(weight))
    gate_grad, up_grad = out.chunk(2, dim=1)
    others = (tiled(matrix, tile.rows, tile.cols // 2) for matrix in (up_grad, grad))
    launch_product(thinker_swiglu_backward, h.values, weight, gate_grad, tile, *others, h.squares, h.parts, EPS=h.eps)
    return out
