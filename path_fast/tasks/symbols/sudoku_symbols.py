"""Sudoku as tokens, numbered as in TRM's data: 0 is unused, 1 is a blank, and a digit is one more than itself."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..answers import Format
from ..data import Data
from ..dice import Dice
from ..protocol import Exam, Examples, Split, SymbolTask
from ..sudoku import Sudoku
from ..sudoku._grids import Grids
from ..sudoku.answers import SudokuFormat


class SudokuSymbols(Grids, SymbolTask):
    blank = 1
    kind: str = "sudoku-symbols"

    @property
    def tokens(self) -> int:
        return self.side**2

    @property
    def vocabulary(self) -> int:
        return self.side + 2

    @property
    def alphabet(self) -> str:
        return "  123456789"

    def format(self) -> Format:
        return SudokuFormat(Sudoku(box=self.box), paints=False)

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        grids = self.training_grids(data, device)
        return lambda dice: Examples(*(grids(dice) + 1).unbind(1))

    def exam(self, data: Data, split: Split) -> Exam:
        name, grids = self.exam_grids(data, split)

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            return self.scores(grids[numbers], (answers.cpu() - 1).clamp(min=0))

        return Exam(name, len(grids), lambda number: grids[number, 0] + 1, mark)
