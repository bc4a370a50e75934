"""What a solve costs: 2 FLOPs to a multiply-add, in convolutions, products and attention only."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils import _pytree as pytree

from ..engine.flops import supervision_step_flops
from ..reference import painter
from ..reference.code_encoder import CodeEncoder
from ..reference.couplings import Coupling
from .modules import SteeringModules
from .schedule import Schedule, null_thinks

Result = TypeVar("Result")


class Flops(NamedTuple):
    """For one puzzle."""

    authors: float  # as the paper counts: every branch of guidance runs in full
    executed: float  # what the pipeline runs, less the rows and tiles that pad its kernels


class PartFlops(NamedTuple):
    """One pass of one sample through each part."""

    encoder: int
    supervision_step: int
    adapter: int
    descend: int
    ascend: int
    reading: int = 0  # the part of `encoder` that only the puzzle enters, if that runs once in a solve


def count_parts(steering: SteeringModules, unet: Any, conditions: painter.Conditions | None = None) -> PartFlops:
    """Counted on weightless twins, so it takes no memory and does not depend on the backend."""
    if steering.config.hint is not None:
        raise ValueError("FLOPs are not counted for a model with a hint")
    a_step = supervision_step_flops(steering.thinker, steering.encoder.length)
    with torch.device("meta"), torch.no_grad():
        steering, unet = _twin(steering), None if unet is None else _twin(unet)
        thinker, t = steering.thinker, torch.zeros(1, dtype=torch.int64)
        x = torch.zeros(1, *steering.picture_shape)
        c, encoder = _count(steering.encoder, torch.zeros(1, *steering.puzzle_shape), x, t)
        reads_once = isinstance(steering.encoder, CodeEncoder)
        reading = _count(steering.encoder, x, None, t)[1] if reads_once else 0
        cue, seeing = _count(steering.adapter.cue, thinker.lm_head(c), x)
        controls, adapter = _count(steering.adapter, cue)
        if isinstance(steering.adapter, Coupling):  # no part of the painting is shared between branches
            _, whole = _count(steering.adapter.paint, unet, controls, x, t)
            return PartFlops(encoder, a_step, adapter, 0, whole, reading)
        conditions = pytree.tree_map_only(
            torch.Tensor, lambda given: given.to("meta", x.dtype if given.is_floating_point() else None), conditions
        )
        trunk, descend = _count(painter.descend, unet, painter.as_patches(x, steering.adapter.patch), t, conditions)
        _, ascend = _count(painter.ascend, unet, trunk, controls, steering.adapter.timestep_mlp(t))
    return PartFlops(encoder, a_step, seeing + adapter, descend, ascend, reading)


def count_solve(parts: PartFlops, schedule: Schedule, guided: bool, batch: int, encoder_sees_t: bool) -> Flops:
    def thinking(thinks: tuple[int, ...], once_a_think: int) -> int:
        return sum(once_a_think + n_sup * parts.supervision_step for n_sup in thinks if n_sup > 0)

    def as_executed(thinks: tuple[int, ...]) -> int:
        return parts.reading + thinking(thinks, parts.encoder - parts.reading + parts.adapter)

    steps, branches = len(schedule.thinks), 1 + guided
    one_branch = thinking(schedule.thinks, parts.encoder) + steps * (parts.adapter + parts.descend + parts.ascend)
    null = as_executed(null_thinks(schedule, encoder_sees_t)) / batch if guided else 0
    executed = as_executed(schedule.thinks) + null + steps * (parts.descend + branches * parts.ascend)
    return Flops(branches * one_branch, executed)


def _twin(model: Any) -> Any:
    # diffusers lists positional arguments among those left at their defaults, and `from_config` would drop them.
    return model.from_config({**model.config, "_use_default_values": []})


def _count(function: Callable[..., Result], *args: Any) -> tuple[Result, int]:
    from torch.utils.flop_counter import FlopCounterMode  # which may import Triton

    with FlopCounterMode(display=False) as counter:
        return function(*args), counter.get_total_flops()
