"""Which puzzles a Sudoku task sets, and how answers are marked. Pictures and symbols share both."""

import itertools
from collections.abc import Callable
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from ...settings import Share
from ..data import Data, DataError
from ..dice import Dice
from ..protocol import Split, Task
from . import _geometry, _sources
from ._classical import propagate_and_search
from ._generator import MIN_CLUES, endless
from ._geometry import USUAL_BOX, Box
from ._rules import broken_units, keeps_the_clues

_SEED = 2026


class Grids(Task):
    judged_by_rules = True
    # "extreme" is Sudoku-Extreme. "generated" puzzles have `clues` clues and one solution. "sparse" ones keep
    # 0 to `clues` random cells of a full grid, so most have many solutions.
    puzzles: Literal["extreme", "generated", "sparse"] = "extreme"
    box: Box = USUAL_BOX
    clues: PositiveInt = 32
    singles: bool = False  # of the generated 9×9 puzzles, keep only those that naked and hidden singles solve
    train_size: PositiveInt = 1000  # of the sets that are made here
    test_size: PositiveInt = 1000
    shuffle: bool = True  # train on random symmetries of the puzzles
    masked: tuple[Share, Share] | None = None  # in place of the clues: hide this share of a grid, to train and to test

    @property
    def side(self) -> int:
        return self.box[0] * self.box[1]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.box not in MIN_CLUES or (self.puzzles == "extreme" and self.box != USUAL_BOX):
            raise ValueError("box must be [3, 3], or for puzzles other than 'extreme' also [2, 2] or [2, 3]")
        fewest = 0 if self.puzzles == "sparse" else MIN_CLUES[self.box]
        if not fewest <= self.clues < self.side**2:
            raise ValueError(f"clues must lie between {fewest} and {self.side**2 - 1}")
        return self

    def regions(self) -> Tensor:
        return _geometry.regions(self.box)

    def training_grids(self, data: Data, device: torch.device) -> Callable[[Dice], Tensor]:
        """A function that draws (rows, 2, cells) puzzles and solutions."""
        pool = self._pool(data, "train")[1].to(device)

        def draw(dice: Dice) -> Tensor:
            grids = pool[dice.below(len(pool))]
            return self._thinned(_geometry.shuffled(grids, self.box, dice) if self.shuffle else grids, dice, "train")

        return draw

    def exam_grids(self, data: Data, split: Split) -> tuple[str, Tensor]:
        name, grids = self._pool(data, split)
        dice = Dice(len(grids), grids.device, generator=torch.Generator().manual_seed(_SEED))
        hidden = f", {self.masked[split == 'test']:.0%} masked" if self.masked else ""
        return name + hidden, self._thinned(grids, dice, split)

    def scores(self, grids: Tensor, answers: Tensor) -> dict[str, Tensor]:
        """An answer is right if it obeys the rules and keeps the clues. Cell accuracy is over the blanks."""
        (puzzles, solutions), violations = grids.unbind(1), broken_units(answers, self.box)
        blank = puzzles == 0
        return {
            "puzzle_accuracy": (violations == 0) & keeps_the_clues(puzzles, answers),
            "cell_accuracy": (blank & (answers == solutions)).sum(1) / blank.sum(1).clamp_min(1),
            "violations": violations,
            "accuracy_by_cell": torch.where(blank, answers == solutions, torch.nan),
        }

    def _pool(self, data: Data, split: Split) -> tuple[str, Tensor]:
        if self.puzzles == "extreme" and not data.synthetic:
            return _sources.extreme(data, split)
        # The test puzzles come first in one sequence without repeats, so no training puzzle equals one of them.
        start, count = (0, self.test_size) if split == "test" else (self.test_size, self.train_size)
        sparse, distinct = self.puzzles == "sparse", dict[tuple[tuple[int, ...], ...], None]()
        by_singles = self.singles and not sparse and self.box == USUAL_BOX
        pairs = endless(self.box, self.side**2 if sparse else self.clues, _SEED)
        for pair in itertools.islice(pairs, 4 * (start + count)):
            if not by_singles or propagate_and_search(torch.tensor(pair[:1])).guesses == 0:
                distinct[pair] = None
            if len(distinct) == start + count:
                clues = f"0 to {self.clues} clues" if sparse else f"{self.clues} clues{', by singles' * by_singles}"
                return f"generated {self.side}×{self.side}, {clues} ({split})", torch.tensor(list(distinct)[start:])
        raise DataError(f"train_size and test_size ask for {start + count} puzzles; only {len(distinct)} were found")

    def _thinned(self, grids: Tensor, dice: Dice, split: Split) -> Tensor:
        if self.masked:
            kept = dice.order(self.side**2) >= round(self.masked[split == "test"] * self.side**2)
        elif self.puzzles == "sparse":
            kept = dice.order(self.side**2) < dice.below(self.clues + 1, 1)
        else:
            return grids
        return torch.stack([grids[:, 1] * kept, grids[:, 1]], dim=1)
