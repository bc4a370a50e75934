"""The CPU engine's passes as `torch.library` operators, which `torch.compile` takes whole.

Weights are packed, and kernels checked on first use, inside an operator: when it runs, and not while it is traced.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ....kernels.cpu import library, thinker
from ....kernels.cpu.thinker import Network
from .check import checked

Result = TypeVar("Result")
_LIBRARY = torch.library.Library("path_fast", "FRAGMENT")


def precision_for(kernels: library.Library, asked: str | None, dtype: torch.dtype) -> str:
    """Unless one is asked for, compute follows the input's dtype as far as the processor does."""
    return asked or ("bf16" if dtype == torch.bfloat16 and kernels.instruction_set.has_bf16 else "fp32")


def plain_operator(name: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """For one without a gradient. It is spared `custom_op`'s wrappers, whose first call imports torch.compile."""

    def register(function: Callable[..., Result]) -> Callable[..., Result]:
        _LIBRARY.define(name.partition("::")[2] + torch.library.infer_schema(function, mutates_args=()))
        _LIBRARY.impl(name, function, "CPU")
        return getattr(torch.ops.path_fast, name.partition("::")[2]).default

    return register


@plain_operator("path_fast::cpu_rounds")
def rounds(
    c: Tensor,
    y: Tensor,
    z: Tensor,
    seed: Tensor | None,
    count: int,
    l_cycles: int,
    precision: str | None,
    y_weights: list[Tensor],
    y_rule: list[float],
    weights: list[Tensor],
    cos: Tensor | None,
    sin: Tensor | None,
    eps: float,
    step_size: float,
    noise_scale: float,
) -> tuple[Tensor, Tensor]:
    """Rounds without a gradient. y has weights of its own or none, and an eps, a step size and a noise scale."""
    precision = precision_for(library.current(), precision, c.dtype)
    y_eps, y_step_size, y_noise_scale = y_rule
    of_z, of_y = (
        Network(weights, cos, sin, eps, step_size, noise_scale),
        Network(y_weights or weights, cos, sin, y_eps, y_step_size, y_noise_scale),
    )
    return thinker.think(
        checked(precision), precision, of_z, of_y, c, (y, z), count, l_cycles, 0 if seed is None else int(seed)
    )


@torch.library.register_fake("path_fast::cpu_rounds")
def _(c: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return c.new_empty(c.shape), c.new_empty(c.shape)


@plain_operator("path_fast::cpu_apply")
def apply(x: Tensor, weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float) -> Tensor:
    """The blocks of one network on x = state + injection."""
    precision = precision_for(library.current(), None, x.dtype)
    return thinker.apply(checked(precision), precision, Network(weights, cos, sin, eps), x)


@torch.library.register_fake("path_fast::cpu_apply")
def _(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@torch.library.custom_op("path_fast::cpu_forward", mutates_args=(), device_types="cpu")
def forward(
    x: Tensor, weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """The same with a gradient: the result, and the tape."""
    return thinker.forward(checked("fp32"), Network(weights, cos, sin, eps), x)


@forward.register_fake
def _(x: Tensor, weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), thinker.empty_tape(library.current(), Network(weights, cos, sin), x)


@torch.library.custom_op("path_fast::cpu_backward", mutates_args=(), device_types="cpu")
def _backward(
    grad: Tensor, tape: Tensor, weights: list[Tensor], cos: Tensor | None, sin: Tensor | None
) -> list[Tensor]:
    return thinker.backward(library.current(), Network(weights, cos, sin), tape, grad)


@_backward.register_fake
def _(grad: Tensor, tape: Tensor, weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (grad, *weights)]


def _keep(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    (_x, weights, cos, sin, _eps), (_result, tape) = inputs, output
    ctx.save_for_backward(tape, cos, sin, *weights)
    ctx.mark_non_differentiable(tape)
    ctx.set_materialize_grads(False)  # or autograd would fill a gradient with zeros for the tape


def _differentiate(ctx: Any, grad: Tensor, _: None) -> tuple[Any, ...]:
    tape, cos, sin, *weights = ctx.saved_tensors
    x_grad, *weight_grads = _backward(grad, tape, weights, cos, sin)
    return x_grad, weight_grads, None, None, None


forward.register_autograd(_differentiate, setup_context=_keep)
