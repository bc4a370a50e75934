"""The CPU engine's operators for a Thinker with groups. Its round with a gradient is one call each way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ....kernels.cpu import groups, library
from ....reference import State, Thinker
from ...core import group_network_of
from .check import checked_for_groups
from .ops import plain_operator


def rounds(thinker: Thinker, c: Tensor, state: State, count: int, l_cycles: int) -> State:
    return State(*_rounds(c, *state, thinker.places(c), *group_network_of(thinker.L_level), count, l_cycles))


def last_round(thinker: Thinker, c: Tensor, state: State, l_cycles: int) -> State:
    return State(*_last_round(c, *state, thinker.places(c), *group_network_of(thinker.L_level), 1, l_cycles))


def _think(
    c: Tensor,
    y: Tensor,
    z: Tensor,
    regions: Tensor,
    weights: list[Tensor],
    columns: int,
    eps: float,
    count: int,
    l_cycles: int,
) -> tuple[Tensor, Tensor]:
    return groups.think(checked_for_groups(), groups.Network(weights, columns, eps), c, y, z, regions, count, l_cycles)


_rounds = plain_operator("path_fast::cpu_group_rounds")(_think)
_last_round = torch.library.custom_op("path_fast::cpu_group_round", _think, mutates_args=(), device_types="cpu")


@_last_round.register_fake
def _fake(c: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return c.new_empty(c.shape), c.new_empty(c.shape)


torch.library.register_fake("path_fast::cpu_group_rounds")(_fake)


@plain_operator("path_fast::cpu_group_backward")
def _backward(given: list[Tensor], weights: list[Tensor], columns: int, eps: float, l_cycles: int) -> list[Tensor]:
    c, y, z, regions, *grads = given
    return groups.backward(library.current(), groups.Network(weights, columns, eps), c, y, z, regions, l_cycles, *grads)


@torch.library.register_fake("path_fast::cpu_group_backward")
def _(given: list[Tensor], weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (given[0], *weights)]


def _keep(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    c, y, z, regions, weights, columns, eps, _, l_cycles = inputs
    ctx.save_for_backward(c, y, z, regions, *weights)
    ctx.numbers = (columns, eps, l_cycles)


def _differentiate(ctx: Any, y_grad: Tensor, z_grad: Tensor) -> tuple[Any, ...]:
    """The state that a last round starts from is detached."""
    c, y, z, regions, *weights = ctx.saved_tensors
    c_grad, *weight_grads = _backward([c, y, z, regions, y_grad, z_grad], weights, *ctx.numbers)
    return c_grad, None, None, None, weight_grads, None, None, None, None


_last_round.register_autograd(_differentiate, setup_context=_keep)
