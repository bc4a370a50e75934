"""The backward pass of the deferred norm, with the sum of the two gradients that reach it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, whole_rows
from .launch import await_inputs, launch


@triton.jit(do_not_specialize=["rows"])
def thinker_norm_backward(
    values_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    scaled_grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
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
    values = tl.load(values_ptr + offset, inside, other=0.0).to(tl.float32)
    factor = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / WIDTH + EPS)
    grad = tl.load(grad_ptr + offset, inside, other=0.0) * factor
    if scaled_grad_ptr is not None:
        grad += tl.load(scaled_grad_ptr + offset, inside, other=0.0)
    normed = values * factor
    tl.store(out_ptr + offset, grad - normed * (tl.sum(grad * normed, 1, keep_dims=True) / WIDTH), inside)


def norm_backward(h: Stream, grad: Tensor, scaled_grad: Tensor | None = None) -> Tensor:
    """The gradient of `h.values`. Both arguments are gradients of their norm; the second has its factor already."""
    if h.parts == 0:
        return grad if scaled_grad is None else grad + scaled_grad
    rows, width = grad.shape
    out, (tile_rows, tile_cols) = torch.empty_like(grad), whole_rows(width)
    launch(
        thinker_norm_backward,
        (triton.cdiv(rows, tile_rows),),
        grad.device,
        *(h.values, grad, scaled_grad, out, rows),
        EPS=h.eps,
        WIDTH=width,
        TILE_ROWS=tile_rows,
        TILE_COLS=tile_cols,
    )
    return out
