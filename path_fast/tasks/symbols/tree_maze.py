"""Mazes carved by depth-first search, as tokens. The test mazes may be larger than the training ones."""

import random
from collections.abc import Callable
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, Field, PositiveInt
from torch import Tensor

from ..data import Data
from ..dice import Dice
from ..protocol import Exam, Examples, Split, SymbolTask
from ._boards import turned

WALL, OPEN, START, GOAL = range(4)


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("a side counts rooms and the walls between them, so it is odd")
    return side


Side = Annotated[int, Field(ge=5, le=201), AfterValidator(_odd)]


class TreeMaze(SymbolTask):
    """A solution is 1 on the only way from start to goal, both included, and 0 elsewhere."""

    judged_by_rules = True
    kind: str = "tree-maze"
    side: Side = 9
    test_side: Side = 31
    train_size: PositiveInt = 50_000
    test_size: PositiveInt = 1000

    @property
    def tokens(self) -> int:
        return self.side**2

    @property
    def vocabulary(self) -> int:
        return GOAL + 1

    @property
    def outputs(self) -> int:
        return 2

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        pool = turned(generate(self.train_size, self.side, "train")).to(device)
        return lambda dice: Examples(*pool[dice.below(len(pool))].flatten(2).long().unbind(1))

    def exam(self, data: Data, split: Split) -> Exam:
        count, side = (self.test_size, self.test_side) if split == "test" else (self.train_size, self.side)
        mazes = generate(count, side, split)

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            (puzzles, solutions), marked = mazes[numbers].unbind(1), answers.cpu().view(-1, side, side) == 1
            marked, passable = marked & (puzzles != WALL), puzzles != WALL  # as in Deep Thinking, walls do not count
            violations = _loose_ends(puzzles, marked)
            right = ((marked == solutions) & passable).sum((1, 2)) / passable.sum((1, 2))
            return {"puzzle_accuracy": violations == 0, "cell_accuracy": right, "violations": violations}

        return Exam(f"generated mazes {side}×{side} ({split})", count, lambda n: mazes[n, 0].flatten().long(), mark)


def _loose_ends(puzzles: Tensor, marked: Tensor) -> Tensor:
    """Start and goal need a mark and one marked neighbour, any other mark two. In a tree only the way has that."""
    around = F.pad(marked.long(), (1, 1, 1, 1))
    neighbours = around[:, :-2, 1:-1] + around[:, 2:, 1:-1] + around[:, 1:-1, :-2] + around[:, 1:-1, 2:]
    return torch.where(puzzles >= START, ~marked | (neighbours != 1), marked & (neighbours != 2)).sum((1, 2))


def generate(count: int, side: int, seed: int | str = 0) -> Tensor:
    """(count, 2, side, side) mazes and solutions. Rooms lie at even rows and columns."""
    rng = random.Random(f"{seed} {side}")
    cells = bytearray().join(_carve(side, rng) for _ in range(count))
    return torch.frombuffer(cells, dtype=torch.uint8).view(count, 2, side, side)


def _carve(side: int, rng: random.Random) -> bytearray:
    rooms = [row * side + column for row in range(0, side, 2) for column in range(0, side, 2)]
    maze, trail = bytearray(side**2), [rng.choice(rooms)]
    maze[trail[0]], before = OPEN, {trail[0]: trail[0]}
    while trail:
        here = trail[-1]
        row, column = divmod(here, side)
        steps = ((-side, row > 0), (side, row < side - 1), (-1, column > 0), (1, column < side - 1))
        if unvisited := [step for step, inside in steps if inside and not maze[here + 2 * step]]:
            step = rng.choice(unvisited)
            maze[here + step] = maze[here + 2 * step] = OPEN
            before[here + 2 * step], before[here + step] = here + step, here
            trail.append(here + 2 * step)
        else:
            trail.pop()

    def way_back(cell: int) -> list[int]:
        way = [cell]
        while before[way[-1]] != way[-1]:
            way.append(before[way[-1]])
        return way

    start, goal = rng.sample(rooms, 2)
    maze[start], maze[goal] = START, GOAL
    there, back = way_back(start), set(way_back(goal))
    way = back.symmetric_difference(there) | {next(cell for cell in there if cell in back)}
    return maze + bytearray(cell in way for cell in range(side**2))
