"""Puzzles with one solution, graded by what it takes to find it. The search here never answers for a model.

A set of cells is an integer with a bit for each. A spare column, which is in no set, keeps lines from wrapping round.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor

from ._rules import BLACK, EMPTY, MARK_O, MARK_X

# An easy puzzle needs only "two equal marks force the third cell". A medium one also needs one or two suppositions,
# each followed by that rule until it fails. A hard one needs more of them, or one inside another.
Grade = Literal["easy", "medium", "hard"]
GRADES: tuple[Grade, ...] = ("easy", "medium", "hard")
SIDES = range(5, 13)
_BLACK_SHARE = 0.2
_Marks = tuple[int, int]  # the cells with O, and those with X


def generate(count: int, side: int = 8, grades: Sequence[Grade] = GRADES, seed: int | str = 0) -> Tensor:
    """(count, 2, side, side) puzzles and solutions. The grades take turns, and a larger count starts the same."""
    made = [*itertools.islice(pairs(side, grades, seed), count)]
    return torch.tensor(made, dtype=torch.int64).view(count, 2, side, side)


def pairs(side: int, grades: Sequence[Grade], seed: int | str) -> Iterator[list[list[int]]]:
    """The same without end, and flat."""
    if side not in SIDES or not grades or not set(grades) <= set(GRADES):
        raise ValueError(f"the side must be {SIDES[0]} to {SIDES[-1]}, and the grades among {', '.join(GRADES)}")
    rng = random.Random(str(seed))
    return (_of_grade(side, grade, rng) for grade in itertools.cycle(grades))


class _Board:
    def __init__(self, side: int, white: int) -> None:
        self.side, self.white, self.strides = side, white, (1, side, side + 1, side + 2)

    def deduce(self, o: int, x: int) -> _Marks | None:
        """All that follows directly, or None at a contradiction."""
        while True:
            not_o, not_x = self._thirds(o), self._thirds(x)
            if o & not_o or x & not_x or not_o & not_x:
                return None
            if (o | not_x, x | not_o) == (o, x):
                return o, x
            o, x = o | not_x, x | not_o

    def complete(self, o: int, x: int, rng: random.Random | None = None) -> _Marks | None:
        if not (marks := self.deduce(o, x)) or not (free := self._free(marks)):
            return marks
        (o, x), cell = marks, free & -free
        first, second = ((o | cell, x), (o, x | cell))[:: rng.choice((1, -1)) if rng else 1]
        return self.complete(*first, rng) or self.complete(*second, rng)

    def grade(self, marks: _Marks | None) -> Grade:
        for suppositions in range(3):
            if not marks or not (marks := self.deduce(*marks)):
                break
            if not self._free(marks):
                return "medium" if suppositions else "easy"
            marks = self._refute(*marks)
        return "hard"

    def tokens(self, o: int, x: int) -> list[int]:
        return [
            MARK_O if o & cell else MARK_X if x & cell else EMPTY if self.white & cell else BLACK
            for cell in _cells(_all_cells(self.side))
        ]

    def _refute(self, o: int, x: int) -> _Marks | None:
        """One more mark, in a cell where supposing the other fails."""
        for cell in _cells(self._free((o, x))):
            if not self.deduce(o | cell, x):
                return o, x | cell
            if not self.deduce(o, x | cell):
                return o | cell, x
        return None

    def _free(self, marks: _Marks) -> int:
        return self.white & ~(marks[0] | marks[1])

    def _thirds(self, cells: int) -> int:
        """The cells that would make three in a line with two of these."""
        thirds = 0
        for stride in self.strides:
            pairs = cells & cells << stride
            thirds |= pairs << stride | pairs >> 2 * stride | (cells << stride & cells >> stride)
        return thirds & self.white


def _all_cells(side: int) -> int:
    return sum((2**side - 1) << row * (side + 1) for row in range(side))


def _cells(cells: int) -> Iterator[int]:
    while cells:
        yield (lowest := cells & -cells)
        cells ^= lowest


def _of_grade(side: int, grade: Grade, rng: random.Random) -> list[list[int]]:
    """Take clues away from a full grid, in random order, while it keeps one solution and gets no harder than asked."""
    while True:
        board = _Board(side, sum(cell for cell in _cells(_all_cells(side)) if rng.random() >= _BLACK_SHARE))
        if not (solution := board.complete(0, 0, rng)):
            continue
        o, x = solution
        for cell in rng.sample([*_cells(board.white)], board.white.bit_count()):
            fewer = (o & ~cell, x & ~cell)
            # It had one solution, so a second must differ in this cell.
            unique = not board.complete(o ^ cell, x ^ cell)
            if unique and (grade == "hard" or GRADES.index(board.grade(fewer)) <= GRADES.index(grade)):
                o, x = fewer
        if board.grade((o, x)) == grade:
            return [board.tokens(o, x), board.tokens(*solution)]
