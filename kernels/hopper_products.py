"""Launchers of csrc/cuda/products.cu. Each has the signature of its Triton twin, so a plan can take either.

These also run in FP8, which a `Quantized` weight asks for. The stream must then carry its FP8 copy.
"""

import ctypes

from torch import Tensor

from . import hopper, ledger
from .deferred_norm import Stream
from .quantized import Quantized
from .residual_product import empty_sum
from .tiles import HopperTile

Matrix = Tensor | Quantized


class _Product(ctypes.Structure):
    """Mirrors `Product` in csrc/cuda/dispatch.cuh."""

    _fields_ = (
        *hopper.QUEUE_FIELDS,
        *((name, ctypes.c_void_p) for name in ("x", "weight", "x_scales", "weight_scales")),
        *((name, ctypes.c_void_p) for name in ("out", "out_e4m3", "out_scales", "squares")),
        *((name, ctypes.c_int) for name in ("rows", "cols", "depth", "parts")),
        *((name, ctypes.c_int) for name in ("scale_block", "tile_rows", "tile_cols", "stages", "consumers", "cluster")),
        ("eps", ctypes.c_float),
    )


def _run(
    entry: str,
    x: Matrix,
    weight: Matrix,
    cols: int,
    outs: tuple[Tensor | None, ...],
    h: Stream,
    tile: HopperTile,
    *args: object,
) -> None:
    """`outs` is the result in bf16, in FP8, and the scales of that; `cols` is how many columns its tiles cover."""
    block = x.block if isinstance(x, Quantized) else 0
    (x, x_scales), (weight, weight_scales) = (m if isinstance(m, Quantized) else (m, None) for m in (x, weight))
    tensors = (x, weight, x_scales, weight_scales, *outs, h.squares)
    product = _Product(
        *hopper.queue(x.device),
        *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
        *(len(x), cols, x.shape[1], h.parts),
        *(block, tile.rows, tile.cols, tile.stages, tile.consumers, tile.cluster, h.eps),
    )
    ledger.note(f"depth {x.shape[1]}", 2 * len(x) * weight.numel(), (*tensors, *args))
    hopper.call(entry, ctypes.byref(product), *args)


def _operand(h: Stream, weight: Matrix) -> Matrix:
    if not isinstance(weight, Quantized):
        return h.values
    assert h.fp8 is not None
    return h.fp8


def _rows(weight: Matrix) -> int:
    return len(weight.values if isinstance(weight, Quantized) else weight)


def qkv_rope(h: Stream, weight: Matrix, cos: Tensor, sin: Tensor, tile: HopperTile) -> Tensor:
    out = h.values.new_empty(len(h.values), _rows(weight))
    _run(
        "path_fast_qkv_rope", _operand(h, weight), weight, _rows(weight), (out, None, None), h, tile, cos, sin, len(cos)
    )
    return out


def swiglu(h: Stream, weight: Matrix, tile: HopperTile) -> Matrix:
    rows, cols = len(h.values), _rows(weight) // 2
    fp8 = isinstance(weight, Quantized)
    out = Quantized.empty(rows, cols, tile.cols // 2, h.values.device) if fp8 else h.values.new_empty(rows, cols)
    outs = (None, *out) if isinstance(out, Quantized) else (out, None, None)
    _run("path_fast_swiglu", _operand(h, weight), weight, cols, outs, h, tile)
    return out


def residual_product(x: Matrix, weight: Matrix, h: Stream, tile: HopperTile, fp8_copy: bool = False) -> Stream:
    out, (rows, cols) = empty_sum(h, tile.cols), h.values.shape
    if fp8_copy:
        out = out._replace(fp8=Quantized.empty(rows, cols, tile.cols, h.values.device))
    outs = (out.values, *(out.fp8 or (None, None)))
    _run("path_fast_residual_product", x, weight, cols, outs, h, tile, h.values, out.squares)
    return out


def swiglu_backward(h: Stream, weight: Tensor, grad: Tensor, tile: HopperTile) -> Tensor:
    out = grad.new_empty(len(grad), len(weight))
    _run("path_fast_swiglu_backward", h.values, weight, grad.shape[1], (out, None, None), h, tile, grad)
    return out
