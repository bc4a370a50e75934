"""int8 and bf16 in plain PyTorch: the definition that the CPU kernels are held to.

csrc/cpu/precision.h gives the reasons for the limits.
"""

import copy
import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....reference.blocks import Network

ACTIVATION_LIMIT, WEIGHT_LIMIT, NORM_LIMIT = 127, 63, 177
GROUP = 128  # inputs whose products share two 16-bit sums
SLICE = 512  # units of the MLP that share a scale


def in_int8(rows: Tensor, limit: int) -> Tensor:
    """Each row as integers times one scale. A sum takes every other pair of a group's numbers."""
    squares = F.pad(rows.square(), (0, -rows.shape[-1] % GROUP)).unflatten(-1, (-1, GROUP // 4, 2, 2))
    largest_norm = squares.sum((-3, -1)).amax((-2, -1)).sqrt()
    scale = torch.maximum(rows.abs().amax(-1) / limit, largest_norm / NORM_LIMIT).clamp_min(1e-18)[..., None]
    return (rows / scale).round() * scale


def rounded(rows: Tensor, precision: str, limit: int, span: int) -> Tensor:
    if precision == "bf16":
        return rows.bfloat16().to(rows.dtype)
    return torch.cat([in_int8(part, limit) for part in rows.split(span, -1)], -1)


def emulated(network: Network, precision: str) -> Network:
    """A copy that rounds both operands of each product with a weight. Attention itself and MLP-T stay in fp32."""
    network = copy.deepcopy(network)
    for name, layer in network.named_modules():
        if precision != "fp32" and name.endswith("_proj") and ".mlp_t." not in name:
            span = SLICE if name.endswith("down_proj") else layer.weight.shape[1]
            layer.weight.data = rounded(layer.weight.data, precision, WEIGHT_LIMIT, span)
            layer.register_forward_pre_hook(functools.partial(_round_input, precision, span))
    return network


def _round_input(precision: str, span: int, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return rounded(inputs[0], precision, ACTIVATION_LIMIT, span)
