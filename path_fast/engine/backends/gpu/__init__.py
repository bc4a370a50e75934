"""NVIDIA GPUs: Triton kernels, csrc/cuda where it wins, and CUDA graphs around both.

Modules that need Triton are imported on first use, so this one loads without it.
"""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ....reference import State, Thinker
from ... import painter_limits, tuned
from ...canvas import Canvas
from ...core import Core, draw_seed
from ...devices import is_capturing
from ...errors import SlowPathWarning
from ...ranges import span
from ..interface import FusedBackend, Options, Request
from . import layout, ops
from .graphs import addresses, cache_of, padded_batch

LIMITS = painter_limits.Limits(lambda n: n in (32, 64), lambda n: n in (32, 64, 128, 256), "widths of 32 or 64")
THINKER_SHAPES, CANVAS_SHAPES = 8, 2  # that keep their graphs
Kernels = tuple[str, str | None, str | None]  # whose plans, which attention, and the FP8 mode


class Triton(FusedBackend):
    name = "triton"

    def obstacle(self, request: Request) -> str | None:
        sizes = request.sizes if request.work == "think" else None
        too_large = sizes and layout.obstacle(sizes.width, sizes.head_dim, sizes.mlp_t_tokens)
        if cause := _triton_obstacle(request.device, request.dtype) or too_large:
            return cause
        has_lost = _is_auto(request.options) and {each.backend for each in _winners(request)} == {"reference"}
        return "`path-fast tune` found it faster on this card" if has_lost else None

    def describe(self, request: Request) -> str:
        if request.work == "groups":
            return "PyTorch's operators, in a CUDA graph" if request.options.graphs else "PyTorch's operators"
        if not _is_auto(request.options):
            return "as requested"
        if _winners(request):
            return "as tuned for this card"
        cause = "untuned, so cuBLAS and cuDNN with fused kernels between them; `path-fast tune` may find faster ones"
        warnings.warn(f"path_fast is {cause}", SlowPathWarning, stacklevel=2)
        return cause

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        kernels = (self._plans(options), options.attention, options.fp8)
        with span("think"):
            if _may_graph(c, options):
                return self._by_graph(thinker, c, state, rounds, l_cycles, kernels)
            if thinker.groups:
                return thinker._rounds(c, state, rounds, l_cycles)
            core = layout.core_of(thinker.L_level, thinker.rope_tables(c))
            if not torch.compiler.is_compiling() and _prefers_reference(core, c, kernels):
                return thinker._rounds(c, state, rounds, l_cycles)
            seed, h_weights = draw_seed(c, core), _h_weights(thinker, c)
            return State(*ops.rounds(c, *state, seed, rounds, l_cycles, h_weights, *core, *kernels))

    def _by_graph(
        self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, kernels: Kernels
    ) -> State:
        from .recursion import recurse
        from .thinker_check import checked_plan

        network = thinker.L_level

        def work(c: Tensor, y: Tensor, z: Tensor) -> None:
            core = None if thinker.groups else layout.core_of(network, thinker.rope_tables(c))
            if core is None or _prefers_reference(core, c, kernels):
                torch._foreach_copy_([y, z], list(thinker._rounds(c, State(y, z), rounds, l_cycles)))
            else:
                plan = checked_plan(core, c, *kernels)
                recurse(core, plan, c, y, z, rounds, l_cycles, _h_weights(thinker, c), draw_seed(c, core))

        weights = addresses(network, thinker.H_level or network)
        dynamics = () if thinker.groups else (network.step_size, network.noise_scale)
        key = (kernels, rounds, l_cycles, dynamics, weights)
        return State(*_replayed(thinker, key, work, (c, *state), results=2))

    def last_round(self, thinker: Thinker, c: Tensor, state: State, l_cycles: int, options: Options) -> State:
        # In fp32 our backward kernels have no tensor cores.
        if thinker.groups or (_is_auto(options) and c.dtype == torch.float32):
            return thinker._rounds(c, state, 1, l_cycles)
        return super().last_round(thinker, c, state, l_cycles, options)

    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options, owner: Any = None) -> Tensor:
        kernels = (self._plans(options), options.attention)
        wants_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in (state, injection, *core.weights))
        stays_put = all(isinstance(weight, torch.nn.Parameter) for weight in core.weights)
        if owner is None or wants_gradient or not (_may_graph(state, options) and stays_put):
            return ops.update(layout.padded(core), state, injection, *kernels)

        # At small batches, launching a call's eleven kernels from Python takes longer than they run.
        def work(injection: Tensor, state: Tensor, *tables: Tensor) -> None:
            own = core._replace(cos=tables[0], sin=tables[1]) if tables else core
            with torch.no_grad(), torch.autocast(state.device.type, enabled=False):  # its casts would outlive the graph
                state.copy_(ops.update(layout.padded(own), state, injection, *kernels))

        rule = (core.eps, core.step_size, core.noise_scale)
        key = (kernels, rule, *((weight.data_ptr(), weight.dtype, weight.stride()) for weight in core.weights))
        tables = () if core.cos is None or core.sin is None else (core.cos, core.sin)
        return _replayed(owner, key, work, (injection, state), results=1, others=tables)[0]

    def _plans(self, options: Options) -> str:
        return "auto" if _is_auto(options) else self.name

    def canvas_obstacles(self, plain: Canvas) -> dict[str, str | None]:
        return painter_limits.obstacles(plain, LIMITS)

    def canvas(self, plain: Canvas, batch: int, options: Options, owner: Any) -> AbstractContextManager[Canvas]:
        from .canvas import fused_canvas

        is_graphed = options.graphs and plain.unet.device.type == "cuda"
        return fused_canvas(plain, self.name, batch, cache_of(owner, CANVAS_SHAPES) if is_graphed else None)

    def release(self, owner: Any) -> None:
        cache_of(owner, THINKER_SHAPES if isinstance(owner, torch.nn.Module) else CANVAS_SHAPES).shrink(0)


