"""The RMS norm, without a kernel of its own.

The norm has no gain, so it is one factor a row, and that factor commutes with the next product. A residual kernel
therefore stores the raw sum with each tile's sum of squares, and whoever reads the sum applies the factor.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .quantized import Quantized

MAX_PARTS = tl.constexpr(16)


class Stream(NamedTuple):
    """The residual stream. It stands for `rms_norm(values)`, or for `values` as they are when there are no parts."""

    values: Tensor  # (rows, width)
    squares: Tensor  # (rows, parts) in fp32; the parts of a row add up to its sum of squares
    eps: float
    fp8: Quantized | None = None  # a copy of the values, if the next product is in FP8

    @property
    def parts(self) -> int:
        return self.squares.shape[1]

    @classmethod
    def unnormed(cls, values: Tensor, eps: float) -> "Stream":
        return cls(values, values.new_empty(len(values), 0, dtype=torch.float32), eps)


@triton.jit
def norm_factor(
    squares_ptr: tl.tensor, parts: tl.tensor, row: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, EPS: tl.constexpr
) -> tl.tensor:
    part = tl.arange(0, MAX_PARTS)[None, :]
    squares = tl.load(squares_ptr + row[:, None] * parts + part, (row[:, None] < rows) & (part < parts), other=0.0)
    return tl.where(parts > 0, tl.rsqrt(tl.sum(squares, 1) / WIDTH + EPS), 1.0)[:, None]


def whole_rows(width: int) -> tuple[int, int]:
    """The tile of a kernel that computes a norm itself."""
    cols = triton.next_power_of_2(width)
    return max(1, 2048 // cols), cols
