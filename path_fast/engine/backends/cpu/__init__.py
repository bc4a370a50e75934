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
from ...core import Core, core_of, draw_seed
from ...denoiser import Denoiser
from ...errors import SlowPathWarning
from ...ranges import span
from ...session import Heads, Session
from ..interface import Choice, FusedBackend, Options, Request
from . import group_ops, ops, replays, sessions, training_ops
from .denoiser import CpuDenoiser
from .precision import precision_for

_LIMITS = painter_limits.Limits(
    PainterKernels.takes_width, PainterKernels.takes_width, "widths that are multiples of 32", math.inf
)


def _tuned_instruction_set() -> str | None:
    winners = (each for each in tuned.winners(torch.device("cpu"), "think") if each.backend == "cpu")
    return next((each.choice.get("instruction_set") for each in winners), None)


library.tuned_choice = _tuned_instruction_set


def _precision_of_painter(kernels: library.Library, options: Options, dtype: torch.dtype) -> str:
    """Its narrowest is bf16, which `precision="int8"` allows too. A stored model's default is for its Thinker alone."""
    is_narrow = options.precision != "fp32" and (options.precision is not None or dtype == torch.bfloat16)
    return "bf16" if is_narrow and kernels.instruction_set.has_bf16 else "fp32"


def _leaves_amx_idle(kernels: library.Library, request: Request) -> bool:
    """Only where products are most of the work."""
    is_wide = request.sizes is not None and request.sizes.width >= 256
    return is_wide and kernels.name != "amx" and any(each.name == "amx" for each in library.supported())


class Cpu(FusedBackend):
    name = "cpu"

    def why_unsupported(self, request: Request) -> str | None:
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

    def resolve(self, request: Request) -> Choice:
        kernels = library.current()
        if kernels.missing_faster:
            warnings.warn(
                f"path_fast is running {kernels.name}: {kernels.missing_faster}", SlowPathWarning, stacklevel=2
            )
        precisions = {
            "think": precision_for(kernels, request.options.precision_on_cpu(), request.dtype),
            "groups": "fp32",
            "paint": _precision_of_painter(kernels, request.options, request.dtype),
        }
        if precisions[request.work] == "bf16" and _leaves_amx_idle(kernels, request):
            advice = "PATH_FAST_ISA=amx or backend='reference' may be faster"
            warnings.warn(f"path_fast is running bf16 without AMX, which PyTorch uses: {advice}", SlowPathWarning, 2)
        return Choice(self.name, f"{kernels.name} kernels in {precisions[request.work]}")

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
        core = core_of(thinker.L_level, thinker.rope_tables(c))
        is_trm = (
            thinker.H_level is None and not thinker.one_step_gradient and (core.step_size, core.noise_scale) == (1, 0)
        )
        if not is_trm or any(part.requires_grad for part in state):
            return super().last_round(thinker, c, state, l_cycles, options)
        with span("round"):
            return training_ops.a_round(c, state, l_cycles, core)

    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options, owner: Any = None) -> Tensor:
        x = state + injection
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *core.weights)):
            h = training_ops.call(x, core)
        else:
            h = ops.apply(x, core.weights, core.cos, core.sin, core.eps)
        if core.step_size != 1:
            h = torch.lerp(state, h, core.step_size)
        return h + core.noise_scale * torch.randn_like(h) if core.noise_scale else h

    def session(self, thinker: Thinker, like: Tensor, heads: Heads, options: Options) -> Session:
        return sessions.open_session(thinker, like, heads, options.precision_on_cpu())

    def unfused_parts(self, plain: Denoiser) -> dict[str, str | None]:
        return painter_limits.unfused_parts(plain, _LIMITS)

    def denoiser(self, plain: Denoiser, batch: int, options: Options, owner: Any) -> AbstractContextManager[Denoiser]:
        precision = _precision_of_painter(kernels := library.current(), options, plain.dtype)
        return nullcontext(CpuDenoiser(plain, kernels, precision, _LIMITS, replays.replays_of(owner)))

    def release(self, owner: Any) -> None:
        replays.release(owner)
