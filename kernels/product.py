"""The main loop that the block's four matrix products share. Only their epilogues differ."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .descriptors import has_tma, tiled
from .launch import card, launch
from .tiles import ProductTile


@triton.jit
def product(
    x: tl.tensor_descriptor, weight: tl.tensor_descriptor, row: tl.tensor, col: tl.tensor, DEPTH: tl.constexpr
) -> tl.tensor:
    """One tile of x @ weight.T in fp32. A weight with two sections gives their columns side by side."""
    ROWS: tl.constexpr = x.block_shape[0]
    STEP: tl.constexpr = x.block_shape[1]
    COLS: tl.constexpr = weight.block_shape[0] * weight.block_shape[1]
    total = tl.zeros((ROWS, COLS), tl.float32)
    for k in range(0, DEPTH, STEP):
        w = weight.load([0, col, k]).reshape(COLS, STEP)
        total = tl.dot(x.load([row, k]), w.T, total, input_precision="ieee")
    return total


def launch_product(
    kernel: triton.JITFunction, x: Tensor, weight: Tensor, out: Tensor, tile: ProductTile, *args: Any, **named: Any
) -> None:
    """Start `kernel(x, weight, out, rows, *args)` over the tiles of `out`."""
    (rows, depth), cols = x.shape, out.shape[1]
    sections = len(weight) // cols  # 2 for gate and up, which make one column of `out` together
    tile_cols = tile.cols // sections
    tiles = triton.cdiv(rows, tile.rows) * triton.cdiv(cols, tile_cols)
    programs = min(tiles, card(x.device).multiprocessors) if tile.persistent else tiles
    launch(
        kernel,
        (programs,),
        x.device,
        tiled(x, tile.rows, tile.depth),
        tiled(weight.view(sections, cols, depth), sections, tile_cols, tile.depth),
        tiled(out, tile.rows, tile_cols),
        rows,
        *args,
        **named,
        flops=2 * rows * weight.numel(),
        DEPTH=depth,
        COLS=cols,
        PERSISTENT=tile.persistent,
        TMA=has_tma(x.device),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


@triton.jit
def turns(out: tl.tensor_descriptor, rows: tl.tensor, COLS: tl.constexpr, PERSISTENT: tl.constexpr) -> tl.tensor:
    """How many tiles this program computes. Unless it is persistent, the compiler sees one trip and no loop."""
    if PERSISTENT:
        end = tl.cdiv(rows, out.block_shape[0]) * tl.cdiv(COLS, out.block_shape[1]) - tl.program_id(0)
        return tl.cdiv(end, tl.num_programs(0))
    else:
        return 1


@triton.jit
def tile_corner(out: tl.tensor_descriptor, turn: tl.tensor, COLS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Neighbouring programs share their rows, so each row of x comes from memory once."""
    tile = tl.program_id(0) + turn * tl.num_programs(0)
    across = tl.cdiv(COLS, out.block_shape[1])
    return tile // across * out.block_shape[0], tile % across * out.block_shape[1]
