"""The Thinker's recursion on fused kernels: five launches a block (three with MLP-T), and one between network calls.

Where the plan says so, all of it is a single launch instead.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ....kernels import epilogues, hopper_products, hopper_resident
from ....kernels.attention import attention, attention_to_fp8
from ....kernels.deferred_norm import Stream
from ....kernels.hopper_products import Matrix
from ....kernels.inject import Damping, inject
from ....kernels.qkv_rope import qkv_rope
from ....kernels.quantized import Quantized
from ....kernels.residual_product import residual_product
from ....kernels.swiglu import swiglu
from ....kernels.tiles import AttentionTile, HopperTile
from ....kernels.token_mlp import token_mlp
from ....reference.blocks import Rope
from ...core import Core
from ...ranges import span
from .layout import dense
from .plan import Plan, Product, mixer_tile


class BlockWeights(NamedTuple):
    into: Matrix  # these two are the token mixer's: QKV and the output projection, or MLP-T's gate and up, and down
    out: Matrix
    gate_up: Matrix
    down: Matrix


class Activations(NamedTuple):
    """What a block's backward pass reads, besides the block's input."""

    mixing: Tensor  # QKV, or the factors of MLP-T's norm
    mixed: Matrix  # attention's result; empty for MLP-T
    middle: Stream
    hidden: Matrix


def blocks_of(weights: Sequence[Tensor], dtype: torch.dtype, fp8: str | None = None) -> list[BlockWeights]:
    """Any cast is part of the graph, so nothing can go stale."""
    quantized = itertools.cycle((fp8 == "all", fp8 == "all", fp8 is not None, fp8 is not None))
    matrices = [Quantized.of(w, w.shape[1]) if next(quantized) else dense(w.to(dtype)) for w in weights]
    return [BlockWeights(*matrices[first : first + 4]) for first in range(0, len(matrices), 4)]


def damping_of(core: Core, state: Tensor | None, seed: Tensor | None, call: int = 0) -> Damping:
    return Damping(state if core.step_size != 1 else None, core.step_size, core.noise_scale, seed, call)


@torch.no_grad()
def recurse(
    core: Core,
    plan: Plan,
    c: Tensor,
    y: Tensor,
    z: Tensor,
    rounds: int,
    l_cycles: int,
    h_weights: Sequence[Tensor] = (),
    seed: Tensor | None = None,
) -> None:
    """Advance `y` and `z` in place. All three tensors are contiguous and (batch, tokens, width).

    `h_weights` are those of y's own network, if it has one, and `seed` is that of the noise, if there is any.
    """
    z_blocks = blocks_of(core.weights, c.dtype, plan.fp8)
    if plan.resident and not h_weights:
        matrices = cast(list[Tensor], [matrix for weights in z_blocks for matrix in weights])
        return hopper_resident.recurse(matrices, cast(Rope, (core.cos, core.sin)), core.eps, c, y, z, rounds, l_cycles)
    y_blocks = blocks_of(h_weights, c.dtype, plan.fp8) or z_blocks
    tokens, calls = c.shape[1], itertools.count()
    c, y, z = c.flatten(0, 1), y.flatten(0, 1), z.flatten(0, 1)
    drive = torch.empty_like(c)  # y + c, which is constant over a round
    add = functools.partial(inject, fp8_copy=plan.fp8 == "all")

    def update(state: Tensor, h: Stream, next_injection: Tensor, **stores: Tensor | None) -> Stream:
        with span("update z" if state is z else "update y"):
            for weights in z_blocks if state is z else y_blocks:
                with span("block"):
                    h = block(plan, weights, core, tokens, h)
        return add(h, next_injection, damping=damping_of(core, state, seed, next(calls)), **stores)  # type: ignore[arg-type]

    h = add(Stream.unnormed(y, core.eps), z, c=c, drive=drive)
    for _ in range(rounds):
        with span("round"):
            for _ in range(l_cycles - 1):
                h = update(z, h, drive, keep=z if core.step_size != 1 else None)  # only damping reads this z again
            h = update(z, h, y, keep=z)
            h = update(y, h, z, keep=y, c=c, drive=drive)


def block(
    plan: Plan, weights: BlockWeights, core: Core, tokens: int, h: Stream, tape: list[Activations] | None = None
) -> Stream:
    mixed: Matrix
    if core.cos is None or core.sin is None:
        gate_up, down = cast(tuple[Tensor, Tensor], weights[:2])
        middle, mixing = token_mlp(h, gate_up, down, tokens, mixer_tile(down))
        mixed = h.values.new_empty(len(h.values), 0)
    else:
        mixing = project_qkv(h, weights.into, (core.cos, core.sin), plan.qkv)
        qkv = mixing.view(len(mixing) // tokens, tokens, 3, -1, 2 * core.cos.shape[1])
        if plan.fp8 == "all":
            mixed = attention_to_fp8(qkv, cast(AttentionTile, plan.attention))
        else:
            mixed = attend(qkv, plan.attention).view(len(mixing), -1)
        middle = add_product(mixed, weights.out, h, plan.out, fp8_copy=plan.fp8 is not None)
        del qkv
    if tape is None:
        del mixing, mixed  # the MLP's hidden layer takes over their memory, which is still in the L2 cache
    hidden = gate(middle, weights.gate_up, plan.gate_up)
    if tape is not None:
        tape.append(Activations(mixing, mixed, middle, hidden))
    return add_product(hidden, weights.down, middle, plan.down, fp8_copy=plan.fp8 == "all")


def project_qkv(h: Stream, weight: Matrix, rope: Rope, tile: Product) -> Tensor:
    if isinstance(tile, HopperTile):
        return hopper_products.qkv_rope(h, weight, *rope, tile)
    if isinstance(tile, str):
        return epilogues.qkv_rope(h, cast(Tensor, weight), *rope)
    return qkv_rope(h, cast(Tensor, weight), *rope, tile)


def attend(qkv: Tensor, tile: AttentionTile | str) -> Tensor:
    if isinstance(tile, AttentionTile):
        return attention(qkv, tile)
    if tile == "flash":
        from flash_attn import flash_attn_qkvpacked_func

        return flash_attn_qkvpacked_func(qkv)
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).contiguous()


def gate(h: Stream, weight: Matrix, tile: Product) -> Matrix:
    if isinstance(tile, HopperTile):
        return hopper_products.swiglu(h, weight, tile)
    if isinstance(tile, str):
        return epilogues.swiglu(h, cast(Tensor, weight))
    return swiglu(h, cast(Tensor, weight), tile)


def add_product(x: Matrix, weight: Matrix, h: Stream, tile: Product, fp8_copy: bool = False) -> Stream:
    if isinstance(tile, HopperTile):
        return hopper_products.residual_product(x, weight, h, tile, fp8_copy)
    if isinstance(tile, str):
        return epilogues.residual_product(cast(Tensor, x), cast(Tensor, weight), h)
    return residual_product(cast(Tensor, x), cast(Tensor, weight), h, tile)
