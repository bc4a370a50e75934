"""Calls of a network with a gradient, as `torch.library` operators: one alone, or all those of a round.

A round hashes the weights once, keeps its states in fp32, and adds to one gradient of each weight. The backward pass
gets the weights' fingerprint from the forward pass, and finds their packing by it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ....kernels.cpu import library, thinker
from ....kernels.cpu.recycling import recycled
from ....kernels.cpu.thinker import Network
from ....reference import State
from ...core import Core
from .check import checked
from .ops import plain_operator
from .precision import precision_for


@plain_operator("path_fast::cpu_forward")
def _forward(
    inputs: list[Tensor], weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float, l_cycles: int
) -> list[Tensor]:
    """From x to [f(x)], or with `l_cycles` from c, y and z to [y, z]. The fingerprint and each call's tape follow."""
    like = inputs[0]
    kernels = checked(precision := precision_for(library.current(), None, like.dtype))
    network = Network(weights, cos, sin, eps).trainable(kernels, like, precision)
    shape = thinker.tape_shape(kernels, network, like, precision)
    tapes = [recycled(*shape) for _ in range(l_cycles + 1)]
    if l_cycles:
        c, y, z = (each.float() for each in inputs)
        drive = y + c
        for tape in tapes[:-1]:
            z = thinker.forward(kernels, network, z + drive, tape)
        results = [thinker.forward(kernels, network, y + z, tapes[-1]), z]
    else:
        results = [thinker.forward(kernels, network, like, tapes[0])]
    assert network.kept is not None
    fingerprint = torch.tensor(list(network.kept.fingerprint), dtype=torch.uint8, device="cpu")
    return [*(result.to(like.dtype) for result in results), fingerprint, *tapes]


@torch.library.register_fake("path_fast::cpu_forward")
def _(
    inputs: list[Tensor], weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float, l_cycles: int
) -> list[Tensor]:
    like, kernels = inputs[0], library.current()
    network, precision = Network(weights, cos, sin), precision_for(kernels, None, like.dtype)
    results = [like.new_empty(like.shape) for _ in range(2 if l_cycles else 1)]
    shape = thinker.tape_shape(kernels, network, like, precision)
    tapes = [like.new_empty(shape, dtype=torch.float32) for _ in range(l_cycles + 1)]
    return [*results, like.new_empty(16, dtype=torch.uint8), *tapes]


@plain_operator("path_fast::cpu_backward")
def _backward(
    grads: list[Tensor],
    fingerprint: Tensor,
    tapes: list[Tensor],
    weights: list[Tensor],
    cos: Tensor | None,
    sin: Tensor | None,
) -> list[Tensor]:
    """From the gradients of the results to that of x or c, and to each weight's."""
    kernels, like, weight_grads = library.current(), grads[0], list[Tensor]()
    precision = precision_for(kernels, None, like.dtype)
    network = Network(weights, cos, sin).trainable(kernels, like, precision, bytes(fingerprint.tolist()))
    grad = total = thinker.backward(kernels, network, tapes[-1], like, weight_grads)
    if len(tapes) > 1:  # z reaches the result and the update of y; c reaches every update of z
        grad, total = grad + grads[1], torch.zeros_like(total)
        for tape in reversed(tapes[:-1]):
            total += (grad := thinker.backward(kernels, network, tape, grad, weight_grads))
    return [each.to(own.dtype) for each, own in zip((total, *weight_grads), (like, *weights), strict=True)]


@torch.library.register_fake("path_fast::cpu_backward")
def _(grads: list[Tensor], fingerprint: Tensor, tapes: list[Tensor], weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (grads[0], *weights)]


class _Differentiable(torch.autograd.Function):
    """`register_autograd` would do the same, and take as long as a small network does."""

    @staticmethod
    def forward(
        ctx: Any, cos: Tensor | None, sin: Tensor | None, eps: float, l_cycles: int, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.inputs, ctx.tapes = 3 if l_cycles else 1, l_cycles + 1
        inputs, weights = list(tensors[: ctx.inputs]), list(tensors[ctx.inputs :])
        outputs = _forward(inputs, weights, cos, sin, eps, l_cycles)
        ctx.save_for_backward(cos, sin, *outputs[-l_cycles - 2 :], *weights)
        return tuple(outputs[: -l_cycles - 2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin, fingerprint, *rest = ctx.saved_tensors
        first, *weight_grads = _backward(list(grads), fingerprint, rest[: ctx.tapes], rest[ctx.tapes :], cos, sin)
        return None, None, None, None, first, *[None] * (ctx.inputs - 1), *weight_grads


def call(x: Tensor, core: Core) -> Tensor:
    """The blocks alone, without damping or noise."""
    return _Differentiable.apply(core.cos, core.sin, core.eps, 0, x, *core.weights)[0]


def a_round(c: Tensor, state: State, l_cycles: int, core: Core) -> State:
    """Of one network without damping or noise, from a state that carries no gradient."""
    return State(*_Differentiable.apply(core.cos, core.sin, core.eps, l_cycles, c, *state, *core.weights))
