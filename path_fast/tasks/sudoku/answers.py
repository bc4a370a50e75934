"""Sudoku on its way through a solver, and what is printed and saved of an answer."""

import functools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..._files import writing
from .._images import to_picture
from ..answers import Answer, Attempt, Cost, Format, OnFault
from ._rules import is_solved, keeps_the_clues
from ._task import Sudoku
from .puzzles import Puzzle, puzzles_in
from .verdict import verdict_on


class SudokuFormat(Format):
    """A model that `paints` gets the clues in plain glyphs, and the judge reads its picture. Any other gets tokens."""

    checks_puzzles = True

    def __init__(self, task: Sudoku, paints: bool) -> None:
        self.task, self.paints = task, paints
        self.read = task.reader() if paints else lambda tokens: (tokens.cpu() - 1).clamp(min=0)

    def puzzles_in(self, source: Any, on_fault: OnFault | None, is_named: bool) -> Iterator[Puzzle]:
        return puzzles_in(source, self.task.box, on_fault, is_named)

    def shown(self, puzzles: list[Puzzle], noise: list[torch.Generator]) -> Tensor:
        grids = torch.stack([puzzle.clues for puzzle in puzzles])
        return _drawer(self.task)(grids, noise) if self.paints else grids + 1

    def answer(self, number: int, puzzle: Puzzle, attempt: Attempt | None) -> "SudokuAnswer":
        return SudokuAnswer(number, puzzle, attempt, self.task, self.paints)


class SudokuAnswer(Answer):
    """In place of an attempt that changes the clues, or of none, it shows the clues alone."""

    grid: Tensor

    def __init__(self, number: int, puzzle: Puzzle, attempt: Attempt | None, task: Sudoku, is_painted: bool) -> None:
        self.puzzle, self.clues, self.reading, self._task = puzzle, puzzle.clues, puzzle.reading, task
        outputs, chosen, cost, grids = attempt or Attempt(self.clues[None], 0, Cost(), None)
        self._starts = self.clues[None] if grids is None else grids.clone()
        super().__init__(
            number, puzzle.source, verdict_on(self.reading, grid := self._starts[chosen], cost.steps), cost
        )
        is_shown = attempt is not None and (self.solved or keeps_the_clues(self.clues, grid))
        self.grid = grid if is_shown else self.clues
        self._image = outputs[chosen].clone() if is_shown and is_painted else None  # a view would keep its batch

    @property
    def image(self) -> Tensor:
        """Of `grid`: as the model has painted it, or else as it is drawn."""
        if self._image is None:
            return _drawer(self._task)(self.grid[None], [torch.Generator().manual_seed(0)])[0]
        return self._image

    @property
    def picture(self) -> Image.Image:
        """The same, or the photo with its answer."""
        if self.puzzle.photo is None:
            return to_picture(self.image)
        shown = self.clues if self.verdict.name == "budget spent" else self.grid
        return self.puzzle.photo.with_answer(self.clues, shown, self.verdict.cells)

    @property
    def rule_checked(self) -> str | None:
        """The first start that obeys the rules."""
        obedient = self._starts[is_solved(self.clues.expand_as(self._starts), self._starts, self.reading.box)]
        return _text(obedient[0]) if len(obedient) else None

    def as_json(self, saved: dict[str, str], check: bool) -> str:
        cost, verdict = self.cost, self.verdict
        fields: dict[str, object] = {
            "puzzle": _text(self.clues),
            "solution": _text(self.grid),
            "solved": verdict.solved,
        }
        fields |= {"verdict": verdict.name, "reason": verdict.reason, "cells": self._places(verdict.cells)}
        fields |= {"steps": cost.steps}
        fields |= {} if cost.guesses is None else {"guesses": cost.guesses, "flops": cost.flops}
        fields |= {} if self.source is None else {"source": self.source}
        if self.reading.is_seen:
            reread = self._places(change.cell for change in self.reading.reread)
            fields |= {"doubts": [] if verdict.solved else [verdict.reason], "reread": reread}
        fields |= {"rule_checked": self.rule_checked} if check else {}
        return json.dumps(fields | saved)

    def as_text(self, check: bool) -> str:
        is_rescued = check and self.verdict.name == "budget spent" and self.rule_checked
        return f"{self}\n" + (f"a rule check finds that another start solved it: {is_rescued}\n" if is_rescued else "")

    def save(self, folder: Path) -> dict[str, str]:
        # The checksum keeps a later run into the same folder from replacing a different picture.
        image = self.image
        pictures = {"picture": (f"{zlib.crc32(image.numpy().tobytes()):08x}.png", to_picture(image))}
        if self.puzzle.photo is not None:
            pictures["photo"] = (f"{zlib.crc32((drawn := self.picture).tobytes()):08x}-photo.jpg", drawn)
        saved = {}
        for key, (name, picture) in pictures.items():
            saved[key] = str(path := folder / f"{self.number:04d}-{name}")
            if not path.is_file():  # it is this very picture, unless somebody has worked on it since
                with writing(path) as staged:
                    picture.save(staged, quality=90, compress_type=zlib.Z_RLE)  # for a JPEG, and for a PNG
        return saved

    def _body(self) -> list[str]:
        rows = self._rows(self.clues)
        if not torch.equal(self.grid, self.clues) or self.solved:
            rows = [f"{left}  |   {right}" for left, right in zip(rows, self._rows(self.grid), strict=True)]
        origin = f"{'clues as read from' if self.reading.is_seen else 'from'} {self.source}"
        return [*[origin] * (self.source is not None), *map(str.rstrip, rows)]

    def _places(self, cells: Iterable[int]) -> list[list[int]]:
        height, width = self.reading.box
        return [[index + 1 for index in divmod(cell, height * width)] for cell in cells]

    def _rows(self, grid: Tensor) -> list[str]:
        """A cell that the verdict speaks of has an exclamation mark."""
        height, width = self.reading.box
        cells = [f"{digit or '.'}{'!' if n in self.verdict.cells else ' '}" for n, digit in enumerate(grid.tolist())]
        boxes = ["".join(cells[start : start + width]) for start in range(0, len(cells), width)]
        return [" ".join(boxes[start : start + height]) for start in range(0, len(boxes), height)]


@functools.lru_cache(4)
def _drawer(task: Sudoku) -> Callable[[Tensor, list[torch.Generator]], Tensor]:
    return task.drawer()


def _text(grid: Tensor) -> str:
    return "".join(map(str, grid.tolist()))
