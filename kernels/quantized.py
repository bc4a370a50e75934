"""FP8 (e4m3) with a scale for each block of a row. A weight's rows are one block each: a scale for each channel."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

LARGEST = tl.constexpr(448.0)
SMALLEST_PEAK = tl.constexpr(1e-6)  # so that a block of zeros has a scale to divide by
STREAM_BLOCK = 128


class Quantized(NamedTuple):
    values: Tensor  # (rows, cols)
    scales: Tensor  # (rows, blocks) in fp32

    @property
    def block(self) -> int:
        return self.values.shape[1] // self.scales.shape[1]

    @classmethod
    def empty(cls, rows: int, cols: int, block: int, device: torch.device) -> "Quantized":
        values = torch.empty(rows, cols, dtype=torch.float8_e4m3fn, device=device)
        return cls(values, values.new_empty(rows, cols // block, dtype=torch.float32))

    @classmethod
    def of(cls, matrix: Tensor, block: int) -> "Quantized":
        blocks = matrix.float().unflatten(1, (-1, block))
        scales = blocks.abs().amax(2).clamp_min(SMALLEST_PEAK.value) / LARGEST.value
        return cls((blocks / scales[:, :, None]).flatten(1).to(torch.float8_e4m3fn), scales)

    def dequantized(self) -> Tensor:
        return self.values.float() * self.scales.repeat_interleave(self.block, 1)


@triton.jit
def quantize(blocks: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """(blocks, block) in fp32 to its FP8 values and (blocks, 1) scales."""
    scales = tl.maximum(tl.max(tl.abs(blocks), 1, keep_dims=True), SMALLEST_PEAK) / LARGEST
    return (blocks * (1.0 / scales)).to(tl.float8e4nv), scales
