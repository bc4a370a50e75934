"""When the Thinker thinks. Each policy turns jobs into the `steer` functions that the denoising loop calls."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from ..engine import Thinker
from ..engine.breadth import Unrest, scattered
from ..engine.canvas import GUIDED, NULL, Canvas
from ..engine.ranges import span
from ..reference import State, ThinkerOutput
from .denoise import Generators, Steer
from .null_cache import think_once
from .schedule import Adaptive, Schedule, null_thinks
from .settle import settle

Think = Callable[[Tensor, State | None, int], ThinkerOutput]


class Job(NamedTuple):
    puzzles: Tensor
    noise: Tensor
    generator: Generators


class Steered(NamedTuple):
    job: Job
    steer: Steer
    steps: Tensor  # supervision steps, for each puzzle


def stepwise(thinker: Thinker, see: Callable[[ThinkerOutput], None]) -> Think:
    """The same thinking, with `see` called after each supervision step."""

    def think(c: Tensor, state: State | None, n_sup: int) -> ThinkerOutput:
        for _ in range(n_sup):
            see(thought := thinker(c, state, 1))
            state = thought.state
        return thought._replace(steps=n_sup)

    return think


def widely(thinker: Thinker, breadth: int, unrest: Unrest) -> Think:
    """For a batch that has `breadth` rows a puzzle."""
    think = stepwise(thinker, lambda thought: unrest.see(thought.logits))
    return lambda c, state, n_sup: think(c, state or scattered(thinker, c, breadth), n_sup)


def on_schedule(
    think: Think, jobs: Iterable[Job], schedule: Schedule, guided: bool, think_null: Think | None = None
) -> Iterator[Steered]:
    thinks = {GUIDED: think, NULL: think_null or think}
    null_n_sup = {sees_t: null_thinks(schedule, sees_t) for sees_t in (False, True)}

    def steer(job: Job, states: dict[int, State], canvas: Canvas, step: int, x_t: Tensor, t: Tensor) -> None:
        sees_t = canvas.encoder.timestep_mlp is not None or canvas.hint is not None
        if schedule.reset_every and step % schedule.reset_every == 0:
            states.clear()
        for branch, n_sup in ((GUIDED, schedule.thinks[step]), (NULL, guided * null_n_sup[sees_t][step])):
            if n_sup == 0:
                continue
            c, state = _encode(canvas, branch, job, x_t, t), states.get(branch)
            # A null branch that was shared so far may have a row for each sample now.
            thought = thinks[branch](c, state and State(state.y.expand_as(c), state.z.expand_as(c)), n_sup)
            if schedule.carry:
                states[branch] = thought.state
            with span("adapter"):
                canvas.steer(branch, thought.logits)

    for job in jobs:
        yield Steered(job, functools.partial(steer, job, {}), torch.full((len(job.noise),), sum(schedule.thinks)))


def adaptively(
    thinker: Thinker,
    open_canvas: Callable[[int], AbstractContextManager[Canvas]],
    jobs: Iterable[Job],
    schedule: Adaptive,
    first_t: Tensor,
    guided: bool,
) -> Iterator[Steered]:
    """Thinking runs ahead of painting, so that the next jobs' puzzles take the places of those that have settled."""
    null_logits: list[Tensor] = []

    def encode(job: Job) -> tuple[Job, Tensor]:
        if len(job.noise) == 0:
            return job, job.puzzles.new_empty(0, 1, thinker.hidden_size)
        with open_canvas(len(job.noise)) as canvas:
            return job, _encode(canvas, GUIDED, job, job.noise.to(job.puzzles.dtype), first_t.to(job.noise.device))

    def steer(job: Job, logits: Tensor, canvas: Canvas, step: int, x_t: Tensor, t: Tensor) -> None:
        if step > 0:
            return
        if guided and (not null_logits or _hint_is_noisy(canvas, t)):
            null_logits[:] = [think_once(thinker, _encode(canvas, NULL, job, x_t, t)).logits]
        with span("adapter"):
            for branch, code in zip((GUIDED, NULL), (logits, *null_logits), strict=False):
                canvas.steer(branch, code)

    for job, logits, steps in settle(thinker, map(encode, jobs), schedule):
        yield Steered(job, functools.partial(steer, job, logits), steps)


def _encode(canvas: Canvas, branch: int, job: Job, x_t: Tensor, t: Tensor) -> Tensor:
    """The null branch sees zeros. One row then stands for all, unless a hint gives each its own noise."""
    puzzles, noisy = job.puzzles, _hint_is_noisy(canvas, t)
    if branch == NULL:
        puzzles, x_t = (torch.zeros_like(rows if noisy else rows[:1]) for rows in (puzzles, x_t))
    with span("encoder"):
        if canvas.hint is not None:
            noise = randn_tensor(x_t.shape, job.generator, x_t.device, torch.float32) if noisy else x_t
            x_t = canvas.hint(x_t, t, noise)
        return canvas.encode(puzzles, x_t, t)


def _hint_is_noisy(canvas: Canvas, t: Tensor) -> bool:
    return canvas.hint is not None and int(t) < canvas.hint.threshold
