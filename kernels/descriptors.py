"""Matrices as tiles. A descriptor reads zeros beyond its matrix and drops writes there, so ragged edges need no masks.

With TMA the host makes the descriptor. Without, Triton would forget such a descriptor's alignment and load two bytes
at a time, so the kernel gets the ingredients and makes it itself.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from .launch import card


def has_tma(device: torch.device) -> bool:
    return not 0 < card(device).capability < 90


def tiled(matrix: Tensor, *tile: int) -> Any:
    """`matrix` is (rows, cols), or contiguous (sections, rows, cols)."""
    if matrix.data_ptr() % 16 or matrix.stride(-1) != 1 or matrix.stride(-2) * matrix.element_size() % 16:
        raise ValueError(f"a tensor map needs rows that start every 16 bytes, and these have strides {matrix.stride()}")
    if has_tma(matrix.device):
        return TensorDescriptor.from_tensor(matrix, list(tile))
    return matrix, matrix.shape[-2], *map(tl.constexpr, (matrix.shape[-1], matrix.stride(-2), *tile))


@triton.jit
def opened(m: tl.tensor_descriptor | tl.tuple, TMA: tl.constexpr) -> tl.tensor_descriptor:
    """What `tiled` gave, as a descriptor."""
    if TMA:
        return m
    elif len(m) == 6:
        return tl.make_tensor_descriptor(m[0], [m[1], m[2]], [m[3], 1], [m[4], m[5]])
    else:
        return tl.make_tensor_descriptor(m[0], [m[4], m[1], m[2]], [m[1] * m[3], m[3], 1], [m[4], m[5], m[6]])
