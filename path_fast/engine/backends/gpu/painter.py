"""The GPU's answer to `fused_unet.Kernels`, which describes each method."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....kernels import conv as portable
from ....kernels import hopper_conv
from ....kernels.attention import attention
from ....kernels.enlarge import enlarge
from ....kernels.group_affine import group_affine
from ....kernels.moments import complete, measure
from ....kernels.norm_silu import norm_silu
from ....kernels.pictures import Features, Joined
from ....kernels.silu_pool import silu_pool
from ....kernels.tap import tap
from ....kernels.thin_conv import thin_conv
from ....kernels.tiles import AttentionTile

_CODE_MULTIPLE = 32  # tensor cores want more than the code's 11 channels, so it is padded with zeros


class PainterKernels:
    tap, measure, complete = staticmethod(tap), staticmethod(measure), staticmethod(complete)
    group_affine = staticmethod(group_affine)

    def __init__(self, backend: str) -> None:
        self._backend = backend

    def conv(self, layer: nn.Conv2d, *args: Any, **named: Any) -> Features:
        kernels = hopper_conv if self._backend == "cuda" and hopper_conv.fits(layer) else portable
        return kernels.conv(layer, *args, **named)

    def first_conv(self, layer: nn.Conv2d, picture: Tensor) -> Features:
        return Features(values := thin_conv(layer, picture), measure(values))

    def pooled_convs(self, layers: list[nn.Conv2d], picture: Tensor) -> Tensor:
        h = thin_conv(layers[0], picture.contiguous(), silu_and_pool=True)
        for layer in layers[1:]:
            assert layer.bias is not None
            h = silu_pool(portable.bare_conv(layer, h), layer.bias)
        return h

    def enlarge(self, code: Tensor, size: int) -> Tensor:
        return enlarge(F.pad(code.permute(0, 2, 3, 1), (0, -code.shape[1] % _CODE_MULTIPLE)).contiguous(), size)

    def linear(self, layers: Sequence[Any], x: Tensor, affine: Tensor | None = None) -> Tensor:
        x = x if affine is None else norm_silu(Joined(x), affine, activate=False)
        weights, biases = [layer.weight.flatten(1) for layer in layers], [layer.bias for layer in layers]
        return F.linear(x, *(torch.cat(parts) if len(parts) > 1 else parts[0] for parts in (weights, biases)))

    def add_linear(self, layer: nn.Linear, x: Tensor, addend: Tensor) -> Features:
        return complete(F.linear(x, layer.weight), layer.bias, addend=addend)

    def attention(self, qkv: Tensor) -> Tensor:
        return attention(qkv, AttentionTile(128, 64, warps=4, stages=3))
