"""Launchers of csrc/cpu/painter. Pictures are contiguous (batch, height, width, channels)."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from path_fast.kernels.pictures import Features, Joined, Shortcut, per_image

from . import api
from .library import Library
from .packed import Packed, as_floats, cached, empty, pack
from .tape import Recorder

CHANNEL_MULTIPLE = 32

Kept = TypeVar("Kept")


class PainterKernels:
    """The CPU's answer to `engine.fused_unet.Kernels`, which describes each method.

    Its pictures are stored in its precision, and so are the operands of their products. It reads each weight once, so
    changed weights need a new one. No method computes anything in PyTorch on a picture that is `stored` already, which
    a tape would miss.
    """

    def __init__(self, library: Library, precision: str = "fp32") -> None:
        self._library, self._format, self.dtype = library, api.FORMATS.index(precision), api.DTYPES[precision]
        self._call: Callable[[str, api.Struct, dict[str, float]], None] = library.call
        self._empty: Callable[..., Tensor] = empty
        self._kept: dict[Hashable, Any] = {}

    def onto(self, recorder: Recorder) -> "PainterKernels":
        """The same with the same weights, but its calls are only noted."""
        noting = copy.copy(self)
        noting._call, noting._empty = recorder.call, recorder.empty
        return noting

    @staticmethod
    def takes_width(channels: int) -> bool:
        return channels % CHANNEL_MULTIPLE == 0

    def stored(self, picture: Tensor) -> Tensor:
        return picture.to(self.dtype).contiguous()

    def conv(
        self,
        layer: nn.Conv2d,
        source: Joined,
        affine: Tensor | None = None,
        *,
        extra_bias: Tensor | None = None,
        residual: Tensor | None = None,
        shortcut: Shortcut | None = None,
        upsample: bool = False,
    ) -> Features:
        return self._conv([layer], source, affine, extra_bias, residual, shortcut, upsample)

    def linear(self, layers: Sequence[Any], x: Tensor, affine: Tensor | None = None) -> Tensor:
        return self._conv(layers, Joined(x), affine, linear=True).values

    def add_linear(self, layer: nn.Linear, x: Tensor, addend: Tensor) -> Features:
        return self._conv([layer], Joined(x), residual=addend)

    def first_conv(self, layer: nn.Conv2d, picture: Tensor) -> Features:
        return self.conv(layer, Joined(picture.permute(0, 2, 3, 1).contiguous()))

    def pooled_convs(self, layers: list[nn.Conv2d], picture: Tensor) -> Tensor:
        h = picture.permute(0, 2, 3, 1).contiguous()
        for layer in layers:
            h = self._conv([layer], Joined(h), pool=True).values
        return h.to(picture.dtype)

    def enlarge(self, code: Tensor, size: int) -> Tensor:
        code = self.stored(code.permute(0, 2, 3, 1))
        batch, side, _, channels = code.shape
        if side == size:
            return code
        out = self._empty(batch, size, size, channels, dtype=self.dtype)
        self._call(
            "enlarge", api.Enlarge(code, batch, side, channels, size, out, self._format), {"enlarging the code": 0}
        )
        return out

    def tap(
        self,
        zero_conv: nn.Conv2d,
        h: Tensor,
        control: Tensor,
        update: Tensor | None = None,
        affine: Tensor | None = None,
    ) -> Tensor:
        if update is not None:
            self._combine(update, h, update, affine=affine)
            h = update
        self._conv([zero_conv], Joined(h), out=control)
        return h

    def measure(self, values: Tensor, addend: Tensor | None = None) -> Tensor:
        return self._combine(values, addend, None)

    def complete(self, values: Tensor, bias: Tensor, *, addend: Tensor) -> Features:
        _check_bias(bias, values.shape[3])
        out = self._empty(*values.shape, dtype=self.dtype)
        return Features(out, self._combine(values, addend, out, bias=as_floats(bias)))

    def group_affine(self, norm: nn.GroupNorm, pixels: int, x_moments: Tensor, skip_moments: Tensor | None) -> Tensor:
        x, skip = (
            api.Moments() if m is None else api.Moments(m, m.shape[1], m.shape[3]) for m in (x_moments, skip_moments)
        )
        if x.channels + skip.channels != norm.num_channels:
            raise ValueError(f"a norm of {norm.num_channels} channels got {x.channels + skip.channels}")
        affine = self._empty(len(x_moments), 2, norm.num_channels)
        weight, bias = self._copy([norm.weight]), self._copy([norm.bias])
        arguments = api.GroupAffine(x, skip, weight, bias, len(affine), pixels, norm.num_groups, norm.eps, affine)
        self._call("group_affine", arguments, {"GroupNorm's scale and shift": 0})
        return affine

    def attention(self, qkv: Tensor) -> Tensor:
        batch, tokens, _, heads, head_dim = qkv.shape
        out = self._empty(batch, tokens, heads * head_dim, dtype=self.dtype)
        arguments = api.SelfAttention(self.stored(qkv), batch, tokens, heads * head_dim, heads, self._format, out)
        self._call("self_attention", arguments, {"the Painter's attention": 4 * tokens * out.numel()})
        return out

    def _conv(
        self,
        layers: Sequence[Any],
        source: Joined,
        affine: Tensor | None = None,
        extra_bias: Tensor | None = None,
        residual: Tensor | None = None,
        shortcut: Shortcut | None = None,
        upsample: bool = False,
        *,
        linear: bool = False,
        pool: bool = False,
        out: Tensor | None = None,
    ) -> Features:
        """The results of `layers` lie side by side. A linear layer is a convolution of side 1."""
        weights, stride = [layer.weight for layer in layers], getattr(layers[0], "stride", (1,))[0]
        shape = _filter_shape(weights, stride)
        batch, *sides, channels = source.x.shape
        if channels + source.skip_channels != shape.inputs:
            raise ValueError(f"a convolution of {shape.inputs} channels got {channels + source.skip_channels}")
        if shape.side not in ((1, 3, 5) if affine is None and source.skip is None else (1, 3)):
            raise ValueError(f"there is no kernel for this convolution of side {shape.side}")
        height, width = (math.ceil((side << upsample) / stride) for side in sides)
        if out is None:
            out = self._empty(batch, height >> pool, width >> pool, shape.outputs, dtype=self.dtype)
        elif out.dtype != self.dtype:
            raise TypeError(f"kernels in {self.dtype} cannot write a picture in {out.dtype}")
        parts = math.ceil(height / api.MOMENT_ROWS) * math.ceil(width / api.BLOCK_SIDE)
        moments = self._empty(batch, parts, 2, shape.outputs)
        if extra_bias is not None:
            _check_bias(extra_bias, shape.outputs)
            extra_bias = self._copy([extra_bias]) if isinstance(extra_bias, nn.Parameter) else as_floats(extra_bias)
        arguments = api.Conv(
            self._filter(weights, stride),
            shortcut and self._filter([shortcut.weight], 1),
            self._source(source, affine, upsample, linear),
            self._source(shortcut.source) if shortcut else api.Source(),
            self._copy([layer.bias for layer in layers]),
            *(extra_bias, self._stored_or_none(residual)),
            *(batch, height, width, api.SILU_POOL if pool else api.PLAIN, out, moments),
        )
        count = sum(map(Tensor.numel, weights)) + (shortcut.weight.numel() if shortcut else 0)
        stage = f"conv {shape.side}×{shape.side}, {shape.inputs} to {shape.outputs}, at {height}"
        self._call("conv", arguments, {stage: 2 * batch * height * width * count})
        return Features(out, moments)

    def _combine(
        self,
        values: Tensor,
        addend: Tensor | None,
        out: Tensor | None,
        affine: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        batch, height, width, channels = values.shape
        _check_addend(values, addend)
        moments = self._empty(batch, api.parts_of_combine(height * width), 2, channels)
        arguments = api.Combine(
            *(self.stored(values), affine, bias, self._stored_or_none(addend)),
            *(batch, height * width, channels, per_image(addend), out, moments, self._format),
        )
        self._call("combine", arguments, {"sums and moments": 0})
        return moments

    def _source(
        self, source: Joined, affine: Tensor | None = None, upsample: bool = False, linear: bool = False
    ) -> api.Source:
        if source.skip is not None:
            if source.skip.shape[:3] != source.x.shape[:3]:
                raise ValueError(f"a skip of {tuple(source.skip.shape)} cannot join {tuple(source.x.shape)}")
            _check_addend(source.skip, source.control)
        x, skip, control = map(self._stored_or_none, source)
        return api.Source(
            x, skip, control, affine, *source.x.shape[1:], source.skip_channels, per_image(control), upsample, linear
        )

    def _stored_or_none(self, picture: Tensor | None) -> Tensor | None:
        return None if picture is None else self.stored(picture)

    def _filter(self, weights: list[Tensor], stride: int) -> Packed:
        def make() -> Packed:
            joined = as_floats(torch.cat(weights))
            return pack(
                self._library, "pack_filter", api.PackFilter(_filter_shape(weights, stride), self._format, joined)
            )

        variant = (stride, len(weights), self._format)
        return self._once(weights, variant, lambda: cached(self._library, weights, variant, make))

    def _copy(self, parameters: Sequence[Tensor]) -> Tensor:
        """A tape keeps its address, and a parameter's own memory goes when its `.data` is replaced."""
        return self._once(parameters, None, lambda: nn.Parameter(torch.cat([*parameters]).float(), requires_grad=False))

    def _once(self, weights: Sequence[Tensor], variant: Hashable, make: Callable[[], Kept]) -> Kept:
        if (key := (variant, *map(id, weights))) not in self._kept:
            self._kept[key] = make(), weights  # which keeps their ids from being used again
        return self._kept[key][0]


def _filter_shape(weights: Sequence[Tensor], stride: int) -> api.FilterShape:
    _, inputs, side, *_ = (*weights[0].shape, 1)
    return api.FilterShape(sum(weight.shape[0] for weight in weights), inputs, side, stride)


def _check_addend(values: Tensor, addend: Tensor | None) -> None:
    if addend is not None and (addend.shape[1:] != values.shape[1:] or len(addend) not in (1, len(values))):
        raise ValueError(f"a picture of {tuple(addend.shape)} cannot be added to one of {tuple(values.shape)}")


def _check_bias(bias: Tensor, channels: int) -> None:
    if bias.numel() != channels:
        raise ValueError(f"a bias of {tuple(bias.shape)} cannot be added to {channels} channels of every picture")
