"""The Thinker's recursion on fused kernels: five launches a block, and one between network calls."""

from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..kernels import hopper_products
from ..kernels.attention import attention
from ..kernels.deferred_norm import Stream
from ..kernels.inject import inject
from ..kernels.qkv_rope import qkv_rope
from ..kernels.residual_product import residual_product
from ..kernels.swiglu import swiglu
from ..kernels.tiles import AttentionTile, HopperTile, ProductTile
from ..reference.blocks import NORM_EPS, Block, Rope, rope_tables
from .plan import Plan
from .ranges import span


class BlockWeights(NamedTuple):
    qkv: Tensor
    out: Tensor
    gate_up: Tensor
    down: Tensor

    @classmethod
    def of(cls, block: Block, dtype: torch.dtype) -> "BlockWeights":
        """The kernels read the reference's own layout. A cast is part of the graph, so nothing can go stale."""
        layers = (block.self_attn.qkv_proj, block.self_attn.o_proj, block.mlp.gate_up_proj, block.mlp.down_proj)
        return cls(*(_aligned(layer.weight.detach().to(dtype).contiguous()) for layer in layers))


def recurse(
    thinker: reference.Thinker, plan: Plan, c: Tensor, y: Tensor, z: Tensor, rounds: int, l_cycles: int
) -> None:
    """Advance `y` and `z` in place. All three tensors are contiguous and (batch, tokens, width)."""
    blocks = [BlockWeights.of(cast(Block, block), c.dtype) for block in thinker.L_level.layers]
    rope = rope_tables(c.shape[1], thinker.head_dim, c.device)
    c, y, z = c.flatten(0, 1), y.flatten(0, 1), z.flatten(0, 1)
    drive = torch.empty_like(c)  # y + c, which is constant over a round

    def network(name: str, h: Stream) -> Stream:
        with span(name):
            for weights in blocks:
                with span("block"):
                    h = block(plan, weights, rope, h)
        return h

    h = inject(Stream.unnormed(y, NORM_EPS), z, c=c, drive=drive)
    for _ in range(rounds):
        with span("round"):
            for _ in range(l_cycles - 1):
                h = inject(network("update z", h), drive)
            h = inject(network("update z", h), y, keep=z)
            h = inject(network("update y", h), z, keep=y, c=c, drive=drive)


def block(plan: Plan, weights: BlockWeights, rope: Rope, h: Stream) -> Stream:
    tokens, head_dim = len(rope[0]), 2 * rope[0].shape[1]
    qkv = project_qkv(h, weights.qkv, rope, plan.qkv).view(-1, tokens, 3, h.values.shape[1] // head_dim, head_dim)
    h = add_product(attend(qkv, plan.attention).view_as(h.values), weights.out, h, plan.out)
    del qkv  # the MLP's hidden layer takes over its memory, which is still in the L2 cache
    return add_product(gate(h, weights.gate_up, plan.gate_up), weights.down, h, plan.down)


def project_qkv(h: Stream, weight: Tensor, rope: Rope, tile: ProductTile | HopperTile) -> Tensor:
    if isinstance(tile, HopperTile):
        return hopper_products.qkv_rope(h, weight, *rope, tile)
    return qkv_rope(h, weight, *rope, tile)


def attend(qkv: Tensor, tile: AttentionTile | str) -> Tensor:
    if isinstance(tile, AttentionTile):
        return attention(qkv, tile)
    if tile == "flash":
        from flash_attn import flash_attn_qkvpacked_func

        return flash_attn_qkvpacked_func(qkv)
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).contiguous()


def gate(h: Stream, weight: Tensor, tile: ProductTile | HopperTile) -> Tensor:
    return hopper_products.swiglu(h, weight, tile) if isinstance(tile, HopperTile) else swiglu(h, weight, tile)


def add_product(x: Tensor, weight: Tensor, h: Stream, tile: ProductTile | HopperTile) -> Stream:
    if isinstance(tile, HopperTile):
        return hopper_products.residual_product(x, weight, h, tile)
    return residual_product(x, weight, h, tile)


def _aligned(weight: Tensor) -> Tensor:
    """TMA needs 16-byte alignment, which a view into a flat parameter buffer may lack."""
    return weight.clone() if weight.data_ptr() % 16 else weight
