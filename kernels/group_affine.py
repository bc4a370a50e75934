"""The middle of a GroupNorm: moments and the norm's parameters become one scale and shift per image and channel."""

import triton
import triton.language as tl
from torch import Tensor, nn

from .launch import await_inputs, launch


@triton.jit
def _group_totals(
    moments_ptr: tl.tensor, parts: tl.tensor, channel: tl.tensor, in_group: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Sum and sum of squares over those of a group's channels that lie in this tensor."""
    moments_ptr += tl.program_id(1) * parts * 2 * CHANNELS + channel[None, :]
    here = (in_group & (channel >= 0) & (channel < CHANNELS))[None, :]
    sums = tl.zeros((128, channel.shape[0]), tl.float64)
    squares = tl.zeros((128, channel.shape[0]), tl.float64)
    for start in range(0, parts, 128):
        part = start + tl.arange(0, 128)[:, None]
        sums += tl.load(moments_ptr + part * 2 * CHANNELS, here & (part < parts), other=0.0)
        squares += tl.load(moments_ptr + (part * 2 + 1) * CHANNELS, here & (part < parts), other=0.0)
    return tl.sum(sums), tl.sum(squares)


@triton.jit(do_not_specialize=["x_parts", "skip_parts", "count"])
def painter_group_affine(
    x_moments_ptr: tl.tensor,
    skip_moments_ptr: tl.tensor,
    gain_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    affine_ptr: tl.tensor,
    x_parts: tl.tensor,
    skip_parts: tl.tensor,
    count: tl.tensor,
    EPS: tl.constexpr,
    X_CHANNELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    TILE: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    channel, in_group = tl.program_id(0) * GROUP + tl.arange(0, TILE), tl.arange(0, TILE) < GROUP
    await_inputs(DEPENDENT)
    total, squares = _group_totals(x_moments_ptr, x_parts, channel, in_group, X_CHANNELS)
    if skip_moments_ptr is not None:  # a group may straddle the join: channels 63 to 65 do, of 64 + 32
        more = _group_totals(skip_moments_ptr, skip_parts, channel - X_CHANNELS, in_group, CHANNELS - X_CHANNELS)
        total, squares = total + more[0], squares + more[1]
    mean = total / count
    variance = tl.maximum(squares / count - mean * mean, 0.0).to(tl.float32)
    scale = tl.load(gain_ptr + channel, in_group) * tl.rsqrt(variance + EPS)
    affine_ptr += tl.program_id(1) * 2 * CHANNELS + channel
    tl.store(affine_ptr, scale, in_group)
    tl.store(affine_ptr + CHANNELS, tl.load(bias_ptr + channel, in_group) - mean.to(tl.float32) * scale, in_group)


def group_affine(norm: nn.GroupNorm, pixels: int, x_moments: Tensor, skip_moments: Tensor | None = None) -> Tensor:
    """(batch, 2, channels) in fp32, such that norm(concat(x, skip)) is concat(x, skip) × [:, 0] + [:, 1]."""
    batch, x_parts, _, x_channels = x_moments.shape
    group = norm.num_channels // norm.num_groups
    affine = x_moments.new_empty(batch, 2, norm.num_channels)
    launch(
        painter_group_affine,
        (norm.num_groups, batch),
        affine.device,
        *(x_moments, skip_moments, norm.weight, norm.bias, affine),
        *(x_parts, 0 if skip_moments is None else skip_moments.shape[1], pixels * group),
        EPS=norm.eps,
        X_CHANNELS=x_channels,
        CHANNELS=norm.num_channels,
        GROUP=group,
        TILE=triton.next_power_of_2(group),
        num_warps=1,
    )
    return affine
