"""The denoising loop: reference/sampler.py, less the work that cannot change the result."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..engine.canvas import GUIDED, NULL, Canvas
from ..engine.ranges import span
from ..reference import State, ThinkerOutput
from .schedule import Schedule


def denoise(
    canvas: Canvas,
    think: Callable[[Tensor, State | None, int], ThinkerOutput],
    scheduler: Any,
    puzzles: Tensor,
    x_t: Tensor,
    schedule: Schedule,
    guidance: float,
    generator: torch.Generator | list[torch.Generator] | None,
) -> Iterator[Tensor]:
    """Yield the picture after each denoising step. It keeps the dtype of `x_t`; the models get that of `puzzles`."""
    scheduler.set_timesteps(len(schedule.thinks))  # these stay on the CPU, so the scheduler never waits for the GPU
    timesteps = scheduler.timesteps.to(x_t.device)[:, None]
    thinks = {GUIDED: schedule.thinks}
    if guidance != 1:
        thinks[NULL] = schedule.null_thinks(canvas.encoder.timestep_mlp is not None)
    states: dict[int, State] = {}
    blank = torch.zeros_like(puzzles[:1])

    for step, t in enumerate(timesteps):
        with span("denoising step"):
            x = x_t.to(puzzles.dtype)
            for branch in (branch for branch in thinks if thinks[branch][step] > 0):
                with span("encoder"):
                    c = canvas.encode(puzzles, x, t) if branch == GUIDED else canvas.encode(blank, blank, t)
                thought = think(c, states.get(branch), thinks[branch][step])
                if schedule.carry:
                    states[branch] = thought.state
                with span("adapter"):
                    canvas.steer(branch, thought.logits)
            with span("painter"):
                clean, *null = (picture.to(x_t.dtype) for picture in canvas.paint(x, t))
            if null:
                clean = torch.lerp(null[0], clean, guidance)
            x_t = scheduler.step(clean, scheduler.timesteps[step], x_t, generator=generator).prev_sample
        yield x_t
