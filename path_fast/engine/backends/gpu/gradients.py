"""One network call and its backward pass: the fused forward kernels, the backward ones, and cuBLAS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....kernels import hopper_products
from ....kernels.attention_backward import attention_backward, holds_a_head
from ....kernels.deferred_norm import Stream
from ....kernels.inject import finish_norm
from ....kernels.long_attention_backward import long_attention_backward
from ....kernels.norm_backward import norm_backward
from ....kernels.swiglu_backward import swiglu_backward
from ....kernels.tiles import SWIGLU_BACKWARD_TILE, HopperTile, ProductTile
from ....kernels.token_mlp_backward import token_mlp_backward
from ...core import Core
from ...ranges import span
from .plan import FP32_TILE, Plan, Product, mixer_tile
from .recursion import Activations, block, blocks_of, damping_of


class _Taped(NamedTuple):
    """One block's part of the tape, which an operator can return only as a flat list."""

    mixing: Tensor
    mixed: Tensor
    middle: Tensor
    middle_squares: Tensor
    hidden: Tensor
    out: Tensor
    out_squares: Tensor


def forward(core: Core, plan: Plan, x: Tensor, state: Tensor | None, seed: Tensor | None, taped: bool) -> list[Tensor]:
    """The network's result for the contiguous x = state + injection, followed by what `backward` reads."""
    h, tape = Stream.unnormed(x.flatten(0, 1), core.eps), list[Tensor]()
    for weights in blocks_of(core.weights, x.dtype):
        kept = list[Activations]()
        with span("block"):
            h = block(plan, weights, core, x.shape[1], h, kept if taped else None)
        for mixing, mixed, middle, hidden in kept:
            tape += _Taped(mixing, mixed, *_summed(middle), hidden, *_summed(h))  # type: ignore[arg-type]
    out = torch.empty_like(x)
    finish_norm(h, out.flatten(0, 1), damping_of(core, state, seed))
    return [out, *tape]


def _summed(h: Stream) -> tuple[Tensor, Tensor]:
    """With one part, so that the tape's shapes do not depend on the tiles."""
    return h.values, h.squares.sum(1, keepdim=True) if h.parts > 1 else h.squares


def backward(core: Core, plan: Plan, x: Tensor, tape: Sequence[Tensor], grad: Tensor) -> list[Tensor]:
    """From the gradient of the last block's output to those of x and of each weight."""
    size = len(_Taped._fields)
    records = [_Taped(*tape[first : first + size]) for first in range(0, len(tape), size)]
    streams = [Stream.unnormed(x.flatten(0, 1), core.eps), *(Stream(r.out, r.out_squares, core.eps) for r in records)]
    weight_grads: list[Tensor] = []
    grad = norm_backward(streams.pop(), grad.flatten(0, 1))
    for weights, taped in zip(reversed(blocks_of(core.weights, x.dtype)), reversed(records), strict=True):
        middle = Stream(taped.middle, taped.middle_squares, core.eps)
        saved = Activations(taped.mixing, taped.mixed, middle, taped.hidden)
        with span("block backward"):
            grad, weight_grads[:0] = _block_backward(plan, weights, core, streams.pop(), saved, grad)
    return [grad.view_as(x), *weight_grads]


def _block_backward(
    plan: Plan, weights: Any, core: Core, given: Stream, saved: Any, grad: Tensor
) -> tuple[Tensor, Sequence[Tensor]]:
    """Gradients here are those of raw sums. The kernels apply each norm's factor, so the products are plain ones."""
    down = grad.T @ saved.hidden
    gates = gate_backward(saved.middle, weights.gate_up, grad @ weights.down, plan.gate_up)
    gate_up = gates.T @ saved.middle.values
    if core.cos is None or core.sin is None:
        grad = torch.addmm(grad, gates, weights.gate_up)
        del gates
        tile = mixer_tile(grad, backward=True)
        grad, *mixer = token_mlp_backward(given, *weights[:2], saved.middle.values, saved.mixing, grad, tile)  # type: ignore[call-arg]
        return norm_backward(given, grad), (*mixer, gate_up, down)

    grad = norm_backward(saved.middle, grad, gates @ weights.gate_up)
    del gates
    out, mixed_grad = grad.T @ saved.mixed, grad @ weights.out
    tokens, head_dim = len(core.cos), 2 * core.cos.shape[1]
    qkv = saved.mixing.view(-1, tokens, 3, saved.mixed.shape[1] // head_dim, head_dim)
    if holds_a_head(qkv):
        heads = attention_backward(qkv, mixed_grad, given, core.cos, core.sin)
    else:
        heads = long_attention_backward(qkv, saved.mixed, mixed_grad, given, core.cos, core.sin)
    return norm_backward(given, grad, heads @ weights.into), (heads.T @ given.values, out, gate_up, down)


def gate_backward(h: Stream, weight: Tensor, grad: Tensor, forward_tile: Product) -> Tensor:
    if isinstance(forward_tile, HopperTile):
        return hopper_products.swiglu_backward(h, weight, grad, SWIGLU_BACKWARD_TILE)
    tile = FP32_TILE if grad.dtype == torch.float32 else ProductTile(64, 128, 32, warps=4, stages=3)
    return swiglu_backward(h, weight, grad, tile)
