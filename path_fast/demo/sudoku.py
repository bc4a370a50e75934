"""A solve for the page, as a stream of scenes that can be stopped."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..diagnostics.animation import TINTS, Frame, belief_picture, tints_of
from ..sampling.flops import count_parts
from ..search import Glimpse
from ..solver import Solver, load
from ..tasks import sudoku
from ..tasks._images import to_picture
from ..tasks.sudoku.photo import read_puzzles_in
from ..tasks.sudoku.puzzles import Puzzle

SIDE = 432  # pixels
GLIMPSE_SECONDS = 0.3  # of thinking between two pictures of the belief


class Scene(NamedTuple):
    picture: Image.Image
    belief: Image.Image | None
    status: str


class Given(NamedTuple):
    puzzle: Puzzle
    remark: str = ""

    @classmethod
    def typed(cls, text: str) -> "Given":
        """Never as the name of a file, which a visitor has no business opening."""
        if not text.strip():
            raise sudoku.PuzzleError("Type or paste a puzzle, generate one, or upload a photo.")
        (stream := io.BytesIO(text.encode(errors="replace"))).name = "The puzzle"
        if len(grids := torch.cat([*sudoku.stream_puzzles(stream, 1024, on_clash=lambda _: None)])) > 1:
            raise sudoku.PuzzleError(f"That is {len(grids)} puzzles, and this page takes one at a time.")
        return cls(Puzzle(grids[0], (3, 3)))

    @classmethod
    def uploaded(cls, file: str) -> "Given":
        (reading, photo), *others = read_puzzles_in(file, "The picture")
        remark = f"The picture has {1 + len(others)} grids, and this is the first." if others else ""
        return cls(Puzzle(reading.clues, reading.box, None, reading, photo), remark)


class _StoppedError(Exception):
    pass


class Show:
    def __init__(self, device: torch.device) -> None:
        self.solver, self.plain = load(device=device), load(device=device, backend="reference")
        painting: Any = self.solver.answerers[0]
        self.pipe, self.budget = painting.pipe, painting.schedule.budget
        self.parts = count_parts(self.pipe.steering, self.pipe.painter)
        for solver in (
            self.solver,
            self.plain,
        ):  # packs the weights and checks the kernels, which is no part of a solve
            solver.using(n_sup=1)([0] * 81)

    def solve(self, given: Given, budget: int, stop: threading.Event) -> Iterator[Scene]:
        """The work has a thread of its own, since a search calls back and cannot yield."""
        scenes = SimpleQueue[Scene]()
        with ThreadPoolExecutor(1) as thread:
            work = thread.submit(self._work, given, budget, stop, scenes)
            try:
                while not (work.done() and scenes.empty()):
                    with suppress(Empty):
                        yield scenes.get(timeout=0.05)
            finally:
                stop.set()  # the visitor may have left
            work.result()

    @torch.no_grad()
    def _work(self, given: Given, budget: int, stop: threading.Event, scenes: SimpleQueue[Scene]) -> None:
        puzzle, (picture, _) = given.puzzle, self.solver.shown([given.puzzle])
        drawn, latest, belief, shown_at = _enlarged(picture[0]), None, None, 0.0

        def heed_stop(_: Glimpse) -> None:
            if stop.is_set():
                raise _StoppedError

        def watch(seen: Glimpse) -> None:
            nonlocal latest, belief, shown_at
            heed_stop(seen)
            latest = seen
            if time.perf_counter() - shown_at > GLIMPSE_SECONDS:
                belief = self._belief(seen.logits, seen.guessed, puzzle.clues, picture)
                scenes.put(Scene(drawn, belief, f"Thinking: step {seen.steps}, after {seen.guesses} guesses."))
                shown_at = time.perf_counter()

        try:
            answer, _ = _timed(self.solver, puzzle, budget, watch)
        except _StoppedError:
            return scenes.put(Scene(drawn, belief, f"Stopped after {latest.steps if latest else 0} steps."))
        effort = f" after {answer.cost.steps} steps and {answer.cost.guesses} guesses" if latest else ""
        lines = [
            f"{answer.verdict.headline.capitalize()}{effort}: {answer.verdict.reason}.",
            *filter(None, [given.remark]),
        ]
        belief = latest and self._belief(latest.logits, latest.guessed, puzzle.clues, picture)
        shown = _enlarged(answer.image) if puzzle.photo is None else answer.picture
        scenes.put(Scene(shown, belief, "\n".join(lines)))
        if latest:
            time.sleep(GLIMPSE_SECONDS)  # for the page to finish drawing, which takes the same cores
            with suppress(_StoppedError):
                scenes.put(Scene(shown, belief, "\n".join([*lines, *self._costs(puzzle, budget, heed_stop)])))

    def _costs(self, puzzle: Puzzle, budget: int, watch: Callable[[Glimpse], None]) -> list[str]:
        (own, ours), (theirs, plain) = (_timed(each, puzzle, budget, watch) for each in (self.solver, self.plain))
        parts = self.parts
        flops = parts.encoder + own.cost.flops + parts.adapter + parts.descend + parts.ascend
        return [
            f"To think so long and paint once is {flops / 1e9:.1f} GFLOP.",
            f"Run again without the show, it took path_fast {ours:.3f} s for {own.cost.steps} steps.",
            f"Plain PyTorch took {plain:.3f} s for {theirs.cost.steps}.",
        ]

    def _belief(self, logits: Tensor, guessed: Tensor, clues: Tensor, picture: Tensor) -> Image.Image:
        belief = belief_picture(self.pipe, logits, picture[0])
        tints = tints_of([Frame(belief, belief, 0, 0, guessed)], clues > 0)[0].view(9, 9).numpy()
        colours = np.array([*TINTS.values()])[tints].repeat(SIDE // 9, 0).repeat(SIDE // 9, 1)
        return Image.fromarray((np.asarray(_enlarged(belief[None]))[:, :, None] / 255 * colours).astype(np.uint8))


def _timed(solver: Solver, puzzle: Puzzle, budget: int, watch: Callable[[Glimpse], None]) -> tuple[Any, float]:
    solver, began = solver.using(n_sup=budget).prepare(), time.perf_counter()
    return next(solver.answer([puzzle], watch)), time.perf_counter() - began


def _enlarged(image: Tensor) -> Image.Image:
    return to_picture(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
