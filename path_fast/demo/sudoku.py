"""A Sudoku as a visitor gives it, and its solve as the page shows it."""

import base64
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..diagnostics.animation import TINTS, Frame, belief_picture, tints_of
from ..sampling.flops import count_parts
from ..search import Progress
from ..solver import Solver, load
from ..tasks import sudoku
from ..tasks._images import to_picture
from ..tasks.sudoku.photo import read_puzzles_in
from ..tasks.sudoku.puzzles import Puzzle
from ..tasks.sudoku.verdict import verdict_on
from .jobs import Event, Tell

SIDE, PHOTO_SIDE = 432, 900  # pixels
REDRAW_SECONDS = 0.3  # of thinking between two pictures of the belief


class Given(NamedTuple):
    puzzle: Puzzle
    remark: str = ""

    @classmethod
    def typed(cls, text: bytes) -> "Given":
        """Never as the name of a file, which a visitor has no business opening."""
        if not text.strip():
            raise sudoku.PuzzleError("Type or paste a puzzle, generate one, or upload a photo.")
        (stream := io.BytesIO(text)).name = "The puzzle"
        puzzles = sudoku.stream_puzzles(stream, 2, on_clash=lambda _: None)
        if len(grids := next(puzzles)) > 1:
            raise sudoku.PuzzleError("That is several puzzles, and this page takes one at a time.")
        return cls(Puzzle(grids[0], (3, 3)))

    @classmethod
    def uploaded(cls, contents: bytes) -> "Given":
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "upload")).write_bytes(contents)
            (reading, photo), *others = read_puzzles_in(str(file), "That file")
        remark = f"The picture has {1 + len(others)} grids, and this is the first." if others else ""
        return cls(Puzzle(reading.clues, reading.box, None, reading, photo), remark)

    def described(self) -> Event:
        """Before any solve: the clues, what is wrong with them, and a photo with the clues as they were read."""
        clues, photo, verdict = self.puzzle.clues, self.puzzle.photo, verdict_on(self.puzzle.reading)
        notes = [
            "These digits were read from the picture. Correct any that is wrong." * (photo is not None),
            self.remark,
        ]
        notes += [] if self.puzzle.is_worth_solving else [_sentence(verdict.reason)]
        shown = photo and _photo_url(photo.with_answer(clues, clues, verdict.cells))
        return {"clues": clues.tolist(), "faults": verdict.cells, "note": " ".join(filter(None, notes)), "photo": shown}


class Show:
    def __init__(self, device: torch.device) -> None:
        self.solver, self.plain = load(device=device), load(device=device, backend="reference")
        painting: Any = self.solver.answerers[0]
        self.pipe, self.budget = painting.pipe, painting.schedule.budget
        self.parts = count_parts(self.pipe.steering, self.pipe.painter)
        for solver in (self.solver, self.plain):
            solver.using(n_sup=1)([0] * 81)  # packs the weights and checks the kernels, which is no part of a solve

    @torch.no_grad()
    def solve(self, given: Given, budget: int, tell: Tell) -> None:
        puzzle, (picture, _) = given.puzzle, self.solver.shown([given.puzzle])
        latest, shown_at = None, 0.0

        def watch(seen: Progress) -> None:
            nonlocal latest, shown_at
            latest = seen
            tell(None)
            if time.perf_counter() - shown_at > REDRAW_SECONDS:
                status = f"Thinking: {_counted(seen.steps, seen.guesses)} so far."
                tell({"status": status, "belief": self._belief(seen, puzzle.clues, picture)})
                shown_at = time.perf_counter()

        tell({"clues": puzzle.clues.tolist()})
        answer, _ = _timed(self.solver, puzzle, budget, watch)
        effort = f" after {_counted(answer.cost.steps, answer.cost.guesses)}" if latest else ""
        event = {"status": f"{'Solved' if answer.solved else 'Not solved'}{effort}. {_sentence(answer.verdict.reason)}"}
        tell(event | {"answered": True} | ({} if latest is None else self._shown(answer, latest, picture)))
        if latest:
            time.sleep(REDRAW_SECONDS)  # for the page to finish drawing, which takes the same cores
            tell({"costs": self._costs(puzzle, budget, lambda _: tell(None))})

    def _shown(self, answer: Any, latest: Progress, picture: Tensor) -> Event:
        """A grid that breaks a rule is not offered as a solution."""
        shown: Event = {"belief": self._belief(latest, answer.clues, picture)}
        if sudoku.is_solved(answer.clues[None], answer.grid[None]):
            shown |= {"solution": answer.grid.tolist(), "painted": _url(_enlarged(answer.image), "PNG")}
            shown |= {"photo": answer.puzzle.photo and _photo_url(answer.picture)}
        return shown

    def _costs(self, puzzle: Puzzle, budget: int, watch: Callable[[Progress], None]) -> str:
        (own, ours), (theirs, plain) = (_timed(each, puzzle, budget, watch) for each in (self.solver, self.plain))
        parts = self.parts
        flops = parts.encoder + own.cost.flops + parts.adapter + parts.descend + parts.ascend
        return (
            f"That is {flops / 1e9:.1f} GFLOP. Timed again without these pictures, path_fast took {ours:.3f} s for "
            f"{own.cost.steps} steps, and plain PyTorch {plain:.3f} s for {theirs.cost.steps}."
        )

    def _belief(self, seen: Progress, clues: Tensor, picture: Tensor) -> str:
        belief = belief_picture(self.pipe, seen.logits, picture[0])
        tints = tints_of([Frame(belief, belief, 0, 0, seen.guessed)], clues > 0)[0].view(9, 9).numpy()
        colours = np.array([*TINTS.values()])[tints].repeat(SIDE // 9, 0).repeat(SIDE // 9, 1)
        tinted = np.asarray(_enlarged(belief[None]))[:, :, None] / 255 * colours
        return _url(Image.fromarray(tinted.astype(np.uint8)), "JPEG")


def _timed(solver: Solver, puzzle: Puzzle, budget: int, watch: Callable[[Progress], None]) -> tuple[Any, float]:
    solver, began = solver.using(n_sup=budget).prepare(), time.perf_counter()
    return next(solver.answer([puzzle], watch)), time.perf_counter() - began


def _counted(steps: int, guesses: int) -> str:
    return f"{steps} step{'s' * (steps != 1)} and {guesses} guess{'es' * (guesses != 1)}"


def _sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."


def _enlarged(image: Tensor) -> Image.Image:
    return to_picture(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def _photo_url(photo: Image.Image) -> str:
    return _url(ImageOps.contain(photo, (PHOTO_SIDE, PHOTO_SIDE)), "JPEG")


def _url(picture: Image.Image, kind: str) -> str:
    picture.save(file := io.BytesIO(), kind, quality=90, subsampling=0)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
