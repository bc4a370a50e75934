"""MNIST Sudoku as a task: grids drawn with handwritten digits, and answers read by the judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ...settings import Share
from .. import cells
from ..answers import Format
from ..data import Data
from ..dice import Dice
from ..familiar import Familiar
from ..protocol import Exam, Examples, Layout, PictureTask, Split
from . import _canvas, _sources
from ._assets import ASSETS, PRINTED_FILE, load_asset
from ._glyphs import CELL_SIZE, load_glyphs, to_cells, typical_glyphs
from ._grids import Grids
from ._judge import load_judge, read_cells
from ._rules import keeps_the_clues

_CELLS_PER_CHUNK = 1024


class Sudoku(Grids, PictureTask):
    kind: str = "sudoku"
    cell: Annotated[int, Field(ge=8, le=28)] = CELL_SIZE  # in pixels
    same_glyphs: bool = False  # a clue has the same glyph in the puzzle and the solution
    printed: Share = 0  # of the training puzzles have printed clues
    clearest_glyphs: PositiveInt | None = None  # both splits use so many training glyphs a digit, the judge's surest
    canvas: PositiveInt | None = None  # the solution lies at a random place on a black square of so many pixels
    scales: tuple[PositiveFloat, PositiveFloat] = (1, 1)  # and its size is changed by a factor between these
    aligned: bool = False  # the puzzle lies at the same place. Otherwise it is in the middle, at its usual size.

    @model_validator(mode="after")
    def _check_canvas(self) -> Self:
        if self.canvas is None and (self.aligned or self.scales != (1, 1)):
            raise ValueError("scales and aligned need a canvas")
        if not self.side <= self._sides[0] <= self._sides[1]:
            raise ValueError("scales must rise, and leave each cell a pixel")
        if self.canvas is not None and self.canvas < (least := max(self._size, round(self._sides[1]))):
            raise ValueError(f"a canvas for these grids has at least {least} pixels")
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.canvas or self._size, 1, self.side)

    def regions(self) -> Tensor:
        if self.canvas is not None:
            raise ValueError("on a canvas the tokens do not lie on the cells, so they have no regions")
        return super().regions()

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        return _Examples(
            self, self.training_grids(data, device), self.font(data, "train", device), self._printed(device)
        )

    def exam(self, data: Data, split: Split) -> Exam:
        (name, grids), font, read = self.exam_grids(data, split), self.font(data, split), self.reader()
        generator = torch.Generator().manual_seed(0)
        choices = torch.randint(2**31, grids[:, 0].shape, generator=generator)
        places = self._places(Dice(len(grids), grids.device, generator=generator))

        def puzzle(n: int) -> Tensor:
            return self._framed(font.draw(grids[n, :1], choices[n, None]), places[n, None], self.aligned)[0]

        return Exam(name, len(grids), puzzle, lambda numbers, pictures: self.scores(grids[numbers], read(pictures)))

    def sample(self, data: Data, count: int) -> Examples:
        """Any digits will do, with any share of blanks, and those need no data."""
        dice = Dice(count, cpu := torch.device("cpu"), generator=torch.Generator().manual_seed(0))
        digits = dice.below(self.side, self.side**2) + 1
        grids = torch.stack([digits * dice.chance(1.2 * dice.uniform(1) - 0.1, self.side**2), digits], dim=1)
        font = _Font(load_glyphs()[: self.side], self.cell, cpu)
        return _Examples(self, lambda _: grids, font, self._printed(cpu))(dice)

    def keeps(self, familiar: Familiar, puzzles: Tensor, answers: Tensor) -> list[bool]:
        """A clue comes back in another handwriting, so it takes the judge."""
        read = self.reader()
        return keeps_the_clues(read(puzzles), read(answers.cpu())).tolist()

    def format(self) -> Format:
        from .answers import SudokuFormat

        return SudokuFormat(self, paints=True)

    def drawer(self) -> Callable[[Tensor, list[torch.Generator]], Tensor]:
        """A function that draws grids as this task's puzzles look, in a hand that leaves no doubt."""
        font = _Font(typical_glyphs()[: self.side], self.cell, cpu := torch.device("cpu"))

        def draw(grids: Tensor, generators: list[torch.Generator]) -> Tensor:
            places = torch.cat([self._places(Dice(1, cpu, generator=each)) for each in generators])
            return self._framed(font.draw(grids, torch.zeros_like(grids)), places, self.aligned)

        return draw

    def reader(self) -> Callable[[Tensor], Tensor]:
        """The judge, as a function from this task's pictures to (n, cells) digits on the CPU."""
        judge = load_judge()

        @torch.no_grad()
        def read(pictures: Tensor) -> Tensor:
            pictures = pictures.float()
            if self.canvas is not None:
                pictures = _canvas.cut_out(pictures, _canvas.locate(pictures, self.side, self._sides), self._size)
            chunks = cells.split(pictures, self.side).flatten(0, 1).split(_CELLS_PER_CHUNK)
            digits = torch.cat([read_cells(judge.to(pictures.device), chunk, self.side) for chunk in chunks])
            return digits.view(len(pictures), -1).cpu()

        return read

    def font(self, data: Data, split: Split, device: torch.device | None = None) -> "_Font":
        groups = _sources.glyphs(data, "train" if self.clearest_glyphs else split)[: self.side]
        if self.clearest_glyphs:
            groups = tuple(_clearest(group, digit, self.clearest_glyphs) for digit, group in enumerate(groups, 1))
        return _Font(groups, self.cell, device or torch.device("cpu"))

    @property
    def _size(self) -> int:
        return self.side * self.cell

    @property
    def _sides(self) -> tuple[float, float]:
        return self._size * self.scales[0], self._size * self.scales[1]

    def _printed(self, device: torch.device) -> "_Font":
        return _Font(load_asset(ASSETS / PRINTED_FILE)["glyphs"].unbind(), self.cell, device)

    def _places(self, dice: Dice) -> Tensor:
        if self.canvas is None:
            return torch.zeros(dice.rows, 0, device=dice.device)
        return _canvas.random_places(self.canvas, self._sides, dice)

    def _framed(self, pictures: Tensor, places: Tensor, moved: bool) -> Tensor:
        if self.canvas is None:
            return pictures
        return _canvas.placed(pictures, places, self.canvas) if moved else _canvas.centred(pictures, self.canvas)


