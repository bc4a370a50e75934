"""NVIDIA GPUs: Triton kernels, csrc/cuda where it wins, and CUDA graphs around both.

Modules that need Triton are imported on first use, so this one loads without it.
"""

import functools
import importlib.util
import os
import warnings
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ....reference import State, Thinker
from ... import painter_limits, tuned
from ...core import Core, draw_seed
from ...denoiser import Denoiser
from ...errors import SlowPathWarning
from ...ranges import span
from ..interface import Choice, FusedBackend, Options, Request
from . import layout, ops
from .graphed import THINKER_SHAPES, may_graph, replayed, think_by_graph
from .graphs import cache_of

LIMITS = painter_limits.Limits(lambda n: n in (32, 64), lambda n: n in (32, 64, 128, 256), "widths of 32 or 64")
DENOISER_SHAPES = 2  # that keep their graphs


class Triton(FusedBackend):
    name = "triton"

    def why_unsupported(self, request: Request) -> str | None:
        sizes = request.sizes if request.work == "think" else None
        too_large = sizes and layout.why_unsupported(sizes.width, sizes.head_dim, sizes.mlp_t_tokens)
        return _why_no_triton(request.device, request.dtype) or too_large or None

    def resolve(self, request: Request) -> Choice:
        from .plan import UNTUNED, Source, sourced_plan

        options, use = request.options, request.use
        if request.work == "groups":
            return _without_kernels(request, "a Thinker with groups has no GPU kernels")
        if use == "last_round" and _is_auto(options) and request.dtype == torch.float32:
            return _without_kernels(request, "in fp32 our backward kernels have no tensor cores")
        if request.sizes and request.shape and all(request.shape):
            place = (request.device, request.dtype, *request.shape)
            plan, source = sourced_plan(request.sizes, *place, self._plans(options))
            if plan.reference and use == "rounds" and not (options.attention or options.fp8):
                return _without_kernels(request, source.words)
            name = "cuda" if plan.needs_hopper else "triton"
        elif not _is_auto(options):
            return Choice(self.name, "as requested")
        elif not (won := {each.backend for each in _winners(request)}):
            name, source = "triton", UNTUNED
        elif request.work == "paint":
            name, source = won.pop(), Source("as tuned for this card")
        else:
            name, source = "cuda" if "cuda" in won else "triton", Source("as tuned, where a shape has a winner")
        if source.is_slow:
            warnings.warn(f"path_fast is {source.words}", SlowPathWarning, stacklevel=2)
        return Choice(name if _is_auto(options) else self.name, source.words)

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        kernels, network = (self._plans(options), options.attention, options.fp8), thinker.L_level

        def work(c: Tensor, y: Tensor, z: Tensor) -> None:
            from .recursion import recurse
            from .thinker_check import checked_plan

            core = layout.core_of(network, thinker.rope_tables(c))
            plan = checked_plan(core, c, *kernels)
            recurse(core, plan, c, y, z, rounds, l_cycles, _h_weights(thinker, c), draw_seed(c, core))

        with span("think"):
            if may_graph(c, options):
                return think_by_graph(thinker, (kernels, rounds, l_cycles), work, c, state)
            core = layout.core_of(network, thinker.rope_tables(c))
            seed, h_weights = draw_seed(c, core), _h_weights(thinker, c)
            return State(*ops.rounds(c, *state, seed, rounds, l_cycles, h_weights, *core, *kernels))

    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options, owner: Any = None) -> Tensor:
        kernels = (self._plans(options), options.attention)
        wants_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in (state, injection, *core.weights))
        stays_put = all(isinstance(weight, torch.nn.Parameter) for weight in core.weights)
        if owner is None or wants_gradient or not (may_graph(state, options) and stays_put):
            return ops.update(layout.padded(core), state, injection, *kernels)

        # At small batches, launching a call's eleven kernels from Python takes longer than they run.
        def work(injection: Tensor, state: Tensor, *tables: Tensor) -> None:
            own = core._replace(cos=tables[0], sin=tables[1]) if tables else core
            with torch.no_grad(), torch.autocast(state.device.type, enabled=False):  # its casts would outlive the graph
                state.copy_(ops.update(layout.padded(own), state, injection, *kernels))

        rule = (core.eps, core.step_size, core.noise_scale)
        key = (kernels, rule, *((weight.data_ptr(), weight.dtype, weight.stride()) for weight in core.weights))
        tables = () if core.cos is None or core.sin is None else (core.cos, core.sin)
        return replayed(owner, key, work, (injection, state), results=1, others=tables)[0]

    def _plans(self, options: Options) -> str:
        return "auto" if _is_auto(options) else self.name

    def unfused_parts(self, plain: Denoiser) -> dict[str, str | None]:
        return painter_limits.unfused_parts(plain, LIMITS)

    def denoiser(self, plain: Denoiser, batch: int, options: Options, owner: Any) -> AbstractContextManager[Denoiser]:
        from .denoiser import fused_denoiser

        is_graphed = options.graphs and plain.unet.device.type == "cuda"
        return fused_denoiser(plain, self.name, batch, cache_of(owner, DENOISER_SHAPES) if is_graphed else None)

    def release(self, owner: Any) -> None:
        cache_of(owner, THINKER_SHAPES if isinstance(owner, torch.nn.Module) else DENOISER_SHAPES).shrink(0)


class Cuda(Triton):
    name = "cuda"

    def why_unsupported(self, request: Request) -> str | None:
        if cause := super().why_unsupported(request) or _why_no_hopper(request):
            return cause
        if request.options.fp8 and request.sizes not in (None, (512, 64, 1536, None)):
            return "the FP8 kernels are for attention at width 512, with heads of 64 and an expansion of 4"
        return None


def _is_auto(options: Options) -> bool:
    """FP8 has one set of kernels, so asking for it is naming them."""
    return options.backend == "auto" and not options.fp8


def _winners(request: Request) -> list[tuned.Winner]:
    found = tuned.winners(request.device, request.work)
    if request.work == "paint":
        return [each for each in found if each.network == str(request.dtype)]
    ending = layout.network_name(request.sizes, request.dtype) if request.sizes else layout.number_format(request.dtype)
    return [each for each in found if each.network.endswith(ending)]


def _without_kernels(request: Request, cause: str) -> Choice:
    is_graphed = request.use == "rounds" and request.options.graphs and request.device.type == "cuda"
    return Choice("graphed" if is_graphed else "reference", cause)


def _h_weights(thinker: Thinker, c: Tensor) -> list[Tensor]:
    return [] if thinker.H_level is None else layout.core_of(thinker.H_level, thinker.rope_tables(c)).weights


def _why_no_hopper(request: Request) -> str | None:
    from ....kernels import hopper

    return (
        hopper.why_unsupported(request.device)
        if request.dtype == torch.bfloat16
        else "the CUDA kernels are for bfloat16"
    )


@functools.cache
def _why_no_triton(device: torch.device, dtype: torch.dtype) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return f"there are no kernels for {dtype}"
    if device.type != "cuda":
        if os.environ.get("TRITON_INTERPRET") != "1":
            return f"the device is {device.type}, and without a CUDA GPU the kernels need TRITON_INTERPRET=1"
        return "Triton's interpreter takes float32 or float16, not bfloat16" if dtype == torch.bfloat16 else None
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return f"the kernels need an NVIDIA GPU from Ampere on, not {torch.cuda.get_device_name(device)}"
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # the first use builds a C extension
    except Exception as error:  # each missing piece has an error of another type
        cause = str(error).partition("\n")[0]
        return f"Triton does not start; it needs a C compiler, Python's headers and libcuda.so.1 ({cause})"
    return None