class Cuda(Triton):
    name = "cuda"

    def obstacle(self, request: Request) -> str | None:
        if cause := super().obstacle(request) or _hopper_obstacle(request):
            return cause
        if _is_auto(request.options) and not any(each.backend == self.name for each in _winners(request)):
            return "the CUDA kernels wait until `path-fast tune` has found them right and faster"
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


def _may_graph(like: Tensor, options: Options) -> bool:
    return like.is_cuda and options.graphs and not torch.compiler.is_compiling() and not is_capturing(like)


def _prefers_reference(core: Core, like: Tensor, kernels: Kernels) -> bool:
    from .plan import plan_for

    return plan_for(core, like, *kernels).reference


def _replayed(
    owner: Any,
    key: Hashable,
    work: Callable[..., None],
    batched: Sequence[Tensor],
    results: int,
    others: Sequence[Tensor] = (),
) -> list[Tensor]:
    """`work` gets fixed copies of the tensors, and leaves its results in the last so many of the `batched` ones."""
    like, cache = batched[0], cache_of(owner, THINKER_SHAPES)
    batch, shape = len(like), (padded_batch(len(like)), *like.shape[1:])

    def allocate() -> list[Tensor]:
        return [*(like.new_zeros(shape) for _ in batched), *(torch.empty_like(each) for each in others)]

    # Under the lock, threads take turns at one workspace and do not capture one each.
    with cache.lock, cache.borrow(like.device, (shape, like.dtype), allocate) as workspace:
        buffers = workspace.buffers
        for buffer, tensor in zip(buffers, (*batched, *others), strict=True):
            buffer[: len(tensor)].copy_(tensor)
        cache.run(workspace, (key, layout.number_format(like.dtype)), lambda: work(*buffers))
        return [buffer[:batch].clone() for buffer in buffers[len(batched) - results : len(batched)]]


def _h_weights(thinker: Thinker, c: Tensor) -> list[Tensor]:
    return [] if thinker.H_level is None else layout.core_of(thinker.H_level, thinker.rope_tables(c)).weights


def _hopper_obstacle(request: Request) -> str | None:
    from ....kernels import hopper

    return hopper.obstacle(request.device) if request.dtype == torch.bfloat16 else "the CUDA kernels are for bfloat16"


@functools.cache
def _triton_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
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
