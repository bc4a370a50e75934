"""Launchers of csrc/cpu/painter. Pictures are contiguous (batch, height, width, channels), in fp32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from path_fast.kernels.pictures import Features, Joined, Shortcut, per_image

from . import api
from .library import Library
from .packed import Packed, as_floats, packed

CHANNEL_MULTIPLE = 32


class PainterKernels:
    """The CPU's answer to `engine.fused_unet.Kernels`, which describes each method."""

    def __init__(self, library: Library) -> None:
        self._library = library

    @staticmethod
    def takes_width(channels: int) -> bool:
        return channels % CHANNEL_MULTIPLE == 0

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
        pool: bool = False,
        out: Tensor | None = None,
    ) -> Features:
        (batch, *sides, channels), stride, outputs = source.x.shape, layer.stride[0], layer.out_channels
        if channels + source.skip_channels != layer.weight.shape[1]:
            raise ValueError(f"a convolution of {layer.weight.shape[1]} channels got {channels + source.skip_channels}")
        height, width = (math.ceil((side << upsample) / stride) for side in sides)
        out = source.x.new_empty(batch, height >> pool, width >> pool, outputs) if out is None else out
        blocks = 0 if pool else math.ceil(height / api.BLOCK_SIDE) * math.ceil(width / api.BLOCK_SIDE)
        moments = out.new_empty(batch, blocks, 2, outputs)
        arguments = api.Conv(
            self._filter(layer.weight, stride),
            shortcut and self._filter(shortcut.weight, 1),
            _source(source, affine, upsample),
            _source(shortcut.source) if shortcut else api.Source(),
            *(layer.bias, extra_bias, residual, batch, height, width, api.SILU_POOL if pool else api.PLAIN),
            *(out, None if pool else moments),
        )
        weights = layer.weight.numel() + (shortcut.weight.numel() if shortcut else 0)
        stage = f"conv {layer.kernel_size[0]}×{layer.kernel_size[0]}, {layer.in_channels} to {outputs}, at {height}"
        self._library.call("conv", arguments, {stage: 2 * batch * height * width * weights})
        return Features(out, moments)

    def first_conv(self, layer: nn.Conv2d, picture: Tensor) -> Features:
        return self.conv(layer, Joined(picture.permute(0, 2, 3, 1).contiguous()))

    def pooled_convs(self, layers: list[nn.Conv2d], picture: Tensor) -> Tensor:
        h = picture.permute(0, 2, 3, 1).contiguous()
        for layer in layers:
            h = self.conv(layer, Joined(h), pool=True).values
        return h

    def enlarge(self, code: Tensor, size: int) -> Tensor:
        code = code.contiguous(memory_format=torch.channels_last)
        return F.interpolate(code, size, mode="bilinear", align_corners=False).permute(0, 2, 3, 1).contiguous()

    def tap(
        self,
        zero_conv: nn.Conv2d,
        h: Tensor,
        control: Tensor,
        update: Tensor | None = None,
        affine: Tensor | None = None,
    ) -> Tensor:
        if update is not None:
            self._combine(update, affine, h, out=update)
            h = update
        self.conv(zero_conv, Joined(h), out=control)
        return h

    def measure(self, values: Tensor, addend: Tensor | None = None) -> Tensor:
        return self._combine(values, None, addend, None)

    def complete(self, values: Tensor, bias: Tensor, *, addend: Tensor) -> Features:
        out = values + bias
        return Features(out, self._combine(out, None, addend, out))

    def group_affine(self, norm: nn.GroupNorm, pixels: int, x_moments: Tensor, skip_moments: Tensor | None) -> Tensor:
        x, skip = (
            api.Moments() if m is None else api.Moments(m, m.shape[1], m.shape[3]) for m in (x_moments, skip_moments)
        )
        if x.channels + skip.channels != norm.num_channels:
            raise ValueError(f"a norm of {norm.num_channels} channels got {x.channels + skip.channels}")
        affine = x_moments.new_empty(len(x_moments), 2, norm.num_channels)
        arguments = api.GroupAffine(
            x, skip, norm.weight, norm.bias, len(affine), pixels, norm.num_groups, norm.eps, affine
        )
        self._library.call("group_affine", arguments, {"GroupNorm's scale and shift": 0})
        return affine

    def normalized(self, x: Tensor, affine: Tensor) -> Tensor:
        scale, shift = affine[:, :, None, None].unbind(1)
        return torch.addcmul(shift, x, scale)

    def attention(self, qkv: Tensor) -> Tensor:
        batch, tokens, _, heads, head_dim = qkv.shape
        out = qkv.new_empty(batch, tokens, heads * head_dim)
        arguments = api.SelfAttention(qkv, batch, tokens, heads * head_dim, heads, out)
        self._library.call("self_attention", arguments, {"the Painter's attention": 4 * tokens * out.numel()})
        return out

    def _combine(self, values: Tensor, affine: Tensor | None, addend: Tensor | None, out: Tensor | None) -> Tensor:
        batch, height, width, channels = values.shape
        _check_addend(values, addend)
        moments = values.new_empty(batch, math.ceil(height * width / api.BLOCK_SIDE**2), 2, channels)
        arguments = api.Combine(
            values, affine, addend, batch, height * width, channels, per_image(addend), out, moments
        )
        self._library.call("combine", arguments, {"sums and moments": 0})
        return moments

    def _filter(self, weight: Tensor, stride: int) -> Packed:
        shape = api.FilterShape(*weight.shape[:3], stride)
        return packed(self._library, "pack_filter", [weight], stride, lambda floats: api.PackFilter(shape, *floats))


def _source(source: Joined, affine: Tensor | None = None, upsample: bool = False) -> api.Source:
    if source.skip is not None:
        if source.skip.shape[:3] != source.x.shape[:3]:
            raise ValueError(f"a skip of {tuple(source.skip.shape)} cannot join {tuple(source.x.shape)}")
        _check_addend(source.skip, source.control)
    x, skip, control = (None if picture is None else as_floats(picture) for picture in source)
    return api.Source(x, skip, control, affine, *source.x.shape[1:], source.skip_channels, per_image(control), upsample)


def _check_addend(values: Tensor, addend: Tensor | None) -> None:
    if addend is not None and (addend.shape[1:] != values.shape[1:] or len(addend) not in (1, len(values))):
        raise ValueError(f"a picture of {tuple(addend.shape)} cannot be added to one of {tuple(values.shape)}")
