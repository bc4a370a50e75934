"""The block's products by cuBLAS, each with its epilogue as one element-wise kernel.

They have the signatures of the fused products, so a plan can take either. Nothing here has a tile to get wrong, which
makes them the choice on a card that has not been tuned. In fp32 they follow `torch.set_float32_matmul_precision`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .deferred_norm import Stream, norm_factor, whole_rows
from .launch import await_inputs, launch
from .rope import rotate
from .silu import silu

_ROWS, _COLS = 16, 128  # a tile holds whole heads


@triton.jit(do_not_specialize=["rows", "parts", "tokens"])
def thinker_rope_epilogue(
    qkv_ptr: tl.tensor,
    squares_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    rows: tl.tensor,
    parts: tl.tensor,
    tokens: tl.tensor,
    HALF_HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    COLS: tl.constexpr,
    EPS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLS: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    col = tl.program_id(1) * TILE_COLS + tl.arange(0, TILE_COLS)[None, :]
    place, inside = qkv_ptr + row[:, None] * COLS + col, (row[:, None] < rows) & (col < COLS)
    angle = (row % tokens)[:, None] * HALF_HEAD + tl.arange(0, HALF_HEAD)[None, :]
    await_inputs(DEPENDENT)
    qkv = tl.load(place, inside, other=0.0).to(tl.float32) * norm_factor(squares_ptr, parts, row, rows, WIDTH, EPS)
    rotated = rotate(qkv, tl.load(cos_ptr + angle), tl.load(sin_ptr + angle))
    tl.store(place, tl.where(col >= COLS // 3 * 2, qkv, rotated).to(qkv_ptr.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["rows", "parts"])
def thinker_swiglu_epilogue(
    both_ptr: tl.tensor,
    out_ptr: tl.tensor,
    squares_ptr: tl.tensor,
    rows: tl.tensor,
    parts: tl.tensor,
    WIDTH: tl.constexpr,
    COLS: tl.constexpr,
    EPS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLS: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    DTYPE: tl.constexpr = out_ptr.dtype.element_ty
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    col = tl.program_id(1) * TILE_COLS + tl.arange(0, TILE_COLS)[None, :]
    gates, inside = both_ptr + row[:, None] * 2 * COLS + col, (row[:, None] < rows) & (col < COLS)
    await_inputs(DEPENDENT)
    factor = norm_factor(squares_ptr, parts, row, rows, WIDTH, EPS)
    gate = tl.load(gates, inside, other=0.0).to(tl.float32) * factor
    up = tl.load(gates + COLS, inside, other=0.0).to(tl.float32) * factor
    tl.store(out_ptr + row[:, None] * COLS + col, (silu(gate, DTYPE) * up).to(DTYPE), inside)


@triton.jit(do_not_specialize=["rows", "parts"])
def thinker_residual_epilogue(
    product_ptr: tl.tensor,
    out_squares_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    squares_ptr: tl.tensor,
    rows: tl.tensor,
    parts: tl.tensor,
    WIDTH: tl.constexpr,
    EPS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLS: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    row, col = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS), tl.arange(0, TILE_COLS)[None, :]
    offset, inside = row[:, None] * WIDTH + col, (row[:, None] < rows) & (col < WIDTH)
    await_inputs(DEPENDENT)
    residual = tl.load(residual_ptr + offset, inside, other=0.0).to(tl.float32)
    total = tl.load(product_ptr + offset, inside, other=0.0).to(tl.float32)
    total += residual * norm_factor(squares_ptr, parts, row, rows, WIDTH, EPS)
    tl.store(product_ptr + offset, total.to(product_ptr.dtype.element_ty), inside)
    tl.store(out_squares_ptr + row, tl.sum(total * total, 1), row < rows)


def qkv_rope(h: Stream, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    qkv = h.values @ weight.T
    arguments = (qkv, h.squares, cos, sin, len(qkv), h.parts, len(cos))
    launch(thinker_rope_epilogue, _grid(qkv), qkv.device, *arguments, HALF_HEAD=cos.shape[1], **_sizes(h, qkv))
    return qkv


def swiglu(h: Stream, weight: Tensor) -> Tensor:
    both, out = h.values @ weight.T, h.values.new_empty(len(h.values), len(weight) // 2)
    launch(thinker_swiglu_epilogue, _grid(out), out.device, both, out, h.squares, len(out), h.parts, **_sizes(h, out))
    return out


def residual_product(x: Tensor, weight: Tensor, h: Stream) -> Stream:
    rows, width = h.values.shape
    out = Stream(x @ weight.T, x.new_empty(rows, 1, dtype=torch.float32), h.eps)
    tile_rows, tile_cols = whole_rows(width)
    launch(
        thinker_residual_epilogue,
        (triton.cdiv(rows, tile_rows),),
        x.device,
        *(out.values, out.squares, h.values, h.squares, rows, h.parts),
        WIDTH=width,
        EPS=h.eps,
        TILE_ROWS=tile_rows,
        TILE_COLS=tile_cols,
    )
    return out


def _grid(out: Tensor) -> tuple[int, int]:
    return triton.cdiv(len(out), _ROWS), triton.cdiv(out.shape[1], _COLS)


def _sizes(h: Stream, out: Tensor) -> dict[str, Any]:
    return {"WIDTH": h.values.shape[1], "COLS": out.shape[1], "EPS": h.eps, "TILE_ROWS": _ROWS, "TILE_COLS": _COLS}
