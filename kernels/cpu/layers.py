"""Launchers of csrc/cpu/painter for training, a layer at a time. Pictures are channels last, and in fp32."""

import math

from torch import Tensor

from . import api
from .library import Library
from .packed import Packed, as_floats, cached, empty, pack

_MOST_SHARES = 32
_BLOCKS_A_SHARE = 16  # a share ends by transforming its sums back, which costs as much as a few blocks


def conv(
    library: Library, x: Tensor, weight: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
) -> Tensor:
    """With stride 1, and the padding that keeps the size."""
    return _conv(library, x, _filter(library, weight, False), weight.shape, bias, residual)


def conv_backward(library: Library, grad: Tensor, weight: Tensor) -> Tensor:
    """The gradient of x, which is a convolution too."""
    outputs, inputs, *sides = weight.shape
    return _conv(library, grad, _filter(library, weight, True), (inputs, outputs, *sides), None, None)


def filter_gradient(library: Library, x: Tensor, grad: Tensor) -> Tensor:
    """Of a 3 × 3 filter, shaped like its weight."""
    batch, height, width, inputs = x.shape
    shares = min(_MOST_SHARES, math.ceil(batch * height * width / api.BLOCK_SIDE**2 / _BLOCKS_A_SHARE))
    out = empty(shares, inputs, 3, 3, grad.shape[3])
    arguments = api.FilterGradient(_source(x), _source(grad), batch, shares, out)
    library.call("filter_gradient", arguments, {"a filter's gradient": 18 * inputs * grad.numel()})
    return out.sum(0).permute(3, 0, 1, 2)


def norm_silu(
    library: Library, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """silu(GroupNorm(x)), and for the backward pass its moments and its scales and shifts."""
    batch, height, width, channels = x.shape
    parts = api.parts_of_combine(height * width)
    out, affine, moments = empty(*x.shape), empty(batch, 2, channels), empty(batch, parts, 2, channels)
    sizes, stage = (batch, height * width, channels, 0), {"GroupNorm and SiLU": 0}
    library.call("combine", api.Combine(x, None, None, None, *sizes, None, moments), stage)
    library.call("group_affine", _norm(x, moments, weight, bias, groups, eps, affine), stage)
    library.call("combine", api.Combine(x, affine, None, None, *sizes, out, empty(*moments.shape)), stage)
    return out, moments, affine


def norm_silu_backward(
    library: Library, grad: Tensor, x: Tensor, weight: Tensor, groups: int, eps: float, moments: Tensor, affine: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias."""
    x_grad, each = empty(*x.shape), empty(*affine.shape)
    norm = _norm(x, moments, weight, None, groups, eps, affine)
    arguments = api.NormGradient(norm, x, grad, x_grad, each, empty(*moments.shape))
    library.call("norm_gradient", arguments, {"GroupNorm and SiLU": 0})
    weight_grad, bias_grad = each.sum(0)
    return x_grad, weight_grad, bias_grad


def _norm(
    x: Tensor, moments: Tensor, weight: Tensor, bias: Tensor | None, groups: int, eps: float, affine: Tensor
) -> api.GroupAffine:
    batch, height, width, channels = x.shape
    if len(weight) != channels:
        raise ValueError(f"a norm of {len(weight)} channels got {channels}")
    of_x = api.Moments(moments, moments.shape[1], channels)
    return api.GroupAffine(of_x, api.Moments(), weight, bias, batch, height * width, groups, eps, affine)


def _conv(
    library: Library, x: Tensor, packed: Packed, shape: tuple[int, ...], bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    (batch, height, width, channels), (outputs, inputs, side, _) = x.shape, shape
    out = empty(batch, height, width, outputs)
    if channels != inputs or (residual is not None and residual.shape != out.shape):
        raise ValueError(
            f"a convolution from {inputs} to {outputs} channels does not fit {tuple(x.shape)} or its residual"
        )
    arguments = api.Conv(
        packed, None, _source(x), api.Source(), bias, None, residual, batch, height, width, api.PLAIN, out
    )
    library.call("conv", arguments, {f"conv {side}×{side}": 2 * out.numel() * inputs * side**2})
    return out


def _filter(library: Library, weight: Tensor, turned: bool) -> Packed:
    def make() -> Packed:
        own = as_floats(weight.transpose(0, 1).flip(2, 3) if turned else weight)
        return pack(library, "pack_filter", api.PackFilter(api.FilterShape(*own.shape[:3], 1), 0, own))

    return cached(library, [weight], ("turned" if turned else "layer",), make)


def _source(x: Tensor) -> api.Source:
    return api.Source(x, None, None, None, *x.shape[1:])
