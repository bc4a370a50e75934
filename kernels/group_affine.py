"""The middle of a GroupNorm: moments and the norm's parameters become one scale and shift per image and channel."""

import triton
import triton.language as tl
from torch import Tensor, nn

from .launch import await_inputs, launch


@triton.jit
def _group_totals(
    moments_ptr: tl.tensor,
    parts: tl.tensor,
    group: tl.tensor,
    FIRST: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """For each entry of `group`, its sum and sum of squares within a tensor that holds the channels from FIRST on."""
    channel = tl.arange(0, CHANNELS)[None, :]
    moments_ptr += tl.program_id(0) * parts * 2 * CHANNELS + channel
    sums = tl.zeros((128, CHANNELS), tl.float32)
    squares = tl.zeros((128, CHANNELS), tl.float32)
    for start in range(0, parts, 128):
        part = start + tl.arange(0, 128)[:, None]
        sums += tl.load(moments_ptr + part * 2 * CHANNELS, part < parts, other=0.0)
        squares += tl.load(moments_ptr + (part * 2 + 1) * CHANNELS, part < parts, other=0.0)
    belongs = (FIRST + channel) // GROUP == group[:, None]
    sums, squares = tl.sum(sums, 0, keep_dims=True), tl.sum(squares, 0, keep_dims=True)
    return tl.sum(tl.where(belongs, sums, 0.0), 1), tl.sum(tl.where(belongs, squares, 0.0), 1)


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
    channel = tl.arange(0, TILE)
    group, real = channel // GROUP, channel < CHANNELS
    await_inputs(DEPENDENT)
    gain, bias = tl.load(gain_ptr + channel, real), tl.load(bias_ptr + channel, real)
    total, squares = _group_totals(x_moments_ptr, x_parts, group, 0, X_CHANNELS, GROUP)
    if skip_moments_ptr is not None:  # a group may straddle the join: channels 63 to 65 do, of 64 + 32
        more = _group_totals(skip_moments_ptr, skip_parts, group, X_CHANNELS, CHANNELS - X_CHANNELS, GROUP)
        total, squares = total + more[0], squares + more[1]
    mean = total / count
    scale = gain * tl.rsqrt(tl.maximum(squares / count - mean * mean, 0.0) + EPS)
    affine_ptr += tl.program_id(0) * 2 * CHANNELS + channel
    tl.store(affine_ptr, scale, real)
    tl.store(affine_ptr + CHANNELS, bias - mean * scale, real)


def group_affine(norm: nn.GroupNorm, pixels: int, x_moments: Tensor, skip_moments: Tensor | None = None) -> Tensor:
    """(batch, 2, channels) in fp32, such that norm(concat(x, skip)) is concat(x, skip) × [:, 0] + [:, 1]."""
    batch, x_parts, _, x_channels = x_moments.shape
    group = norm.num_channels // norm.num_groups
    affine = x_moments.new_empty(batch, 2, norm.num_channels)
    launch(
        painter_group_affine,
        (batch,),
        affine.device,
        *(x_moments, skip_moments, norm.weight, norm.bias, affine),
        *(x_parts, 0 if skip_moments is None else skip_moments.shape[1], pixels * group),
        EPS=norm.eps,
        X_CHANNELS=x_channels,
        CHANNELS=norm.num_channels,
        GROUP=group,
        TILE=triton.next_power_of_2(norm.num_channels),
        num_warps=8,
    )
    return affine
