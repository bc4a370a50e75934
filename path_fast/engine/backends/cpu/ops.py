"""The CPU engine's passes without a gradient as `torch.library` operators, which `torch.compile` takes whole.

Weights are packed, and kernels checked on first use, inside an operator: when it runs, and not while it is traced.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ....kernels.cpu import library, thinker
from ....kernels.cpu.thinker import Network
from .check import checked
from .precision import packed_for, precision_for

Result = TypeVar("Result")
_LIBRARY = torch.library.Library("path_fast", "FRAGMENT")


def plain_operator(name: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """It has no gradient of its own, and is spared `custom_op`'s wrappers, whose first call imports torch.compile."""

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
    kernels, (y_eps, y_step_size, y_noise_scale) = checked(precision), y_rule
    of_z = packed_for(kernels, Network(weights, cos, sin, eps, step_size, noise_scale), c, precision)
    of_y = of_z._replace(eps=y_eps, step_size=y_step_size, noise_scale=y_noise_scale)
    if y_weights:
        of_y = packed_for(kernels, of_y._replace(weights=y_weights), c, precision)
    return thinker.think(kernels, of_z, of_y, c, (y, z), count, l_cycles, 0 if seed is None else int(seed))


@torch.library.register_fake("path_fast::cpu_rounds")
def _(c: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return c.new_empty(c.shape), c.new_empty(c.shape)


@plain_operator("path_fast::cpu_apply")
def apply(x: Tensor, weights: list[Tensor], cos: Tensor | None, sin: Tensor | None, eps: float) -> Tensor:
    """The blocks of one network on x = state + injection."""
    precision = precision_for(library.current(), None, x.dtype)
    kernels = checked(precision)
    return thinker.apply(kernels, packed_for(kernels, Network(weights, cos, sin, eps), x, precision), x)


@torch.library.register_fake("path_fast::cpu_apply")
def _(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)
