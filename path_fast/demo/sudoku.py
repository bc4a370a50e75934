"""A solve for the page, as a stream of scenes that can be stopped."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..diagnostics.animation import TINTS, Frame, belief_picture, tints_of
from ..sampling import Search, load_pipeline
from ..sampling.flops import count_parts
from ..search import Glimpse
from ..tasks import sudoku
from ..tasks._images import to_picture
from ..tasks.sudoku._rules import keeps_the_clues
from ..tasks.sudoku.photo import Photo, read_puzzles_in
from ..tasks.sudoku.reading import Reading
from ..tasks.sudoku.verdict import Verdict, verdict_on

SIDE = 432  # pixels
GLIMPSE_SECONDS = 0.3  # of thinking between two pictures of the belief


class Scene(NamedTuple):
    picture: Image.Image
    belief: Image.Image | None
    status: str


class Puzzle(NamedTuple):
    reading: Reading
    photo: Photo | None = None
    remark: str = ""

    @classmethod
    def typed(cls, text: str) -> "Puzzle":
        if not text.strip():
            raise sudoku.PuzzleError("Type or paste a puzzle, generate one, or upload a photo.")
        (stream := io.BytesIO(text.encode(errors="replace"))).name = "The puzzle"
        if len(grids := torch.cat([*sudoku.stream_puzzles(stream, 1024, on_clash=lambda _: None)])) > 1:
            raise sudoku.PuzzleError(f"That is {len(grids)} puzzles, and this page takes one at a time.")
        return cls(Reading.typed(grids[0]))

    @classmethod
    def uploaded(cls, file: str) -> "Puzzle":
        first, *others = read_puzzles_in(file, "The picture")
        return cls(*first, f"The picture has {1 + len(others)} grids, and this is the first." if others else "")

    def told(self, verdict: Verdict, effort: str = "") -> list[str]:
        return [f"{verdict.headline.capitalize()}{effort}: {verdict.reason}.", *filter(None, [self.remark])]

    def shown(self, picture: Tensor, grid: Tensor, verdict: Verdict) -> Image.Image:
        if self.photo is None:
            return _enlarged(picture[0])
        return self.photo.with_answer(self.reading.clues, grid, verdict.cells)


class _StoppedError(Exception):
    pass


class Solver:
    def __init__(self, device: torch.device) -> None:
        self.pipe, self.plain = load_pipeline(device), load_pipeline(device).run_on("reference")
        for pipe in (self.pipe, self.plain):
            pipe.set_progress_bar_config(disable=True)
        self.read, self.parts = sudoku.Sudoku().reader(), count_parts(self.pipe.steering, self.pipe.painter)
        self.search = cast(Search, self.pipe.make_schedule())
        self.glyphs, self.budget = sudoku.typical_glyphs(), self.search.budget
        for pipe in (self.pipe, self.plain):  # packs the weights and checks the kernels, which is no part of a solve
            self._run(pipe, torch.zeros(1, *pipe.steering.picture_shape), 1, lambda _: None)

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
        clues, picture = puzzle.reading.clues, sudoku.render(puzzle.reading.clues[None], glyphs=self.glyphs)
        if not puzzle.reading.is_worth_solving:
            verdict = verdict_on(puzzle.reading)
            return scenes.put(Scene(puzzle.shown(picture, clues, verdict), None, "\n".join(puzzle.told(verdict))))
        given, latest, belief, shown_at = _enlarged(picture[0]), None, None, 0.0

        def heed_stop(_: Glimpse) -> None:
            if stop.is_set():
                raise _StoppedError

        def watch(seen: Glimpse) -> None:
            nonlocal latest, belief, shown_at
            heed_stop(seen)
            latest = seen
            if time.perf_counter() - shown_at > GLIMPSE_SECONDS:
                belief = self._belief(seen.logits, seen.guessed, clues, picture)
                scenes.put(Scene(given, belief, f"Thinking: step {seen.steps}, after {seen.guesses} guesses."))
                shown_at = time.perf_counter()

        try:
            out, _ = self._run(self.pipe, picture, budget, watch)
        except _StoppedError:
            return scenes.put(Scene(given, belief, f"Stopped after {latest.steps if latest else 0} steps."))
        assert latest is not None
        steps, grid = int(out.steps), out.symbols[0]
        belief = self._belief(out.logits[0], latest.guessed & torch.equal(latest.logits, out.logits[0]), clues, picture)
        verdict = verdict_on(puzzle.reading, grid, steps)
        painted, grid = (out.images, grid) if keeps_the_clues(clues, grid) else (picture, clues)
        answer = puzzle.shown(painted, grid, verdict)
        lines = puzzle.told(verdict, f" after {steps} steps and {int(out.guesses)} guesses")
        scenes.put(Scene(answer, belief, "\n".join(lines)))
        time.sleep(GLIMPSE_SECONDS)  # for the page to finish drawing, which takes the same cores
        with suppress(_StoppedError):
            scenes.put(Scene(answer, belief, "\n".join([*lines, *self._costs(picture, budget, heed_stop)])))

    def _run(self, pipe: Any, picture: Tensor, budget: int, watch: Callable[[Glimpse], None]) -> tuple[Any, float]:
        """The output of a whole solve, and its seconds."""
        search, began = replace(self.search, budget=budget, solvable=True), time.perf_counter()
        (out,) = pipe.stream([(picture, torch.Generator().manual_seed(0))], search, watch=watch, read=self.read)
        return out, time.perf_counter() - began

    def _costs(self, picture: Tensor, budget: int, watch: Callable[[Glimpse], None]) -> list[str]:
        (out, ours), (theirs, plain) = (self._run(pipe, picture, budget, watch) for pipe in (self.pipe, self.plain))
        parts, steps = self.parts, int(out.steps)
        flops = parts.encoder + steps * parts.supervision_step + parts.adapter + parts.descend + parts.ascend
        return [
            f"To think so long and paint once is {flops / 1e9:.1f} GFLOP.",
            f"Run again without the show, it took path_fast {ours:.2f} s for {steps} steps.",
            f"Plain PyTorch took {plain:.2f} s for {int(theirs.steps)}.",
        ]

    def _belief(self, logits: Tensor, guessed: Tensor, clues: Tensor, picture: Tensor) -> Image.Image:
        belief = belief_picture(self.pipe, logits, picture[0])
        tints = tints_of([Frame(belief, belief, 0, 0, guessed)], clues > 0)[0].view(9, 9).numpy()
        colours = np.array([*TINTS.values()])[tints].repeat(SIDE // 9, 0).repeat(SIDE // 9, 1)
        return Image.fromarray((np.asarray(_enlarged(belief[None]))[:, :, None] / 255 * colours).astype(np.uint8))


def _enlarged(image: Tensor) -> Image.Image:
    return to_picture(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
