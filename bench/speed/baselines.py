"""The strongest thing that a user can do alone: the reference in bf16, under torch.compile, inside CUDA graphs."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from path_fast import PaThPipeline, Schedule, reference
from path_fast.engine.backends.gpu.graphs import capture_stream
from path_fast.engine.denoiser import Denoiser
from path_fast.engine.devices import default_device
from path_fast.reference import painter, sampler
from path_fast.sampling.denoise import denoise
from path_fast.sampling.thinking import Job, on_schedule

compiled = functools.partial(torch.compile, dynamic=False)


@functools.cache
def _stream_of(pool: Any) -> torch.cuda.Stream:
    return capture_stream(default_device())


class Graphed:
    """`function` with one CUDA graph for each signature. A result is valid until the next replay in its `pool`."""

    def __init__(self, function: Callable[..., Any], pool: Any = None) -> None:
        self.function, self.pool = function, pool
        self.graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}

    def __call__(self, *args: Any) -> Any:
        leaves, structure = pytree.tree_flatten(args)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self.graphs:
            fixed = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            call = functools.partial(self.function, *pytree.tree_unflatten(fixed, structure))
            call()
            graph = torch.cuda.CUDAGraph()
            stream = _stream_of(self.pool) if self.pool else capture_stream(default_device())
            with torch.cuda.graph(graph, self.pool, stream):
                self.graphs[key] = (graph, fixed, call())
        graph, fixed, result = self.graphs[key]
        for buffer, leaf in zip(fixed, leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
        graph.replay()
        return result


def plain_thinker(thinker: reference.Thinker) -> reference.Thinker:
    plain = reference.Thinker().to(thinker.H_init)
    plain.load_state_dict(thinker.state_dict())
    return plain


def baseline_thinker(thinker: reference.Thinker, pool: Any = None) -> Callable[..., reference.ThinkerOutput]:
    plain = plain_thinker(thinker)
    plain.L_level = compiled(plain.L_level)
    graphed = Graphed(plain, pool)
    return lambda *args: pytree.tree_map_only(Tensor, Tensor.clone, graphed(*args))


def _channels_last(pipe: PaThPipeline) -> list[Any]:
    parts = (pipe.steering.encoder, pipe.steering.adapter, pipe.painter)
    return [copy.deepcopy(part).to(memory_format=torch.channels_last) for part in parts]


class PaperSolver:
    """Both branches of guidance in full at every step: eager, or as the baseline."""

    def __init__(self, pipe: PaThPipeline, eager: bool) -> None:
        self.scheduler = pipe.scheduler
        encoder, adapter, unet = _channels_last(pipe)
        if eager:
            self.encode, self.think = encoder, plain_thinker(pipe.thinker)
            self.paint = functools.partial(painter.paint, unet, adapter)
        else:
            pool = torch.cuda.graph_pool_handle()
            self.encode, self.think = Graphed(compiled(encoder), pool), baseline_thinker(pipe.thinker, pool)
            self.paint = Graphed(functools.partial(compiled(painter.paint), unet, adapter), pool)

    def __call__(self, puzzles: Tensor, x_t: Tensor, schedule: Schedule) -> Tensor:
        models = (self.encode, self.think, self.paint, self.scheduler)
        return sampler.sample(*models, puzzles, x_t, schedule.thinks, schedule.carry)


class BaselineDenoiser(Denoiser):
    def __init__(self, pipe: PaThPipeline, pool: Any) -> None:
        super().__init__(*_channels_last(pipe))
        self._encode = Graphed(compiled(self.encoder), pool)
        self._adapt = [Graphed(compiled(self.adapter)) for _ in range(2)]  # controls outlive replays: a pool each
        self._paint = Graphed(functools.partial(compiled(Denoiser.paint), self), pool)

    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return self._encode(puzzle, x_t, t)

    def steer(self, branch: int, logits: Tensor) -> None:
        self._controls[branch] = self._adapt[branch](logits)

    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        return self._paint(x_t, t)


class SavingSolver:
    """The baseline with path_fast's four savings, and none of its kernels."""

    def __init__(self, pipe: PaThPipeline) -> None:
        pool = torch.cuda.graph_pool_handle()
        self.scheduler = pipe.scheduler
        self.denoiser, self.think = BaselineDenoiser(pipe, pool), baseline_thinker(pipe.thinker, pool)

    def __call__(self, puzzles: Tensor, x_t: Tensor, schedule: Schedule) -> Tensor:
        self.scheduler.set_timesteps(schedule.steps)
        (steered,) = on_schedule(self.think, [Job(puzzles, x_t, None)], schedule, guided=True)
        for picture in denoise(self.denoiser, steered.steer, self.scheduler, x_t, 2.0, None):
            x_t = picture
        return x_t.clamp(0, 1)
