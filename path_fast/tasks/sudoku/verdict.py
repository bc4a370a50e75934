"""Whether an answer is right, and if it is not, why."""

from collections.abc import Iterable, Iterator

from torch import Tensor

from ..answers import Verdict
from ._geometry import units
from ._rules import is_solved
from .reading import Reading


def verdict_on(reading: Reading, grid: Tensor | None = None, steps: int = 0) -> Verdict:
    """`grid` is the model's answer after so many `steps`, or None for a reading that is not worth solving."""
    side = reading.box[0] * reading.box[1]
    if reading.unclear:
        doubt = f"cannot tell what stands in {_places(reading.unclear, side)}"
        return Verdict("clue unclear", f"{doubt}; type the puzzle, or take a sharper picture", cells=reading.unclear)
    if reading.solutions == 0:
        if clashes := dict(_clashes(reading)):
            return Verdict("clues clash", "; ".join(clashes), cells=tuple(sorted(set().union(*clashes.values()))))
        return Verdict("no solution", "no two clues clash, but no grid fits them all, so one of them is wrong")

    changed = tuple(change.cell for change in reading.reread)
    changes = "".join(
        f"; {_places([cell], side)} is unclear: it looks most like {_digit(looks)}, but only {_digit(taken)} fits"
        for cell, looks, taken in reading.reread
    )
    if grid is None or not is_solved(reading.clues[None], grid[None], reading.box):
        known = ", though there is one" if reading.solutions else ""
        return Verdict("budget spent", f"the model reached no solution in {steps} steps{known}{changes}", cells=changed)
    if reading.solutions == 1:
        return Verdict("solved", f"the grid keeps the clues and the rules, and no other does{changes}", True, changed)
    if reading.is_seen:
        return Verdict("several solutions", "this grid fits the clues as read, but so do others: a clue may be missing")
    if reading.solutions is None:
        return Verdict("solved", "the grid keeps the clues and the rules; whether another does was not settled", True)
    return Verdict("several solutions", "the grid keeps the clues and the rules, and so does at least one other", True)


def _clashes(reading: Reading) -> Iterator[tuple[str, list[int]]]:
    """Two clues in one row and one box are told of once."""
    clues, side, told = reading.clues.tolist(), reading.box[0] * reading.box[1], list[list[int]]()
    for number, unit in enumerate(units(reading.box).tolist()):
        for digit in range(1, side + 1):
            if len(cells := [cell for cell in unit if clues[cell] == digit]) > 1 and cells not in told:
                told.append(cells)
                name = f"{('row', 'column', 'box')[number // side]} {number % side + 1}"
                yield f"{digit} repeats in {name} ({_places(cells, side)})", cells


def _places(cells: Iterable[int], side: int) -> str:
    return " and ".join(f"row {cell // side + 1}, column {cell % side + 1}" for cell in cells)


def _digit(digit: int) -> str:
    return str(digit) if digit else "a blank"
