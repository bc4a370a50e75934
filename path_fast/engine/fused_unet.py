"""The Painter's two halves on fused kernels, for every backend. It mirrors reference/painter.py.

Pictures are contiguous (batch, height, width, channels). A block that has no kernels runs as it is, between the others.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels.pictures import Features, Joined, Shortcut
from ..reference.adapter import Controls
from ..reference.painter import embed_time
from .painter_limits import Limits, why_unsupported
from .ranges import span


class Kernels(Protocol):
    """What a backend supplies. An `affine` is (batch, 2, channels): a GroupNorm as a scale and a shift."""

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
        """layer(silu(norm(source))) + extra_bias + residual + shortcut. Without `affine`, `source.x` goes in raw."""

    def first_conv(self, layer: nn.Conv2d, picture: Tensor) -> Features:
        """Of a (batch, channels, height, width) picture with few channels."""

    def pooled_convs(self, layers: list[nn.Conv2d], picture: Tensor) -> Tensor:
        """The same through several layers, each with SiLU and a 2 × 2 maximum."""

    def enlarge(self, code: Tensor, size: int) -> Tensor:
        """A (batch, channels, grid, grid) map, bilinearly, as `conv` takes it."""

    def tap(
        self,
        zero_conv: nn.Conv2d,
        h: Tensor,
        control: Tensor,
        update: Tensor | None = None,
        affine: Tensor | None = None,
    ) -> Tensor:
        """Give h + silu(norm(update)), or h, and write its zero convolution to `control`. `update` may be spent."""

    def measure(self, values: Tensor, addend: Tensor | None = None) -> Tensor:
        """The moments of values + addend."""

    def complete(self, values: Tensor, bias: Tensor, *, addend: Tensor) -> Features:
        """The sum of the three."""

    def group_affine(self, norm: nn.GroupNorm, pixels: int, x_moments: Tensor, skip_moments: Tensor | None) -> Tensor:
        """For concat(x, skip)."""

    def linear(self, layers: Sequence[Any], x: Tensor, affine: Tensor | None = None) -> Tensor:
        """Linear layers or 1 × 1 convolutions of norm(x), without SiLU. Their results lie side by side."""

    def add_linear(self, layer: nn.Linear, x: Tensor, addend: Tensor) -> Features:
        """layer(x) + addend."""

    def attention(self, qkv: Tensor) -> Tensor:
        """Of (batch, tokens, 3, heads, head_dim)."""


class Time(NamedTuple):
    """All that the UNet takes from the timestep."""

    bias_of: Callable[[nn.Module], Tensor]  # a resnet's, (1, channels)
    embedding: Tensor | None = None  # for the blocks that run as they are

    @classmethod
    def at(cls, unet: Any, t: Tensor) -> "Time":
        active = F.silu(embedding := embed_time(unet, t))
        return cls(functools.cache(lambda resnet: resnet.time_emb_proj(active)), embedding)


class Trunk(NamedTuple):
    skips: list[Tensor]
    mid: Tensor
    time: Time


def normalizer(kernels: Kernels, norm: nn.GroupNorm, h: Features, skip_moments: Tensor | None = None) -> Tensor:
    return kernels.group_affine(norm, h.values.shape[1] * h.values.shape[2], h.moments, skip_moments)


class FusedUNet:
    def __init__(self, unet: Any, kernels: Kernels, limits: Limits) -> None:
        self.unet, self.kernels, self.limits = unet, kernels, limits

    def descend(self, x_t: Tensor, t: Tensor | Time) -> Trunk:
        """`x_t` is (batch, channels, height, width), on a GPU contiguous. The batch shares the (1,) step `t`."""
        unet, limits = self.unet, self.limits
        time = t if isinstance(t, Time) else Time.at(unet, t)
        if why_unsupported(unet.conv_in, limits, is_first=True):
            h = self._measured(channels_last(unet.conv_in(x_t)))
        else:
            h = self.kernels.first_conv(unet.conv_in, x_t)
        skips = [h.values]
        for block in unet.down_blocks:
            if why_unsupported(block, limits):
                skips += map(channels_last, block(hidden_states=self._for_a_module(h.values), temb=time.embedding)[1])
                h = self._measured(skips[-1])
                continue
            for layer in block.resnets:
                h = self.resnet(layer, time, h)
                skips.append(h.values)
            for layer in block.downsamplers or ():
                h = self.kernels.conv(layer.conv, Joined(h.values))
                skips.append(h.values)
        if why_unsupported(unet.mid_block, limits):
            return Trunk(skips, channels_last(unet.mid_block(self._for_a_module(h.values), time.embedding)), time)
        h = self.resnet(unet.mid_block.resnets[0], time, h)
        if (layer := unet.mid_block.attentions[0]) is not None:
            h = self.self_attention(layer, h)
        return Trunk(skips, self.resnet(unet.mid_block.resnets[1], time, h).values, time)

    def ascend(self, trunk: Trunk, controls: Controls, mid_shift: Tensor) -> Tensor:
        """The clean picture, as (batch, channels, height, width). Controls of batch 1 steer every sample alike."""
        unet, kernels = self.unet, self.kernels
        steered_skips = list(zip(trunk.skips, controls.skips, strict=True))
        if self.limits.takes(trunk.mid.shape[3]):
            h = kernels.complete(trunk.mid, mid_shift, addend=controls.mid)
        else:
            h = self._measured(trunk.mid + (controls.mid + mid_shift))
        for block in unet.up_blocks:
            taken = [steered_skips.pop() for _ in block.resnets]
            if why_unsupported(block, self.limits, (h.values.shape[3], *(skip.shape[3] for skip, _ in taken))):
                skips = tuple(self._for_a_module(skip + control) for skip, control in reversed(taken))
                h = self._measured(channels_last(block(self._for_a_module(h.values), skips, trunk.time.embedding)))
                continue
            for layer, (skip, control) in zip(block.resnets, taken, strict=True):
                h = self.resnet(layer, trunk.time, h, skip, control)
            for layer in block.upsamplers or ():
                h = kernels.conv(layer.conv, Joined(h.values), upsample=True)
        if why_unsupported(unet.conv_out, self.limits):
            return unet.conv_out(unet.conv_act(unet.conv_norm_out(self._for_a_module(h.values))))
        affine = normalizer(kernels, unet.conv_norm_out, h)
        return channels_first(kernels.conv(unet.conv_out, Joined(h.values), affine).values)

    def resnet(
        self, layer: Any, time: Time, x: Features, skip: Tensor | None = None, control: Tensor | None = None
    ) -> Features:
        """A `ResnetBlock2D` of concat(x, skip + control). Neither the sum nor the concatenation is ever stored."""
        with span("resnet"):
            kernels, source = self.kernels, Joined(x.values, skip, control)
            affine = normalizer(kernels, layer.norm1, x, None if skip is None else kernels.measure(skip, control))
            h = kernels.conv(layer.conv1, source, affine, extra_bias=time.bias_of(layer))
            second = (layer.conv2, Joined(h.values), normalizer(kernels, layer.norm2, h))
            if layer.conv_shortcut is None:
                return kernels.conv(*second, residual=x.values)
            shortcut = Shortcut(source, layer.conv_shortcut.weight)
            return kernels.conv(*second, shortcut=shortcut, extra_bias=layer.conv_shortcut.bias)

    def self_attention(self, layer: Any, x: Features) -> Features:
        with span("attention"):
            kernels, projections = self.kernels, (layer.to_q, layer.to_k, layer.to_v)
            qkv = kernels.linear(projections, x.values, normalizer(kernels, layer.group_norm, x))
            mixed = kernels.attention(qkv.flatten(1, 2).unflatten(2, (3, layer.heads, -1)))
            return kernels.add_linear(layer.to_out[0], mixed.view_as(x.values), x.values)

    def _for_a_module(self, picture: Tensor) -> Tensor:
        """Kernels may store their pictures in another dtype than the weights have."""
        return channels_first(picture).to(self.unet.conv_in.weight.dtype)

    def _measured(self, picture: Tensor) -> Features:
        """No kernel will read a picture of another width, so that needs no moments."""
        is_read = self.limits.takes(picture.shape[3])
        return Features(picture, self.kernels.measure(picture) if is_read else picture.new_empty(0))


def channels_last(picture: Tensor) -> Tensor:
    return picture.permute(0, 2, 3, 1).contiguous()


def channels_first(picture: Tensor) -> Tensor:
    return picture.permute(0, 3, 1, 2)
