"""What `path-fast solve` prints and saves for a puzzle."""

import json
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..._files import writing
from ...tasks._images import to_picture
from ...tasks.sudoku._rules import is_solved, keeps_the_clues
from ...tasks.sudoku.verdict import verdict_on
from ..options import refusing
from .inputs import Puzzle


class Attempt(NamedTuple):
    """What a model made of one puzzle."""

    grids: Tensor  # of each start, as the judge reads its picture if there is one
    chosen: int  # by the model alone
    steps: int
    image: Tensor | None = None  # a symbolic model paints none
    guesses: int | None = None  # these two come from a search
    flops: int | None = None  # of its thinking


class Answer:
    """In place of an attempt that changes the clues, or of none, it shows the clues alone."""

    def __init__(self, number: int, puzzle: Puzzle, attempt: Attempt | None) -> None:
        reading = self.reading = puzzle.reading
        self.number, self.puzzle, self.clues = number, puzzle, reading.clues
        attempt = self.attempt = attempt or Attempt(self.clues[None], 0, 0)
        grid = attempt.grids[attempt.chosen]
        self.verdict = verdict_on(reading, grid, attempt.steps)
        self.grid, self.image = (grid, attempt.image) if keeps_the_clues(self.clues, grid) else (self.clues, None)
        obedient = attempt.grids[is_solved(self.clues.expand_as(attempt.grids), attempt.grids, reading.box)]
        self.rule_checked = _text(obedient[0]) if len(obedient) else None

    def as_json(self, saved: dict[str, str], check: bool) -> str:
        attempt, verdict = self.attempt, self.verdict
        fields: dict[str, object] = {
            "puzzle": _text(self.clues),
            "solution": _text(self.grid),
            "solved": verdict.solved,
        }
        fields |= {"verdict": verdict.name, "reason": verdict.reason, "cells": self._places(verdict.cells)}
        fields |= {"steps": attempt.steps}
        fields |= {} if attempt.guesses is None else {"guesses": attempt.guesses, "flops": attempt.flops}
        fields |= {} if self.puzzle.source is None else {"source": self.puzzle.source}
        if self.reading.is_seen:
            reread = self._places(change.cell for change in self.reading.reread)
            fields |= {"doubts": [] if verdict.solved else [verdict.reason], "reread": reread}
        fields |= {"rule_checked": self.rule_checked} if check else {}
        return json.dumps(fields | saved)

    def as_text(self, check: bool) -> str:
        attempt, verdict, source = self.attempt, self.verdict, self.puzzle.source
        title = f"puzzle {self.number}: {verdict.headline}"
        if attempt.guesses is not None and attempt.flops is not None:
            title += f" (steps: {attempt.steps}, guesses: {attempt.guesses}, GFLOP: {attempt.flops / 1e9:.3g})"
        rows = self._rows(self.clues)
        if not torch.equal(self.grid, self.clues) or verdict.solved:
            rows = [f"{left}  |   {right}" for left, right in zip(rows, self._rows(self.grid), strict=True)]
        origin = [f"{'clues as read from' if self.reading.is_seen else 'from'} {source}"] * (source is not None)
        lines = [title, *origin, *map(str.rstrip, rows), verdict.reason]
        if check and self.rule_checked and verdict.name == "budget spent":
            lines.append(f"a rule check finds that another start solved it: {self.rule_checked}")
        return "\n".join([*lines, ""])

    def save(self, folder: Path, draw: Callable[[Tensor], Tensor]) -> dict[str, str]:
        image, photo = draw(self.grid) if self.image is None else self.image, self.puzzle.photo
        # The checksum keeps a later run into the same folder from replacing a different picture.
        pictures = {"picture": (f"{zlib.crc32(image.numpy().tobytes()):08x}.png", to_picture(image))}
        if photo is not None:
            shown = self.clues if self.verdict.name == "budget spent" else self.grid
            drawn = photo.with_answer(self.clues, shown, self.verdict.cells)
            pictures["photo"] = (f"{zlib.crc32(drawn.tobytes()):08x}-photo.jpg", drawn)
        saved = {}
        for key, (name, picture) in pictures.items():
            saved[key] = str(path := folder / f"{self.number:04d}-{name}")
            with refusing(OSError, about="--out"):
                if not path.is_file():  # it is this very picture, unless somebody has worked on it since
                    with writing(path) as staged:
                        picture.save(staged, quality=90)
        return saved

    def _places(self, cells: Iterable[int]) -> list[list[int]]:
        height, width = self.reading.box
        return [[index + 1 for index in divmod(cell, height * width)] for cell in cells]

    def _rows(self, grid: Tensor) -> list[str]:
        """A cell that the verdict speaks of has an exclamation mark."""
        height, width = self.reading.box
        cells = [f"{digit or '.'}{'!' if n in self.verdict.cells else ' '}" for n, digit in enumerate(grid.tolist())]
        boxes = ["".join(cells[start : start + width]) for start in range(0, len(cells), width)]
        return [" ".join(boxes[start : start + height]) for start in range(0, len(boxes), height)]


def _text(grid: Tensor) -> str:
    return "".join(map(str, grid.tolist()))
