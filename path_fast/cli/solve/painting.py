"""`path-fast solve` with a PaTh."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...engine.flops import supervision_step_flops
from ...engine.spread import spread
from ...sampling import Search
from ...sampling.denoise import as_sampler
from ...sampling.output import PaThOutput
from ...tasks.sudoku import Sudoku
from ..options import refusing
from .answers import Attempt
from .request import Request

Drawn = tuple[Tensor, list[torch.Generator]]


class Painting:
    """A solver. Each batch goes to whichever of the pipelines is ready."""

    def __init__(self, pipes: Sequence[Any], task: Sudoku, request: Request) -> None:
        self.pipes, self.request, self.film = pipes, request, request.animate
        self.draw, self.read = task.drawer(), task.reader()
        asked = functools.partial(pipes[0].make_schedule, request.schedule, request.steps, request.n_sup)
        is_filmed_on_schedule = request.animate is not None and not isinstance(asked(), Search)
        self.schedule = asked(fixed=request.breadth > 1 or is_filmed_on_schedule)
        if isinstance(self.schedule, Search):
            self.schedule = replace(self.schedule, solvable=True)
        for pipe in pipes:
            pipe.set_progress_bar_config(desc="denoising", leave=False, position=1, disable=len(pipes) > 1 or None)
            if request.sampler is not None:
                pipe.scheduler = as_sampler(pipe.scheduler, request.sampler)

    def __call__(self, batches: Iterator[Tensor]) -> Iterator[list[Attempt]]:
        first = [] if self.film is None else [self._filmed(next(batches), self.film)]
        self.film = None
        streams = [functools.partial(self._stream, pipe) for pipe in self.pipes]
        yield from itertools.chain(first, spread(streams, map(self._drawn, batches)))

    def _drawn(self, puzzles: Tensor) -> Drawn:
        generators = self.request.generators(puzzles)
        return torch.stack([*map(self.draw, puzzles, generators)]), generators

    def _stream(self, pipe: Any, batches: Iterator[Drawn]) -> Iterator[list[Attempt]]:
        breadth, guidance = self.request.breadth, self.request.guidance
        if breadth == 1:
            yield from map(self._attempts, pipe.stream(batches, self.schedule, guidance, read=self.read))
            return
        for puzzles, noise in batches:
            starts = pipe.explore(puzzles, breadth, self.schedule, guidance, noise)
            rows = zip(starts.answers, starts.choose(self.request.choose).tolist(), strict=True)
            yield [Attempt(self.read(each), best, sum(self.schedule.thinks), each[best].cpu()) for each, best in rows]

    def _attempts(self, out: PaThOutput) -> list[Attempt]:
        rows = zip(
            self.read(out.images) if out.symbols is None else out.symbols,
            out.steps.tolist(),
            out.images.cpu(),
            strict=True,
        )
        attempts = [Attempt(grid[None], 0, steps, image) for grid, steps, image in rows]
        if out.guesses is None:
            return attempts
        a_step = supervision_step_flops(self.pipes[0].thinker, self.pipes[0].steering.encoder.length)
        return [
            attempt._replace(guesses=guesses, flops=attempt.steps * a_step)
            for attempt, guesses in zip(attempts, out.guesses.tolist(), strict=True)
        ]

    def _filmed(self, puzzles: Tensor, path: Path) -> list[Attempt]:
        from ...diagnostics.animation import film, write_gif

        pictures, noise = self._drawn(puzzles)
        out, frames = film(self.pipes[0], pictures, self.schedule, self.request.guidance, noise)
        with refusing(OSError, about="--animate"):
            write_gif(frames, puzzles[0], path)
        return self._attempts(out)
