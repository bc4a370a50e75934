"""Marupeke as a task."""

import itertools
from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from ....settings import Share
from ...data import Data
from ...dice import Dice
from ...protocol import Exam, Examples, Split, SymbolTask
from .._boards import turned
from ._generator import GRADES, SIDES, Grade, generate, pairs
from ._rules import EMPTY, MARK_O, MARK_X, triples

Grades = Annotated[tuple[Grade, ...], Field(min_length=1)]


class Marupeke(SymbolTask):
    judged_by_rules = True
    blank = EMPTY
    kind: str = "marupeke"
    side: Annotated[int, Field(ge=SIDES[0], le=SIDES[-1])] = 8
    grades: Grades = GRADES
    test_grades: Grades = ("medium", "hard")
    extra_clues: Share = 0.6  # a training puzzle has up to this share of its empty cells filled in
    train_size: PositiveInt = 10_000
    test_size: PositiveInt = 1000

    @property
    def tokens(self) -> int:
        return self.side**2

    @property
    def vocabulary(self) -> int:
        return MARK_X + 1

    @property
    def alphabet(self) -> str:
        return "■ OX"

    def relations(self) -> Tensor:
        """Each offset of up to two cells each way, and 0 for all beyond."""
        cell = torch.arange(self.tokens)
        down, right = (axis[:, None] - axis for axis in (cell // self.side, cell % self.side))
        return (5 * down + right + 13) * ((down.abs() <= 2) & (right.abs() <= 2))

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        pool = generate(self.train_size, self.side, self.grades, "train")
        pool = turned(torch.cat([pool, torch.where(pool > EMPTY, MARK_O + MARK_X - pool, pool)]).byte()).to(device)

        def draw(dice: Dice) -> Examples:
            puzzles, solutions = pool[dice.below(len(pool))].flatten(2).long().unbind(1)
            shown = dice.chance(self.extra_clues * dice.uniform(1), self.tokens)
            return Examples(torch.where(shown, solutions, puzzles), solutions)

        return draw

    def exam(self, data: Data, split: Split) -> Exam:
        size, grades = (self.test_size, self.test_grades) if split == "test" else (self.train_size, self.grades)
        source, made = pairs(self.side, grades, split), list[Tensor]()

        def pair(number: int) -> Tensor:
            """Only as many are generated as are asked for."""
            made.extend(map(torch.tensor, itertools.islice(source, max(0, number + 1 - len(made)))))
            return made[number]

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            (puzzles, solutions), answers = torch.stack([*map(pair, numbers.tolist())]).unbind(1), answers.cpu()
            empty = puzzles == EMPTY
            violations = triples(answers.view(-1, self.side, self.side))
            violations += torch.where(empty, answers <= EMPTY, answers != puzzles).sum(1)
            by_cell = torch.where(empty, answers == solutions, torch.nan)
            marks = {"puzzle_accuracy": violations == 0, "cell_accuracy": by_cell.nanmean(1), "violations": violations}
            return marks | {"accuracy_by_cell": by_cell}

        name = f"generated Marupeke {self.side}×{self.side}, {', '.join(grades)} ({split})"
        return Exam(name, size, lambda number: pair(number)[0], mark)
