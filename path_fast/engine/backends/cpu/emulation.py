"""int8 and bf16 in plain PyTorch: the definition that the CPU kernels are held to.

csrc/cpu/precision.h gives the reasons for the limits.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....kernels.cpu.instruction_sets import InstructionSet
from ....reference.blocks import Attention, Network, Rope, rotate

LIMIT, SHORT_WEIGHT_LIMIT, NORM_LIMIT = 127, 63, 177
GROUP = 128  # inputs whose products share two 16-bit sums
SLICE = 512  # units of the MLP that share a scale
KEYS = 140  # whose weights share one

Rounding = Callable[[Tensor], Tensor]


def in_int8(rows: Tensor, limit: int, short_sums: bool) -> Tensor:
    """Each row as integers times one scale. A short sum takes every other pair of a group's numbers."""
    scale = rows.abs().amax(-1).div(limit).clamp_min(1e-18)
    if short_sums:
        squares = F.pad(rows.square(), (0, -rows.shape[-1] % GROUP)).unflatten(-1, (-1, GROUP // 4, 2, 2))
        scale = scale.maximum(squares.sum((-3, -1)).amax((-2, -1)).sqrt() / NORM_LIMIT)
    return (rows / scale[..., None]).round() * scale[..., None]


def in_bf16(values: Tensor) -> Tensor:
    return values.bfloat16().to(values.dtype)


def emulated(network: Network, precision: str, kernels: InstructionSet) -> Network:
    """A copy that rounds both operands of each product. Where a mixer has no int8 it takes bf16, if the set has it."""
    network = copy.deepcopy(network)
    if precision == "fp32":
        return network
    for name, layer in network.named_modules():
        if isinstance(layer, Attention) and precision == "int8" and kernels.attention_levels:
            mix = functools.partial(_mixed_in_int8, kernels.attention_levels)
            layer.forward = functools.partial(_attention, layer, mix)  # type: ignore[method-assign]
        elif isinstance(layer, Attention) and kernels.has_bf16:
            layer.forward = functools.partial(_attention, layer, _mixed_in_bf16)  # type: ignore[method-assign]
        elif name.endswith("_proj") and precision == "int8" and ".mlp_t." not in name:
            span = SLICE if name.endswith("down_proj") else layer.weight.shape[1]
            rounded = functools.partial(_sliced_in_int8, span, kernels.short_sums)
            _round(layer, rounded(SHORT_WEIGHT_LIMIT if kernels.short_sums else LIMIT), rounded(LIMIT))
        elif name.endswith("_proj") and kernels.has_bf16:
            _round(layer, in_bf16, in_bf16)
    return network


def _sliced_in_int8(span: int, short_sums: bool, limit: int) -> Rounding:
    return lambda rows: torch.cat([in_int8(part, limit, short_sums) for part in rows.split(span, -1)], -1)


def _round(layer: Any, weights: Rounding, inputs: Rounding) -> None:
    layer.weight.data = weights(layer.weight.data)
    layer.register_forward_pre_hook(lambda _, given: inputs(given[0]))


def _attention(layer: Attention, mix: Callable[..., Tensor], h: Tensor, rope: Rope) -> Tensor:
    q, k, v = layer.qkv_proj(h).unflatten(-1, (3, layer.num_heads, -1)).unbind(2)
    mixed = mix(*(each.transpose(1, 2) for each in (rotate(q, rope), rotate(k, rope), v)))
    return layer.o_proj(mixed.transpose(1, 2).flatten(2))


def _weights(q: Tensor, k: Tensor) -> Tensor:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return (scores - scores.amax(-1, keepdim=True)).exp()


def _mixed_in_bf16(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For one block of keys. Over more, the kernel rounds each weight beside the largest score so far."""
    weights = _weights(in_bf16(q), in_bf16(k))
    return in_bf16(weights) @ in_bf16(v) / weights.sum(-1, keepdim=True)


def _mixed_in_int8(levels: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A scale for each query, for each head's keys, for each channel of its values, and for each block of weights."""
    q, k, v = in_int8(q, LIMIT, False), in_int8(k.flatten(2), LIMIT, False).view_as(k), in_int8(v.mT, LIMIT, False).mT
    weights = _sliced_in_int8(KEYS, False, levels)(_weights(q, k))
    return weights @ v / weights.sum(-1, keepdim=True)
