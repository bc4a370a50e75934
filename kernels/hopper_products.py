"""Launchers of csrc/products.cu. Each has the signature of its Triton twin, so a plan can take either."""

import ctypes

import torch
from torch import Tensor

from .deferred_norm import Stream
from .hopper import call
from .launch import card
from .residual_product import empty_sum
from .tiles import HopperTile


class _Product(ctypes.Structure):
    """Mirrors `Product` in csrc/products.cu."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "weight", "out", "squares", "stream")),
        *((name, ctypes.c_int) for name in ("rows", "cols", "depth", "parts", "device", "multiprocessors")),
        *((name, ctypes.c_int) for name in ("tile_rows", "tile_cols", "stages", "consumers", "cluster")),
        ("eps", ctypes.c_float),
    )


def _product(x: Tensor, weight: Tensor, out: Tensor, h: Stream, tile: HopperTile) -> object:
    pointers = (tensor.data_ptr() for tensor in (x, weight, out, h.squares))
    stream = torch.cuda.current_stream(x.device).cuda_stream
    sizes = (*out.shape, x.shape[1], h.parts, x.device.index, card(x.device).multiprocessors)
    shape = (tile.rows, tile.cols, tile.stages, tile.consumers, tile.cluster)
    return ctypes.byref(_Product(*pointers, stream, *sizes, *shape, h.eps))


def qkv_rope(h: Stream, weight: Tensor, cos: Tensor, sin: Tensor, tile: HopperTile) -> Tensor:
    out = h.values.new_empty(len(h.values), len(weight))
    call("path_fast_qkv_rope", _product(h.values, weight, out, h, tile), cos, sin, len(cos))
    return out


def swiglu(h: Stream, weight: Tensor, tile: HopperTile) -> Tensor:
    out = h.values.new_empty(len(h.values), len(weight) // 2)
    call("path_fast_swiglu", _product(h.values, weight, out, h, tile))
    return out


def residual_product(x: Tensor, weight: Tensor, h: Stream, tile: HopperTile) -> Stream:
    out = empty_sum(h, tile.cols)
    call("path_fast_residual_product", _product(x, weight, out.values, h, tile), h.values, out.squares)
    return out
