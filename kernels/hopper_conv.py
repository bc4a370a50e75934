"""Launcher of csrc/cuda/conv.cu: all of `kernels.conv.conv` in one kernel."""

import ctypes

import torch
import triton
from torch import Tensor, nn

from . import hopper, ledger
from .conv import padded_weight
from .launch import card
from .pictures import Features, Joined, Shortcut, per_image

_CHUNK, _TILE_HEIGHT, _TILE_WIDTH = 32, 8, 16


class _Chunk(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("values", "control")),
        *((name, ctypes.c_int) for name in ("channels", "control_per_image")),
    )


class _Conv(ctypes.Structure):
    _fields_ = (
        *hopper.QUEUE_FIELDS,
        ("chunks", _Chunk * 8),
        *((name, ctypes.c_void_p) for name in ("affine", "weight", "shortcut_weight", "bias", "extra_bias")),
        *((name, ctypes.c_void_p) for name in ("residual", "out", "moments")),
        *((name, ctypes.c_int) for name in ("conv_chunks", "shortcut_chunks", "batch", "height", "width", "cols")),
        *((name, ctypes.c_int) for name in ("upsample", "tiles_per_job")),
    )


def fits(layer: nn.Conv2d) -> bool:
    """The weights have to fit into shared memory beside the tiles."""
    shaped = layer.kernel_size == (3, 3) and layer.stride == layer.padding == (1, 1)
    return shaped and layer.in_channels <= 128 and layer.out_channels in (1, 2, 3, 4, 32, 64)


def _chunks(source: Joined) -> list[_Chunk]:
    return [
        _Chunk(
            values[..., first:].data_ptr(),
            None if control is None else control[..., first:].data_ptr(),
            values.shape[3],
            per_image(control),
        )
        for values, control in ((source.x, None), (source.skip, source.control))
        if values is not None
        for first in range(0, values.shape[3], _CHUNK)
    ]


def conv(
    layer: nn.Conv2d,
    source: Joined,
    affine: Tensor | None = None,
    *,
    extra_bias: Tensor | None = None,
    residual: Tensor | None = None,
    shortcut: Shortcut | None = None,
    upsample: bool = False,
) -> Features:
    x = source.x
    batch, height, width = len(x), x.shape[1] << upsample, x.shape[2] << upsample
    chunks, shortcut_chunks = _chunks(source), _chunks(shortcut.source) if shortcut else []
    channels = _CHUNK * len(chunks)
    weight = (layer.weight if channels == layer.in_channels else padded_weight(layer, channels)).contiguous()

    # A job is a whole row of tiles, which leaves few partial moments, unless the card would then stand half empty.
    multiprocessors = card(x.device).multiprocessors
    down, across = triton.cdiv(height, _TILE_HEIGHT), triton.cdiv(width, _TILE_WIDTH)
    tiles_per_job = across if batch * down >= 8 * multiprocessors else 1
    out = x.new_empty(batch, height, width, layer.out_channels)
    moments = x.new_empty(batch, 4 * down * across // tiles_per_job, 2, layer.out_channels, dtype=torch.float32)

    tensors = (affine, weight, shortcut.weight if shortcut else None, layer.bias, extra_bias, residual, out, moments)
    arguments = _Conv(
        *hopper.queue(x.device),
        (*chunks, *shortcut_chunks),
        *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
        *(len(chunks), len(shortcut_chunks), *out.shape, upsample, tiles_per_job),
    )
    sources = (*source, *(shortcut.source if shortcut else ()))
    flops = 2 * out.numel() * (9 * layer.in_channels + _CHUNK * len(shortcut_chunks))
    ledger.note(f"{height} px, {layer.in_channels} to {layer.out_channels}", flops, (*sources, *tensors))
    hopper.call("path_fast_conv", ctypes.byref(arguments))
    return Features(out, moments)
