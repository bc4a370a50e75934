"""Launcher of csrc/cuda/resident.cu, which runs a whole recursion with its weights in shared memory."""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from . import hopper, ledger

WORKERS = 132  # they wait for each other, so each needs a multiprocessor of its own
WIDTH, INNER, LAYERS = 512, 1536, 2
_BAND_ROWS, _STATIONS, _COUNTER_BYTES = 64, 6, 128
_SCRATCH = {"stream": WIDTH, "qkv_0": 3 * WIDTH, "qkv_1": 3 * WIDTH, "mixed": WIDTH, "middle": WIDTH, "hidden": INNER}
_SQUARES = {"stream_squares": 16, "middle_squares": 8}


class _Recursion(ctypes.Structure):
    """Mirrors `Recursion` in csrc/cuda/resident/line.cuh."""

    _fields_ = (
        *hopper.QUEUE_FIELDS,
        ("weights", ctypes.c_void_p * (4 * LAYERS)),
        *((name, ctypes.c_void_p) for name in ("cos", "sin", "c", "y", "z", *_SCRATCH, *_SQUARES, "done")),
        *((name, ctypes.c_int) for name in ("batch", "tokens", "rounds", "l_cycles")),
        ("eps", ctypes.c_float),
    )


def recurse(
    weights: Sequence[Tensor],
    rope: tuple[Tensor, Tensor],
    eps: float,
    c: Tensor,
    y: Tensor,
    z: Tensor,
    rounds: int,
    l_cycles: int,
) -> None:
    """Advance `y` and `z` in place. All three tensors are contiguous and (batch, tokens, WIDTH), in bf16."""
    batch, tokens, _ = c.shape
    rows, bands = batch * tokens, batch * math.ceil(tokens / _BAND_ROWS)
    scratch = [c.new_empty(rows, cols) for cols in _SCRATCH.values()]
    squares = [c.new_empty(rows, parts, dtype=torch.float32) for parts in _SQUARES.values()]
    done = c.new_zeros(bands, _STATIONS, _COUNTER_BYTES, dtype=torch.uint8)
    recursion = _Recursion(
        *hopper.queue(c.device),
        tuple(weight.data_ptr() for weight in weights),
        *(tensor.data_ptr() for tensor in (*rope, c, y, z, *scratch, *squares, done)),
        *(batch, tokens, rounds, l_cycles, eps),
    )
    flops_a_call = rows * (2 * sum(weight.numel() for weight in weights) + LAYERS * 4 * tokens * WIDTH)
    ledger.note("", rounds * (l_cycles + 1) * flops_a_call, (*weights, c, y, z))
    hopper.call("path_fast_resident", ctypes.byref(recursion))
