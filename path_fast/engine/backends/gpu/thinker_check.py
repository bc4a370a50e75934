"""The Thinker's first-use checks. They use random weights, so they test the kernels and not the caller's model."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ....kernels.launch import card
from ....reference import State, Thinker
from ...core import Core
from ...self_check import check_once, noise, worst_copy
from . import gradients
from .fp8 import emulated
from .layout import core_of, number_format
from .plan import Plan, plan_for
from .recursion import recurse

_TALLEST_TILE = 128


class Architecture(NamedTuple):
    """What decides, with the plan, which variants of the kernels are compiled."""

    tokens: int
    width: int
    inner: int
    heads: int  # 0 for MLP-T
    mixer_inner: int
    eps: float
    step_size: float

    @classmethod
    def of(cls, core: Core, like: Tensor) -> "Architecture":
        _, out, _, down = core.weights[:4]
        heads, mixer_inner = (0, len(out)) if core.cos is None else (out.shape[1] // (2 * core.cos.shape[1]), 0)
        return cls(like.shape[1], like.shape[2], down.shape[1], heads, mixer_inner, core.eps, core.step_size)


def checked_plan(
    core: Core, like: Tensor, backend: str, attention: str | None, fp8: str | None = None, backward: bool = False
) -> Plan:
    """The plan for inputs such as `like`, once its kernels have reproduced the reference on this machine."""
    plan, architecture = plan_for(core, like, backend, attention, fp8), Architecture.of(core, like)
    check_forward(plan._replace(resident=False, reference=False), architecture, like)
    if plan.resident:
        check_forward(plan, architecture, like)
    if backward:
        check_backward(plan, architecture, like)
    return plan


def check_forward(plan: Plan, architecture: Architecture, like: Tensor) -> None:
    """One short round, through the very kernels that `plan` names."""

    def run() -> tuple[Tensor, Tensor, Tensor]:
        probe, (c, y, z) = _probe(architecture, like), _inputs(like)
        network = emulated(probe.L_level, plan, probe.head_dim) if plan.fp8 else probe.L_level
        plain = probe._rounds(c, State(y, z), 1, 1, lambda _, *inputs: network(*inputs))
        exact = probe._rounds(c.double(), State(y.double(), z.double()), 1, 1)
        c, y, z = (part.repeat(copies, 1, 1) for part in (c, y, z))
        recurse(core_of(probe.L_level, probe.rope_tables(c)), plan, c, y, z, 1, 1)
        return worst_copy(y, exact.y), plain.y, exact.y

    copies = _copies(plan, like)
    check_once("Thinker", (plan, architecture, copies, number_format(like.dtype)), like, run)


def check_backward(plan: Plan, architecture: Architecture, like: Tensor) -> None:
    """The gradient of one network call's input, which passes through every backward kernel."""

    def run() -> tuple[Tensor, Tensor, Tensor]:
        probe, (x, given, _) = _probe(architecture._replace(step_size=1.0), like), _inputs(like)
        rope = probe.rope_tables(x)

        @torch.enable_grad()
        def plain(x: Tensor) -> Tensor:
            x = x.clone().requires_grad_()
            return torch.autograd.grad(probe.L_level(x, 0, rope), x, given.to(x.dtype))[0]

        core, many, exact = core_of(probe.L_level, rope), x.repeat(copies, 1, 1), plain(x.double())
        _, *tape = gradients.forward(core, plan, many, None, None, taped=True)
        fused = gradients.backward(core, plan, many, tape, given.repeat(copies, 1, 1))[0]
        return worst_copy(fused, exact), plain(x), exact

    copies = _copies(plan, like)
    check_once("backward pass", (plan, architecture, copies, number_format(like.dtype)), like, run)


def _copies(plan: Plan, like: Tensor) -> int:
    """Of the samples, to make a batch at least as large as the real one. PyTorch then has only the samples to compute.

    A persistent program's faults may show only from its second or third tile on. Beyond four, a batch reaches no more.
    """
    if not (like.is_cuda or any(getattr(tile, "persistent", False) for tile in plan)):
        return 1
    enough = 4 * _TALLEST_TILE * card(like.device).multiprocessors // like.shape[1] + 1
    return -(-min(1 << (len(like) - 1).bit_length(), enough) // _samples(like))


def _samples(like: Tensor) -> int:
    """Three, so that tiles straddle them. The interpreter is slow, and makes do with one."""
    return 3 if like.is_cuda else 1


def _inputs(like: Tensor) -> list[Tensor]:
    return [tensor.clone() for tensor in noise(3, _samples(like), *like.shape[1:], like=like)]


def _probe(architecture: Architecture, like: Tensor) -> Thinker:
    tokens, width, inner, heads, mixer_inner, eps, step_size = architecture
    with torch.device("meta"):  # a real initialisation would draw from the caller's generator
        probe = Thinker(width, heads or 1, mlp_t_tokens=None if heads else tokens, norm_eps=eps, step_size=step_size)
    shapes = {"mlp.gate_up_proj": (2 * inner, width), "mlp.down_proj": (width, inner)}
    shapes |= {"mlp_t.gate_up_proj": (2 * mixer_inner, tokens), "mlp_t.down_proj": (tokens, mixer_inner)}
    generator = torch.Generator(like.device).manual_seed(0)
    for name, weight in list(probe.L_level.named_parameters()):
        layer = name.removesuffix(".weight")
        rows, cols = shapes.get(layer.split(".", 2)[2], weight.shape)
        values = like.new_empty(rows, cols).normal_(std=cols**-0.5, generator=generator)
        probe.L_level.get_submodule(layer).weight = nn.Parameter(values, requires_grad=False)
    return probe
