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
from ... import painter_limits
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


class Triton(FusedBackend):
    name = "triton"

    def obstacle(self, request: Request) -> str | None:
        sizes = request.sizes
        too_large = sizes and layout.obstacle(sizes.width, sizes.head_dim, sizes.mlp_t_tokens)
        return _triton_obstacle(request.device, request.dtype) or too_large or None

    def describe(self, request: Request) -> str:
        if request.options.backend != "auto":
            return "as requested"
        from ....kernels.launch import card

        cause = _hopper_obstacle(request)
        if request.dtype == torch.bfloat16 and card(request.device).capability == 90:
            warnings.warn(f"path_fast is running its Triton kernels alone: {cause}", SlowPathWarning, stacklevel=2)
        return str(cause)

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        with span("think"):
            if c.is_cuda and options.graphs and not torch.compiler.is_compiling() and not is_capturing(c):
                return self._by_graph(thinker, c, state, rounds, l_cycles, options)
            core, kernels = (
                layout.core_of(thinker.L_level, thinker.rope_tables(c)),
                (self.name, options.attention, options.fp8),
            )
            return State(
                *ops.rounds(c, *state, draw_seed(c, core), rounds, l_cycles, _h_weights(thinker, c), *core, *kernels)
            )

    def _by_graph(
        self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options
    ) -> State:
        from .recursion import recurse
        from .thinker_check import checked_plan

        batch, network, kernels = len(c), thinker.L_level, (self.name, options.attention, options.fp8)
        cache, shape = cache_of(thinker, THINKER_SHAPES), (padded_batch(batch), *c.shape[1:])
        # Under the lock, threads take turns at one workspace and do not capture one each.
        with cache.lock, cache.borrow(c.device, (shape, c.dtype), lambda: c.new_zeros(3, *shape)) as workspace:
            buffers = workspace.buffers

            def work() -> None:
                core = layout.core_of(network, thinker.rope_tables(c))
                plan, seed = checked_plan(core, c, *kernels), draw_seed(c, core)
                recurse(core, plan, buffers[0], buffers[1], buffers[2], rounds, l_cycles, _h_weights(thinker, c), seed)

            for buffer, tensor in zip(buffers, (c, *state), strict=True):
                buffer[:batch].copy_(tensor)
            weights = addresses(network, thinker.H_level or network)
            cache.run(workspace, (kernels, rounds, l_cycles, network.step_size, network.noise_scale, weights), work)
            return State(buffers[1, :batch].clone(), buffers[2, :batch].clone())

    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options) -> Tensor:
        return ops.update(layout.padded(core), state, injection, self.name, options.attention)

    def canvas_obstacles(self, plain: Canvas) -> dict[str, str | None]:
        return painter_limits.obstacles(plain, LIMITS)

    def canvas(self, plain: Canvas, batch: int, options: Options, owner: Any) -> AbstractContextManager[Canvas]:
        from .canvas import fused_canvas

        is_graphed = options.graphs and plain.unet.device.type == "cuda"
        return fused_canvas(plain, self.name, batch, cache_of(owner, CANVAS_SHAPES) if is_graphed else None)

    def release(self, owner: Any) -> None:
        cache_of(owner, THINKER_SHAPES if isinstance(owner, Thinker) else CANVAS_SHAPES).shrink(0)


class Cuda(Triton):
    name = "cuda"

    def obstacle(self, request: Request) -> str | None:
        if cause := super().obstacle(request) or _hopper_obstacle(request):
            return cause
        if request.options.fp8 and request.sizes not in (None, (512, 64, 1536, None)):
            return "the FP8 kernels are for attention at width 512, with heads of 64 and an expansion of 4"
        return None

    def describe(self, request: Request) -> str:
        return "a Hopper GPU, and the CUDA kernels are built"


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