@dataclass(frozen=True)
class _Examples:
    task: Sudoku
    grids: Callable[[Dice], Tensor]
    font: "_Font"
    printed: "_Font"

    def __call__(self, dice: Dice) -> Examples:
        return self.labelled(dice)[0]

    def labelled(self, dice: Dice) -> tuple[Examples, Tensor]:
        """With the solutions' digits, which only the objective "labels" asks for."""
        task, (clues, digits) = self.task, self.grids(dice).unbind(1)
        first, second = dice.below(2**31, 2, task.side**2).unbind(1)
        puzzles, places = self.font.draw(clues, first), task._places(dice)
        if task.printed:
            puzzles = torch.where(dice.chance(task.printed, 1, 1, 1), self.printed.draw(clues, first), puzzles)
        solutions = self.font.draw(digits, first if task.same_glyphs else second)
        return Examples(task._framed(puzzles, places, task.aligned), task._framed(solutions, places, True)), digits


class _Font:
    """All glyphs in one table on the device. Entry 0 is the blank."""

    def __init__(self, groups: Sequence[Tensor], cell: int, device: torch.device) -> None:
        groups = [torch.zeros_like(groups[0][:1]), *groups]
        self.table = to_cells(torch.cat(groups), cell).clamp(0, 1).to(device)
        self.counts = torch.tensor([len(group) for group in groups], device=device)
        self.starts = self.counts.cumsum(0) - self.counts

    def draw(self, grids: Tensor, choices: Tensor) -> Tensor:
        return cells.join(self.table[self.starts[grids] + choices % self.counts[grids]])


@torch.no_grad()
def _clearest(glyphs: Tensor, digit: int, count: int) -> Tensor:
    judge = load_judge()
    logits = torch.cat([judge(chunk) for chunk in to_cells(glyphs).split(_CELLS_PER_CHUNK)])
    return glyphs[logits.double().log_softmax(1)[:, digit - 1].argsort(descending=True, stable=True)[:count]]
