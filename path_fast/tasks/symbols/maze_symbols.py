"""Maze-Hard: mark a shortest path through 30 × 30 tokens, numbered as in TRM's data."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import Data, DataError, from_hub, verify
from ..dice import Dice
from ..protocol import Exam, Examples, Split, SymbolTask
from ._boards import turned

WALL, OPEN, START, GOAL, PATH = range(1, 6)
HUB, SIDE = "sapientinc/maze-30x30-hard-1k", 30
_LETTERS = str.maketrans("# SGo", "12345")
_SHA256 = {  # of the rows in sorted order
    "train": "6c336d012943a4f3a3cdc23df43cc1b23b1e57951b3488a25e67033e9d9dd3c1",
    "test": "574108df83a30578ae0d7ca211c3ffd2d0fdbe0ea7daf8be50eb3b9af365ff58",
}
_SYNTHETIC = 4
_FAR = SIDE**2


class MazeSymbols(SymbolTask):
    kind: str = "maze-symbols"
    shuffle: bool = True  # train on the eight turns and reflections of each maze

    @property
    def tokens(self) -> int:
        return SIDE**2

    @property
    def vocabulary(self) -> int:
        return PATH + 1

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        pool = _mazes(data, "train")[1].to(device)
        pool = turned(pool) if self.shuffle else pool
        return lambda dice: Examples(*pool[dice.below(len(pool))].flatten(2).long().unbind(1))

    def exam(self, data: Data, split: Split) -> Exam:
        name, mazes = _mazes(data, split)

        def mark(numbers: Tensor, answers: Tensor) -> dict[str, Tensor]:
            """Published figures count exact matches, though most mazes have other paths that are just as short."""
            (puzzles, solutions), answers = mazes[numbers].unbind(1), answers.cpu().view(-1, SIDE, SIDE)
            redrawn = (answers.masked_fill(answers == PATH, OPEN) != puzzles).sum((1, 2))
            broken = distances(answers >= START, puzzles == START)[puzzles == GOAL] == _FAR
            as_short = (answers == PATH).sum((1, 2)) == (solutions == PATH).sum((1, 2))
            return {
                "puzzle_accuracy": (answers == solutions).flatten(1).all(1),
                "cell_accuracy": (answers == solutions).float().mean((1, 2)),
                "violations": redrawn + broken,
                "shortest_path_accuracy": (redrawn == 0) & ~broken & as_short,
            }

        return Exam(name, len(mazes), lambda number: mazes[number, 0].flatten().long(), mark)


def distances(passable: Tensor, start: Tensor) -> Tensor:
    """Steps from `start` to each cell of (n, side, side) mazes, or `_FAR`."""
    steps = torch.where(start, 0, _FAR)
    while True:
        around = F.pad(steps, (1, 1, 1, 1), value=_FAR)
        neighbours = (around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:])
        closer = torch.where(passable, steps.minimum(torch.stack(neighbours).amin(0) + 1), steps)
        if torch.equal(closer, steps):
            return steps
        steps = closer


def _mazes(data: Data, split: Split) -> tuple[str, Tensor]:
    """The split's name, and its (n, 2, side, side) puzzles and solutions."""
    if data.synthetic:
        generator = torch.Generator().manual_seed(int(split == "test"))
        return f"made-up mazes ({split})", torch.stack([_make_up(generator) for _ in range(_SYNTHETIC)])
    if data.folder is not None:
        folder = data.folder / "maze-30x30-hard-1k" / split
        return f"{folder.parent.name} ({split})", _read(folder)
    rows = from_hub(HUB, split, text_columns=("question", "answer"))
    texts = [(q + a).translate(_LETTERS) for q, a in zip(rows["question"], rows["answer"], strict=True)]
    verify(f"{HUB} ({split})", _SHA256[split], _numbers(sorted(texts)))
    return f"{HUB} ({split})", torch.from_numpy(_numbers(texts)).view(-1, 2, SIDE, SIDE)


def _numbers(texts: list[str]) -> np.ndarray:
    return np.frombuffer("".join(texts).encode(), np.uint8) - ord("0")


def _read(folder: Path) -> Tensor:
    def array(path: Path) -> np.ndarray:
        with path.open("rb") if path.is_file() else gzip.open(f"{path}.gz") as file:
            return np.load(file)

    try:
        both = np.stack([array(folder / f"all__{name}.npy") for name in ("inputs", "labels")], axis=1)
        mazes = torch.from_numpy(both.reshape(len(both), 2, SIDE, SIDE))
    except (OSError, EOFError, ValueError) as error:
        raise DataError(f"cannot read {SIDE} × {SIDE} mazes in {folder}: {error}") from error
    ends = [(mazes == end).sum((2, 3)) for end in (START, GOAL)]
    if not len(mazes) or mazes.min() < WALL or mazes.max() > PATH or (torch.stack(ends) != 1).any():
        raise DataError(f"{folder}: expected tokens from {WALL} to {PATH}, with one start and one goal in each maze")
    return mazes.to(torch.uint8)


def _make_up(generator: torch.Generator) -> Tensor:
    """Random walls, and the way from a corner to the farthest cell that it reaches."""
    puzzle = torch.where(torch.rand(SIDE, SIDE, generator=generator) < 0.3, WALL, OPEN)
    puzzle[0], puzzle[0, 0] = OPEN, START
    steps = distances(puzzle[None] != WALL, puzzle[None] == START)[0]
    here = divmod(int(steps.masked_fill(steps == _FAR, 0).argmax()), SIDE)
    puzzle[here] = GOAL
    solution = puzzle.clone()
    while steps[here] > 1:
        earlier = (steps == steps[here] - 1).nonzero()
        row, column = earlier[(earlier - torch.tensor(here)).abs().sum(1).argmin()].tolist()
        solution[here := (row, column)] = PATH
    return torch.stack([puzzle, solution]).to(torch.uint8)
