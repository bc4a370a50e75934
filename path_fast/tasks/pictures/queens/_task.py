"""Queens as a task, drawn and judged as AMAZE does: pastel regions, and black discs."""

import colorsys
import itertools
import math
import random
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import scipy
import torch
from PIL import Image, ImageDraw
from pydantic import Field, PositiveInt
from torch import Tensor

from ...data import Data, DataError
from ...generated import GeneratedTask, split_of
from ...pairs import Facts, Pair, Pairs, Scores
from ...protocol import Split
from .. import _amaze
from ._boards import generate, solutions
from ._reader import FILE_NAME, read_boards

CELL, RADIUS = 64, 16  # in pixels, before a picture is shrunk
_RECURRING = 6  # up to this size, the same board comes up more than once
_COMPARED = 1000  # of a board's solutions, for the one nearest to a wrong answer


class Queens(GeneratedTask):
    judged_by_rules = True
    kind: str = "queens"
    channels: Literal[3] = 3
    sizes: Annotated[tuple[Annotated[int, Field(ge=4, le=12)], ...], Field(min_length=1)] = (4, 5, 6, 7, 8, 9, 10)
    hue_tells_row: bool = False  # the r-th hue has its queen in row r, as in AMAZE's example. It is a large hint.
    test_size: PositiveInt = 350

    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        size = self.sizes[number % len(self.sizes)]
        board, queens = generate(size, rng)
        while size <= _RECURRING and split_of(board) != split:
            board, queens = generate(size, rng)
        hues = range(size) if self.hue_tells_row else rng.sample(range(size), size)
        return {"size": size, "board": [hues[region] for region in board], "queens": queens}

    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        size = facts["size"]
        palette = np.array([colorsys.hsv_to_rgb(region / size, 0.38, 242) for region in range(size)], np.uint8)
        side, cells = size * CELL, Image.fromarray(palette[facts["board"]].reshape(size, size, 3))
        pen = ImageDraw.Draw(puzzle := cells.resize((side, side), Image.Resampling.NEAREST))
        for at in range(0, side + 1, CELL):
            pen.rectangle((at - 1, 0, at, side), (34, 34, 34))
            pen.rectangle((0, at - 1, side, at), (34, 34, 34))
        pen = ImageDraw.Draw(solution := puzzle.copy())
        for cell in facts["queens"]:
            pen.circle(((cell % size + 0.5) * CELL, (cell // size + 0.5) * CELL), RADIUS, "black")
        return puzzle, solution

    def relations(self) -> Tensor:
        """Whether two cells share a row, share a column, and touch."""
        if {*self.sizes} != {self.grid}:
            raise ValueError(f"tied weights need a token for each cell: task.sizes=[{self.grid}], as task.grid is")
        cell = torch.arange(self.grid**2)
        down, right = ((axis[:, None] - axis).abs() for axis in (cell // self.grid, cell % self.grid))
        return (down == 0) + 2 * (right == 0) + 4 * ((down <= 1) & (right <= 1))

    def stored(self, data: Data, split: Split) -> Pairs:
        assert data.folder is not None
        found = [file for file in (data.folder / FILE_NAME, data.folder / "queens" / FILE_NAME) if file.is_file()]
        if not (found or _amaze.parquet_files(data.folder)):
            raise DataError(
                f"{data.folder} has no {FILE_NAME} and no Parquet file. Without --data, boards are generated"
            )
        if not found:
            return _amaze.read(self, data.folder, split, _amaze.Schema("sample_json", _stored_facts), size=self.sizes)
        if split == "train":
            raise DataError(f"{found[0]} is an outside test: train without --data, and give it to `eval`")
        return self._outside_test(found[0])

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        size, found, true = facts["size"], _discs(answer, facts["size"]), set(facts["queens"])
        if "board" in facts and found != true:  # an outside board may have other solutions
            others = itertools.islice(solutions(facts["board"]), _COMPARED)
            true = found if _obeys(facts["board"], found) else max(map(set, others), key=lambda s: len(s & found))
        return _amaze.scores(found, true, size**2)

    def groups(self, facts: Facts) -> dict[str, str]:
        return {"size": str(facts["size"])}

    def _outside_test(self, file: Path) -> Pairs:
        every = read_boards(file)
        boards = _amaze.known(every, file, size=self.sizes)
        for facts in boards:
            facts["queens"] = next(solutions(facts["board"]), None)
            if facts["queens"] is None:
                raise DataError(f"{facts['name']} has no solution")

        def block(numbers: range) -> list[Pair]:
            return [Pair(self.fitted(*self.draw(boards[n])), boards[n]) for n in numbers]

        return Pairs(f"{file.name} (test: {len(boards)} of its {len(every)} boards)", len(boards), block)


def _discs(answer: Image.Image, size: int) -> set[int]:
    """AMAZE's detector: the cells under dark blobs of about a queen's area and shape."""
    red, green, blue = map(np.asarray, answer.resize((size * CELL,) * 2, Image.Resampling.BILINEAR).split())
    blobs, _ = scipy.ndimage.label((red < 70) & (green < 70) & (blue < 70), np.ones((3, 3)))
    cells = set()
    for number, box in enumerate(scipy.ndimage.find_objects(blobs), 1):
        blob = blobs[box] == number
        if 0.25 <= blob.sum() / (math.pi * RADIUS**2) <= 4 and max(blob.shape) <= 2 * min(blob.shape):
            row, column = ((span.start + span.stop) // (2 * CELL) for span in box)
            cells.add(row * size + column)
    return cells


def _obeys(board: list[int], queens: set[int]) -> bool:
    size = math.isqrt(len(board))
    places = [divmod(cell, size) for cell in sorted(queens)]
    units = (*zip(*places, strict=True), [board[cell] for cell in queens])
    apart = all(math.dist(*pair) >= 2 for pair in itertools.pairwise(places))
    return apart and all(sorted(unit) == list(range(size)) for unit in units)


def _stored_facts(sample: Any) -> Facts:
    size = int(sample["n"])
    if len(sample["queens"]) != size:
        raise ValueError(f"it has not {size} queens")
    return {"size": size, "queens": [int(row) * size + int(column) for row, column in sample["queens"]]}
