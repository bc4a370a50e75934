"""The convolutions and norms of a model in training, on the CPU's kernels, forward and backward, in fp32.

Autograd and the model's own forward stay in charge. Only the layers that take most of their time are stood in for.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.grad import conv2d_weight

from ....kernels.cpu import layers, library
from ....kernels.cpu.painter import PainterKernels
from ....reference.adapter import Refine
from ...bypass import bypassed
from ...fused_unet import channels_first, channels_last
from .classifiers import keeps_size

_FEWEST_CHANNELS = 16  # on either side. With fewer, Winograd's transforms of a whole strip cost more than they save


def _last(picture: Tensor) -> Tensor:
    return channels_last(picture).float()


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        x, residual = _last(x), None if residual is None else _last(residual)
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return channels_first(layers.conv(library.current(), x, weight, bias, residual))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, _last(given)
        for_x, for_weight, for_bias, for_residual = ctx.needs_input_grad
        return (
            channels_first(layers.conv_backward(library.current(), grad, weight)) if for_x else None,
            _weight_gradient(x, grad, weight) if for_weight else None,
            grad.flatten(0, 2).sum(0) if for_bias else None,
            given if for_residual else None,
        )


def _weight_gradient(x: Tensor, grad: Tensor, weight: Tensor) -> Tensor:
    if weight.shape[2] == 1:
        return (grad.flatten(0, 2).T @ x.flatten(0, 2)).view_as(weight)
    if min(weight.shape[:2]) < _FEWEST_CHANNELS:
        return conv2d_weight(channels_first(x), weight.shape, channels_first(grad), padding=1)
    return layers.filter_gradient(library.current(), x, grad)


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        out, *kept = layers.norm_silu(library.current(), x := _last(x), weight, bias, groups, eps)
        ctx.save_for_backward(x, weight, *kept)
        ctx.settings = groups, eps
        return channels_first(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, moments, affine = ctx.saved_tensors
        groups, eps = ctx.settings
        x_grad, *others = layers.norm_silu_backward(
            library.current(), _last(grad), x, weight, groups, eps, moments, affine
        )
        return channels_first(x_grad), *others, None, None


def _conv(layer: Any, x: Tensor, residual: Tensor | None = None) -> Tensor:
    return _Conv.apply(x, layer.weight, layer.bias, residual)


def _norm_silu(norm: Any, x: Tensor) -> Tensor:
    return _NormSilu.apply(x, norm.weight, norm.bias, norm.num_groups, norm.eps)


def _refine(layer: Refine, h: Tensor) -> Tensor:
    return h + _norm_silu(layer.norm, _conv(layer.conv, h))


def _resnet(layer: Any, input_tensor: Tensor, temb: Tensor) -> Tensor:
    h = _conv(layer.conv1, _norm_silu(layer.norm1, input_tensor)) + layer.time_emb_proj(F.silu(temb))[:, :, None, None]
    kept = input_tensor if layer.conv_shortcut is None else _conv(layer.conv_shortcut, input_tensor)
    return _conv(layer.conv2, _norm_silu(layer.norm2, h), kept)


def _takes_conv(layer: Any) -> bool:
    return type(layer) is nn.Conv2d and layer.weight.dtype == torch.float32 and keeps_size(layer, (1, 3))


def _takes_norm(norm: Any) -> bool:
    return type(norm) is nn.GroupNorm and norm.affine and PainterKernels.takes_width(norm.num_channels)


def _takes_resnet(layer: Any) -> bool:
    if (type(layer).__module__, type(layer).__name__) != ("diffusers.models.resnet", "ResnetBlock2D"):
        return False
    settings = (layer.up, layer.down, layer.skip_time_act, layer.time_embedding_norm, layer.output_scale_factor)
    is_plain = (
        settings == (False, False, False, "default", 1) and not layer.dropout.p and layer.time_emb_proj is not None
    )
    convs = filter(None, (layer.conv1, layer.conv2, layer.conv_shortcut))
    has_kernels = all(map(_takes_conv, convs)) and _takes_norm(layer.norm1) and _takes_norm(layer.norm2)
    return is_plain and has_kernels and type(layer.nonlinearity) is nn.SiLU


def _stand_in(module: nn.Module) -> Callable[..., Tensor] | None:
    if type(module) is Refine and _takes_conv(module.conv) and _takes_norm(module.norm):
        return _refine
    return _resnet if _takes_resnet(module) else _conv if _takes_conv(module) else None


class FusedLayers:
    """Those of a network that have kernels. Within `standing_in`, they run on them."""

    def __init__(self, network: nn.Module) -> None:
        found = ((module, _stand_in(module)) for module in network.modules())
        self._forwards = [
            (module, functools.partial(forward, module))
            for module, forward in found
            if forward and not bypassed(module, "", lambda *_: True)
        ]

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        for module, forward in self._forwards:
            vars(module)["forward"] = forward
        try:
            yield
        finally:
            for module, _ in self._forwards:
                del vars(module)["forward"]
