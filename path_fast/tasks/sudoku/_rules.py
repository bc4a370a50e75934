"""The rules of Sudoku, on batches of grids."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ._geometry import USUAL_BOX, Box, units

FEWEST_CLUES = 17  # of a puzzle with one solution
_UNITS = units(USUAL_BOX).numpy()
_UNIT_NAMES = [f"{kind} {number}" for kind in ("row", "column", "box") for number in range(1, 10)]
_DIGIT_BITS = np.array([0] + [1 << shift for shift in range(9)], dtype=np.uint16)
_CHUNK = 8192


class PuzzleError(ValueError):
    """An input that cannot be read as puzzles. The message is one line and names the place."""


class Clash(NamedTuple):
    puzzle: int
    digit: int
    unit: str


def check_grids(grids: Tensor, side: int = 9) -> None:
    if grids.ndim != 2 or grids.shape[1] != side**2 or grids.is_floating_point():
        raise ValueError(f"expected integer grids of shape (n, {side**2}), got {grids.dtype} {tuple(grids.shape)}")
    if grids.numel() and not 0 <= grids.min() <= grids.max() <= side:
        raise ValueError(f"a grid holds only the digits 1 to {side}, and 0 for a blank")


def first_clash(grids: np.ndarray) -> Clash | None:
    """The first digit that stands twice in a row, column or box."""
    for start in range(0, len(grids), _CHUNK):
        bits = _DIGIT_BITS[grids[start : start + _CHUNK].T][_UNITS]  # (27, 9, n)
        # Distinct bits add without a carry.
        clashes = bits.sum(axis=1, dtype=np.uint16) != np.bitwise_or.reduce(bits, axis=1)
        if clashes.any():
            puzzle, unit = np.argwhere(clashes.T)[0]
            counts = np.bincount(grids[start + puzzle, _UNITS[unit]])
            return Clash(int(start + puzzle), int(counts[1:].argmax()) + 1, _UNIT_NAMES[unit])
    return None


def violations(grids: Tensor) -> Tensor:
    """How many of the 27 rows, columns and boxes of each grid are not a permutation of 1 to 9: (n,) int64."""
    check_grids(grids)
    return broken_units(grids, USUAL_BOX)


def broken_units(grids: Tensor, box: Box) -> Tensor:
    present = np.bitwise_or.reduce(_DIGIT_BITS[grids.cpu().numpy()][:, units(box).numpy()], axis=2)
    return torch.from_numpy(present != (1 << box[0] * box[1]) - 1).sum(dim=1)


def is_solved(puzzles: Tensor, grids: Tensor, box: Box = USUAL_BOX) -> Tensor:
    """Whether each grid obeys the rules and keeps the clues of its puzzle: (n,) bool."""
    check_grids(puzzles, side := box[0] * box[1])
    if puzzles.shape != grids.shape:
        raise ValueError(f"expected one grid a puzzle, got shapes {tuple(puzzles.shape)} and {tuple(grids.shape)}")
    check_grids(grids, side)
    puzzles, grids = puzzles.cpu(), grids.cpu()
    return (broken_units(grids, box) == 0) & keeps_the_clues(puzzles, grids)


def keeps_the_clues(puzzles: Tensor, grids: Tensor) -> Tensor:
    return ((puzzles == 0) | (puzzles == grids)).all(dim=-1)


def to_text(grid: Tensor) -> str:
    """One grid as 81 digits, with 0 for a blank."""
    cells = grid.reshape(1, -1)
    check_grids(cells)
    return "".join(map(str, cells[0].tolist()))
