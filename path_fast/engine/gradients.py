"""A network call that autograd can go back through: the fused forward kernels, three backward ones, and cuBLAS."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils import _pytree as pytree

from ..kernels import hopper_products
from ..kernels.attention_backward import attention_backward
from ..kernels.deferred_norm import Stream
from ..kernels.inject import finish_norm
from ..kernels.norm_backward import norm_backward
from ..kernels.swiglu_backward import swiglu_backward
from ..kernels.tiles import SWIGLU_BACKWARD_TILE, HopperTile, ProductTile
from ..reference.blocks import NORM_EPS, Network, Rope
from .plan import Plan
from .ranges import span
from .recursion import Activations, BlockWeights, block, weights_of


def obstacle(c: Tensor, head_dim: int) -> str | None:
    """`attention_backward` holds a whole head in shared memory."""
    if c.shape[1] > 128 or head_dim > 64 or (c.is_cuda and c.dtype == torch.float32):
        return "the fused backward pass takes up to 128 tokens and heads of up to 64 channels, in 16 bits"
    if c.is_cuda and torch.cuda.get_device_properties(c.device).shared_memory_per_multiprocessor <= 112 * 1024:
        return "the fused backward pass needs 112 KB of shared memory, and this card has less"
    return None


def network_call(plan: Plan, network: Network, state: Tensor, injection: Tensor, rope: Rope) -> Tensor:
    """`network(state, injection, rope)`."""
    weights = (weight for block in weights_of(network, state.dtype) for weight in block)
    return _Blocks.apply(plan, rope, (state + injection).contiguous(), *weights)


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, rope: Rope, x: Tensor, *weights: Tensor) -> Tensor:
        h, tape = Stream.unnormed(x.flatten(0, 1), NORM_EPS), list[Activations]()
        blocks = [BlockWeights(*weights[first : first + 4]) for first in range(0, len(weights), 4)]
        for block_weights in blocks:
            with span("block"):
                h = block(plan, block_weights, rope, h, tape)
        ctx.plan, (ctx.leaves, ctx.structure) = plan, pytree.tree_flatten((blocks, tape, rope, h))
        ctx.save_for_backward(*(leaf if isinstance(leaf, Tensor) else None for leaf in ctx.leaves))
        ctx.leaves = [None if isinstance(leaf, Tensor) else leaf for leaf in ctx.leaves]
        out = torch.empty_like(x)
        finish_norm(h, out.flatten(0, 1))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        leaves = [leaf if saved is None else saved for leaf, saved in zip(ctx.leaves, ctx.saved_tensors, strict=True)]
        blocks, tape, rope, last = pytree.tree_unflatten(leaves, ctx.structure)
        weight_grads: list[Tensor] = []
        with torch.autocast("cuda", enabled=False):
            grad = norm_backward(last, given.contiguous().flatten(0, 1))
            for weights, activations in zip(reversed(blocks), reversed(tape), strict=True):
                with span("block backward"):
                    grad, weight_grads[:0] = _block_backward(ctx.plan, weights, rope, activations, grad)
        return None, None, grad.view_as(given), *weight_grads


def _block_backward(plan: Plan, weights: Any, rope: Rope, saved: Any, grad: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
    """Gradients here are those of raw sums. The kernels apply each norm's factor, so the products are plain ones."""
    down = grad.T @ saved.hidden
    gates = gate_backward(saved.middle, weights.gate_up, grad @ weights.down, plan.gate_up)
    gate_up = gates.T @ saved.middle.values
    grad = norm_backward(saved.middle, grad, gates @ weights.gate_up)
    out = grad.T @ saved.mixed
    heads = attention_backward(saved.qkv, grad @ weights.out, saved.given, *rope)
    return norm_backward(saved.given, grad, heads @ weights.qkv), (heads.T @ saved.given.values, out, gate_up, down)


def gate_backward(h: Stream, weight: Tensor, grad: Tensor, forward_tile: ProductTile | HopperTile) -> Tensor:
    if isinstance(forward_tile, HopperTile):
        return hopper_products.swiglu_backward(h, weight, grad, SWIGLU_BACKWARD_TILE)
    return swiglu_backward(h, weight, grad, ProductTile(64, 128, 32, warps=4, stages=3))
