"""Calls of a network with a gradient, as `torch.library` operators: one alone, or all those of a round.

A round hashes the weights once, keeps its states in fp32, and adds to one gradient of each weight. The backward pass
gets the weights' fingerprint from the forward pass, and finds their packing by it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ....kernels.cpu import library, thinker
from ....kernels.cpu.thinker import Network
from ....reference import State
from ...core import Core
from .check import checked
from .precision import precision_for


@torch.library.custom_op("path_fast::cpu_forward", mutates_args=(), device_types="cpu")
def _forward(
    inputs: list[Tensor], weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float, l_cycles: int
) -> list[Tensor]:
    """From x to [f(x)], or with `l_cycles` from c, y and z to [y, z]. The fingerprint and each call's tape follow."""
    like = inputs[0]
    kernels = checked(precision := precision_for(library.current(), None, like.dtype))
    network = Network(weights, cos, sin, eps).trainable(kernels, like, precision)
    tapes = [thinker.empty_tape(kernels, network, like, precision) for _ in range(l_cycles + 1)]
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


@_forward.register_fake
def _(
    inputs: list[Tensor], weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float, l_cycles: int
) -> list[Tensor]:
    like, kernels = inputs[0], library.current()
    network, precision = Network(weights, cos, sin), precision_for(kernels, None, like.dtype)
    results = [like.new_empty(like.shape) for _ in range(2 if l_cycles else 1)]
    tapes = [thinker.empty_tape(kernels, network, like, precision) for _ in range(l_cycles + 1)]
    return [*results, like.new_empty(16, dtype=torch.uint8), *tapes]


@torch.library.custom_op("path_fast::cpu_backward", mutates_args=(), device_types="cpu")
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


@_backward.register_fake
def _(grads: list[Tensor], fingerprint: Tensor, tapes: list[Tensor], weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (grads[0], *weights)]


def _keep(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    given, weights, cos, sin, _eps, l_cycles = inputs
    kept = output[-l_cycles - 2 :]
    ctx.save_for_backward(cos, sin, *kept, *weights)
    ctx.inputs, ctx.results, ctx.tapes = len(given), len(output) - len(kept), l_cycles + 1
    ctx.mark_non_differentiable(*kept)
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient with zeros for each tape


def _differentiate(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    cos, sin, fingerprint, *rest = ctx.saved_tensors
    like = next(grad for grad in grads if grad is not None)
    given = [torch.zeros_like(like) if grad is None else grad for grad in grads[: ctx.results]]
    first, *weight_grads = _backward(given, fingerprint, rest[: ctx.tapes], rest[ctx.tapes :], cos, sin)
    return [first, *[None] * (ctx.inputs - 1)], weight_grads, None, None, None, None


_forward.register_autograd(_differentiate, setup_context=_keep)


def call(x: Tensor, core: Core) -> Tensor:
    """The blocks alone, without damping or noise."""
    return _forward([x], core.weights, core.cos, core.sin, core.eps, 0)[0]


def a_round(c: Tensor, state: State, l_cycles: int, core: Core) -> State:
    """Of one network without damping or noise, from a state that carries no gradient."""
    return State(*_forward([c, *state], core.weights, core.cos, core.sin, core.eps, l_cycles)[:2])
