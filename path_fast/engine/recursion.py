"""The Thinker's recursion on fused kernels: five launches a block, and one between network calls."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference
from ..kernels import hopper_products
from ..kernels.attention import attention, attention_to_fp8
from ..kernels.deferred_norm import Stream
from ..kernels.hopper_products import Matrix
from ..kernels.inject import inject
from ..kernels.qkv_rope import qkv_rope
from ..kernels.quantized import Quantized
from ..kernels.residual_product import residual_product
from ..kernels.swiglu import swiglu
from ..kernels.tiles import AttentionTile, HopperTile, ProductTile
from ..reference.blocks import NORM_EPS, Block, Linear, Network, Rope, rope_tables
from .plan import Plan
from .ranges import span


class BlockWeights(NamedTuple):
    qkv: Matrix
    out: Matrix
    gate_up: Matrix
    down: Matrix


class Activations(NamedTuple):
    """What a block's backward pass reads."""

    given: Stream
    qkv: Tensor
    mixed: Matrix
    middle: Stream
    hidden: Matrix


def weights_of(network: Network, dtype: torch.dtype, fp8: str | None = None) -> list[BlockWeights]:
    """The kernels read the reference's own layout. Any cast is part of the graph, so nothing can go stale."""

    def prepared(layer: Linear, quantized: bool) -> Matrix:
        if quantized:
            return Quantized.of(layer.weight, layer.weight.shape[1])
        weight = layer.weight.to(dtype).contiguous()
        return weight.clone() if weight.data_ptr() % 16 else weight  # TMA's alignment, which a view may lack

    return [
        BlockWeights(
            *(prepared(layer, fp8 == "all") for layer in (block.self_attn.qkv_proj, block.self_attn.o_proj)),
            *(prepared(layer, fp8 is not None) for layer in (block.mlp.gate_up_proj, block.mlp.down_proj)),
        )
        for block in cast(Iterable[Block], network.layers)
    ]


@torch.no_grad()
def recurse(
    thinker: reference.Thinker, plan: Plan, c: Tensor, y: Tensor, z: Tensor, rounds: int, l_cycles: int
) -> None:
    """Advance `y` and `z` in place. All three tensors are contiguous and (batch, tokens, width)."""
    blocks = weights_of(thinker.L_level, c.dtype, plan.fp8)
    rope = rope_tables(c.shape[1], thinker.head_dim, c.device)
    c, y, z = c.flatten(0, 1), y.flatten(0, 1), z.flatten(0, 1)
    drive = torch.empty_like(c)  # y + c, which is constant over a round
    add = functools.partial(inject, fp8_copy=plan.fp8 == "all")

    def network(name: str, h: Stream) -> Stream:
        with span(name):
            for weights in blocks:
                with span("block"):
                    h = block(plan, weights, rope, h)
        return h

    h = add(Stream.unnormed(y, NORM_EPS), z, c=c, drive=drive)
    for _ in range(rounds):
        with span("round"):
            for _ in range(l_cycles - 1):
                h = add(network("update z", h), drive)
            h = add(network("update z", h), y, keep=z)
            h = add(network("update y", h), z, keep=y, c=c, drive=drive)


def block(plan: Plan, weights: BlockWeights, rope: Rope, h: Stream, tape: list[Activations] | None = None) -> Stream:
    tokens, head_dim = len(rope[0]), 2 * rope[0].shape[1]
    qkv = project_qkv(h, weights.qkv, rope, plan.qkv).view(-1, tokens, 3, h.values.shape[1] // head_dim, head_dim)
    if plan.fp8 == "all":
        mixed: Matrix = attention_to_fp8(qkv, cast(AttentionTile, plan.attention))
    else:
        mixed = attend(qkv, plan.attention).view_as(h.values)
    middle = add_product(mixed, weights.out, h, plan.out, fp8_copy=plan.fp8 is not None)
    if tape is None:
        del qkv, mixed  # the MLP's hidden layer takes over their memory, which is still in the L2 cache
    hidden = gate(middle, weights.gate_up, plan.gate_up)
    if tape is not None:
        tape.append(Activations(h, qkv, mixed, middle, hidden))
    return add_product(hidden, weights.down, middle, plan.down, fp8_copy=plan.fp8 == "all")


def project_qkv(h: Stream, weight: Matrix, rope: Rope, tile: ProductTile | HopperTile) -> Tensor:
    if isinstance(tile, HopperTile):
        return hopper_products.qkv_rope(h, weight, *rope, tile)
    return qkv_rope(h, cast(Tensor, weight), *rope, tile)


def attend(qkv: Tensor, tile: AttentionTile | str) -> Tensor:
    if isinstance(tile, AttentionTile):
        return attention(qkv, tile)
    if tile == "flash":
        from flash_attn import flash_attn_qkvpacked_func

        return flash_attn_qkvpacked_func(qkv)
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).contiguous()


def gate(h: Stream, weight: Matrix, tile: ProductTile | HopperTile) -> Matrix:
    if isinstance(tile, HopperTile):
        return hopper_products.swiglu(h, weight, tile)
    return swiglu(h, cast(Tensor, weight), tile)


def add_product(x: Matrix, weight: Matrix, h: Stream, tile: ProductTile | HopperTile, fp8_copy: bool = False) -> Stream:
    if isinstance(tile, HopperTile):
        return hopper_products.residual_product(x, weight, h, tile, fp8_copy)
    return residual_product(cast(Tensor, x), cast(Tensor, weight), h, tile)
