"""A network as a backend sees it: tensors and numbers. A network is anything with the attribute names of TRM.

It is made anew for each call, from the weights where they lie, so it cannot go stale.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels.cpu import groups
from ..reference.blocks import Rope


class Core(NamedTuple):
    """All that says what `network(state, injection, rope)` computes."""

    weights: list[Tensor]  # four a block: into and out of the token mixer, then into and out of the MLP
    cos: Tensor | None  # (tokens, head_dim / 2) in fp32. MLP-T has no tables
    sin: Tensor | None
    eps: float
    step_size: float
    noise_scale: float


def core_of(network: Any, rope: Rope | None) -> Core:
    """Of a `reference.Network`."""
    (cos, sin), eps = rope or (None, None), network.layers[0].norm_eps
    return Core(weights_of(network), cos, sin, eps, float(network.step_size), float(network.noise_scale))


def weights_of(network: Any, axial: bool = False) -> list[Tensor]:
    """`axial` is for heads in EqR's 2-D order."""
    weights = []
    for block in network.layers:
        if hasattr(block, "mlp_t"):
            weights += [block.mlp_t.gate_up_proj.weight, block.mlp_t.down_proj.weight]
        else:
            qkv = block.self_attn.qkv_proj.weight
            weights += [from_axial(qkv, block.self_attn.num_heads) if axial else qkv, block.self_attn.o_proj.weight]
        weights += [block.mlp.gate_up_proj.weight, block.mlp.down_proj.weight]
    return weights


def group_network_of(network: Any) -> groups.Network:
    """Of a `GroupNetwork`."""
    weights = [network.table]
    for block in network.layers:
        weights.append(block.group_bias)
        for mlp in (block.group_mlp, block.cell_mlp):
            weights += [mlp.gate_up_proj.weight, mlp.mean_proj.weight, mlp.down_proj.weight]
        weights += [] if block.neighbours is None else [block.neighbours.weight]
    first = network.layers[0]
    return groups.Network(weights, first.board[1] if first.board else 0, first.norm_eps)


def from_axial(qkv: Tensor, heads: int) -> Tensor:
    """EqR turns each half of a head on its own. Swapping a head's middle quarters makes that the usual rotation.

    Attention cannot see an order that queries and keys share. A second swap undoes the first.
    """
    turned, values = qkv.split(2 * len(qkv) // 3)
    return torch.cat([turned.unflatten(0, (2 * heads, 2, 2, -1)).transpose(1, 2).flatten(0, 3), values])


def draw_seed(like: Tensor, *cores: Core) -> Tensor | None:
    """From PyTorch's generator, so the noise follows `torch.manual_seed` and is new on each replay of a graph."""
    return torch.randint(2**62, (1,), device=like.device) if any(core.noise_scale for core in cores) else None
