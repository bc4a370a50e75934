"""The CPU engine: csrc/cpu, where a whole think is one native call."""

import math
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ....kernels.cpu import library
from ....kernels.cpu.painter import PainterKernels
from ....reference import State, Thinker
from ... import painter_limits, tuned
from ...canvas import PARTS, Canvas
from ...core import Core, core_of, draw_seed
from ...errors import SlowPathWarning
from ...ranges import span
from ...session import Heads, Session
from ..interface import FusedBackend, Options, Request
from . import group_ops, ops, replays, sessions
from .canvas import CpuCanvas

_LIMITS = painter_limits.Limits(
    PainterKernels.takes_width, PainterKernels.takes_width, "widths that are multiples of 32", math.inf
)


def _tuned_instruction_set() -> str | None:
    winners = (each for each in tuned.winners(torch.device("cpu"), "think") if each.backend == "cpu")
    return next((each.choice.get("instruction_set") for each in winners), None)


library.tuned_choice = _tuned_instruction_set


class Cpu(FusedBackend):
    name = "cpu"

    def obstacle(self, request: Request) -> str | None:
        if request.device.type != "cpu":
            return f"the device is {request.device.type}"
        if request.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            return f"there are no kernels for {request.dtype}"
        try:
            kernels = library.current().instruction_set
        except library.UnavailableError as error:
            return str(error)
        if request.work == "think" and request.options.precision == "bf16" and not kernels.has_bf16:
            return f"the {kernels.name} kernels have no bf16 instructions; precision='int8' runs on every CPU"
        return None

    def describe(self, request: Request) -> str:
        kernels = library.current()
        if kernels.missing_faster:
            warnings.warn(
                f"path_fast is running {kernels.name}: {kernels.missing_faster}", SlowPathWarning, stacklevel=2
            )
        asked = request.options.precision_on_cpu() if request.work == "think" else "fp32"
        return f"{kernels.name} kernels in {ops.precision_for(kernels, asked, request.dtype)}"

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        if thinker.groups:
            with span("think"):
                return group_ops.rounds(thinker, c, state, rounds, l_cycles)
        of_z = core_of(thinker.L_level, thinker.rope_tables(c))
        of_y = of_z._replace(weights=[]) if thinker.H_level is None else core_of(thinker.H_level, None)
        seed, y_rule = draw_seed(c, of_z, of_y), [of_y.eps, of_y.step_size, of_y.noise_scale]
        with span("think"):
            return State(
                *ops.rounds(c, *state, seed, rounds, l_cycles, options.precision_on_cpu(), of_y.weights, y_rule, *of_z)
            )

    def last_round(self, thinker: Thinker, c: Tensor, state: State, l_cycles: int, options: Options) -> State:
        if thinker.groups:
            return group_ops.last_round(thinker, c, state, l_cycles)
        return super().last_round(thinker, c, state, l_cycles, options)

    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options, owner: Any = None) -> Tensor:
        x = state + injection
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *core.weights)):
            h, _ = ops.forward(x, core.weights, core.cos, core.sin, core.eps)
        else:
            h = ops.apply(x, core.weights, core.cos, core.sin, core.eps)
        if core.step_size != 1:
            h = torch.lerp(state, h, core.step_size)
        return h + core.noise_scale * torch.randn_like(h) if core.noise_scale else h

    def session(self, thinker: Thinker, like: Tensor, heads: Heads, options: Options) -> Session:
        return sessions.open_session(thinker, like, heads, options.precision_on_cpu())

    def canvas_obstacles(self, plain: Canvas) -> dict[str, str | None]:
        if plain.dtype != torch.float32:
            return dict.fromkeys(PARTS, f"the CPU's Painter takes float32, not {plain.dtype}")
        return painter_limits.obstacles(plain, _LIMITS)

    def canvas(self, plain: Canvas, batch: int, options: Options, owner: Any) -> AbstractContextManager[Canvas]:
        return nullcontext(CpuCanvas(plain, library.current(), _LIMITS, replays.replays_of(owner)))

    def release(self, owner: Any) -> None:
        replays.release(owner)
