"""A solve for the page, as a stream of scenes that can be stopped."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..diagnostics.animation import TINTS, Frame, belief_picture, tints_of
from ..reference import State, ThinkerOutput
from ..sampling import Schedule, load_pipeline
from ..sampling.flops import count_parts
from ..search import Glimpse
from ..tasks import sudoku
from ..tasks._images import to_picture
from ..tasks.sudoku.photo import read_photo

SIDE = 432  # pixels
GLIMPSE_SECONDS = 0.3  # of thinking between two pictures of the belief
TIMED_STEPS = 20
FORMING = Schedule.quick(1, 5)


class Scene(NamedTuple):
    picture: Image.Image
    belief: Image.Image | None
    status: str


class Puzzle(NamedTuple):
    picture: Tensor  # (1, 1, 144, 144)
    clues: Tensor | None  # (81,), unless the model has to read them
    photo: Any = None

    @classmethod
    def typed(cls, text: str) -> "Puzzle":
        if not text.strip():
            raise sudoku.PuzzleError("Type or paste a puzzle, generate one, or upload a photo.")
        if len(grids := sudoku.parse_puzzles(text, "The puzzle")) > 1:
            raise sudoku.PuzzleError(f"That is {len(grids)} puzzles, and this page takes one at a time.")
        return cls(sudoku.render(grids, torch.Generator().manual_seed(0)), grids[0])

    @classmethod
    def uploaded(cls, file: str) -> "Puzzle":
        with suppress(sudoku.PuzzleError):
            return cls(picture := sudoku.read_picture(file), sudoku.load_judge().read(picture)[0])
        with Path(file).open("rb") as stream:
            photo = read_photo(stream, "The picture")
        return cls(photo.picture, None, photo)

    @property
    def is_clue(self) -> Tensor:
        return self.photo.is_clue if self.clues is None else self.clues > 0


class _StoppedError(Exception):
    pass


class Solver:
    def __init__(self, device: torch.device) -> None:
        self.pipe, self.plain = load_pipeline(device), load_pipeline(device).run_on("reference")
        for pipe in (self.pipe, self.plain):
            pipe.set_progress_bar_config(disable=True)
        self.judge, self.parts = sudoku.load_judge(), count_parts(self.pipe.steering, self.pipe.painter)
        self.budget = self.pipe.make_schedule().budget  # type: ignore[union-attr]
        empty = torch.zeros(1, *self.pipe.steering.picture_shape)
        self._costs(empty, 1)  # packs the weights and checks the kernels, which is no part of a solve's time

    def solve(self, puzzle: Puzzle, budget: int, stop: threading.Event) -> Iterator[Scene]:
        """The work has a thread of its own, since a search calls back and cannot yield."""
        scenes = SimpleQueue[Scene]()
        with ThreadPoolExecutor(1) as thread:
            work = thread.submit(self._work, puzzle, budget, stop, scenes)
            try:
                while not (work.done() and scenes.empty()):
                    with suppress(Empty):
                        yield scenes.get(timeout=0.05)
            finally:
                stop.set()  # the visitor may have left
            work.result()

    @torch.no_grad()
    def _work(self, puzzle: Puzzle, budget: int, stop: threading.Event, scenes: SimpleQueue[Scene]) -> None:
        pipe, given = self.pipe, _enlarged(puzzle.picture[0])
        latest, belief, shown_at = None, None, 0.0

        def watch(seen: Glimpse) -> None:
            nonlocal latest, belief, shown_at
            if stop.is_set():
                raise _StoppedError
            latest = seen
            if time.perf_counter() - shown_at > GLIMPSE_SECONDS:
                belief = self._belief(seen.logits, seen.guessed, puzzle)
                scenes.put(Scene(given, belief, f"Thinking: step {seen.steps}, after {seen.guesses} guesses."))
                shown_at = time.perf_counter()

        search = pipe.make_schedule(n_sup=budget)
        try:
            (out,) = pipe.stream([(puzzle.picture, torch.Generator().manual_seed(0))], search, watch=watch)
        except _StoppedError:
            return scenes.put(Scene(given, belief, f"Stopped after {latest.steps if latest else 0} steps."))
        steps = int(out.steps)
        assert latest is not None and out.logits is not None and out.reread is not None and out.guesses is not None  # noqa: PT018
        belief = self._belief(out.logits[0], latest.guessed & torch.equal(latest.logits, out.logits[0]), puzzle)

        def recall(c: Tensor, *_: object) -> ThinkerOutput:
            return ThinkerOutput(out.logits, State(c, c), 0)  # type: ignore[arg-type]

        moments = pipe.trace(puzzle.picture, FORMING, generator=torch.Generator().manual_seed(0), think=recall)
        for step, moment in enumerate(moments, 1):
            scenes.put(Scene(_enlarged(moment.x_t[0]), belief, f"Painting: step {step} of {FORMING.steps}."))
        painted = pipe.finished(moment.x_t).cpu()
        grid, clues, doubts, answer = self.judge.read(painted)[0], puzzle.clues, [], _enlarged(painted[0])
        if clues is None:
            clues, doubts = puzzle.photo.reading(grid, out.reread[0])
            answer = puzzle.photo.with_answer(painted[0], out.reread[0])
        is_solved = bool(sudoku.is_solved(clues[None], grid[None])) and not doubts
        lines = [f"{'Solved' if is_solved else 'Not solved'} after {steps} steps and {int(out.guesses)} guesses."]
        lines += [f"{doubt.capitalize()}." for doubt in doubts]
        scenes.put(Scene(answer, belief, "\n".join(lines)))
        time.sleep(GLIMPSE_SECONDS)  # for the page to finish drawing, which takes the same cores
        scenes.put(Scene(answer, belief, "\n".join([*lines, *self._costs(puzzle.picture, steps)])))

    def _costs(self, picture: Tensor, steps: int) -> list[str]:
        parts = self.parts
        flops = parts.encoder + steps * parts.supervision_step + parts.adapter + parts.descend + 2 * parts.ascend
        ours, plain = (_seconds(pipe, picture, steps) for pipe in (self.pipe, self.plain))
        return [
            f"To think so long and paint once is {flops / 1e9:.0f} GFLOP.",
            f"path_fast takes {ours:.2f} s. Plain PyTorch takes {plain:.2f} s.",
            f"Both are timed without the show, from {TIMED_STEPS} steps and one painting.",
        ]

    def _belief(self, logits: Tensor, guessed: Tensor, puzzle: Puzzle) -> Image.Image:
        belief = belief_picture(self.pipe, logits)
        tints = tints_of([Frame(belief, belief, 0, 0, guessed)], puzzle.is_clue)[0].view(9, 9).numpy()
        colours = np.array([*TINTS.values()])[tints].repeat(SIDE // 9, 0).repeat(SIDE // 9, 1)
        return Image.fromarray((np.asarray(_enlarged(belief[None]))[:, :, None] / 255 * colours).astype(np.uint8))


@torch.no_grad()
def _seconds(pipe: Any, picture: Tensor, steps: int) -> float:
    c, began = pipe.steering.encoder.embedding.new_zeros(1, 81, pipe.thinker.hidden_size), time.perf_counter()
    pipe(picture, "quick", 1, 1).images.cpu()
    painted = time.perf_counter()
    pipe.thinker(c, n_sup=TIMED_STEPS).logits.cpu()
    return painted - began + (steps - 1) * (time.perf_counter() - painted) / TIMED_STEPS


def _enlarged(image: Tensor) -> Image.Image:
    return to_picture(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
