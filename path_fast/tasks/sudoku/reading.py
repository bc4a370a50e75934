"""A puzzle's clues as they were typed or seen, and what a check of bounded effort says of them.

The rules choose here between readings of unclear cells. They have no part in an answer.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from ._counting import count_solutions
from ._geometry import USUAL_BOX, Box

# Odds against the likeliest reading of a cell. Below the first, another digit is out of the question. To overlook a
# digit takes more, since that would make any wrong entry fit.
_LEAST_ODDS, _LEAST_ODDS_OF_A_BLANK = 0.02, 0.25
_ODDS_OF_A_RIVAL = 0.1  # from which a reading with another solution leaves the puzzle open
_MOST_READINGS, _MOST_REREAD = 128, 3
_NODES_A_READING = 2000


class Reread(NamedTuple):
    cell: int
    looks_like: int  # 0 is a blank
    taken_as: int


class Reading(NamedTuple):
    clues: Tensor  # (cells,)
    box: Box
    solutions: int | None  # 0, 1, or 2 for more. None if the check did not settle it
    is_seen: bool = False  # in a picture
    reread: tuple[Reread, ...] = ()
    unclear: tuple[int, ...] = ()  # cells whose reading stays open, and matters

    @classmethod
    def typed(cls, clues: Tensor, box: Box = USUAL_BOX) -> "Reading":
        return cls(clues, box, count_solutions(clues.tolist(), box))

    @classmethod
    def seen(cls, logits: Tensor) -> "Reading":
        """From (81, 10) logits, with the blank first: the likeliest reading with one solution, if it has no rival."""
        first = cls.typed(logits.argmax(1))._replace(is_seen=True)
        others = _other_readings(logits)
        readings = (
            (cost, first._replace(clues=clues, solutions=1, reread=changes))
            for cost, changes in itertools.islice(_combined(others), _MOST_READINGS)
            if count_solutions((clues := _changed(first.clues, changes)).tolist(), most_nodes=_NODES_A_READING) == 1
        )
        least, best = (0.0, first) if first.solutions == 1 else next(readings, (0.0, None))
        if best is not None:
            close = itertools.takewhile(lambda each: each[0] < least - math.log(_ODDS_OF_A_RIVAL), readings)
            rival = next((each for _, each in close if not _agree(best.clues, each.clues)), None)
            return best if rival is None else best._replace(unclear=_cells(rival.clues != best.clues))
        unclear = sorted({change.cell for _, change in others})
        clear = _changed(first.clues, tuple(Reread(cell, 0, 0) for cell in unclear))
        is_hopeless = count_solutions(clear.tolist()) == 0
        return first if is_hopeless else first._replace(unclear=tuple(unclear))

    @property
    def is_worth_solving(self) -> bool:
        return self.solutions != 0 and not self.unclear


def _other_readings(logits: Tensor) -> list[tuple[float, Reread]]:
    """Of single cells, each with minus the log of its odds, and the likeliest first."""
    top, digits = logits.max(1)
    costs = (top[:, None] - logits).scatter(1, digits[:, None], math.inf)
    is_plausible = costs < -costs.new_tensor([_LEAST_ODDS_OF_A_BLANK] + [_LEAST_ODDS] * 9).log()
    places = is_plausible.nonzero().tolist()
    return sorted((float(costs[cell, digit]), Reread(cell, int(digits[cell]), digit)) for cell, digit in places)


def _combined(others: list[tuple[float, Reread]]) -> Iterator[tuple[float, tuple[Reread, ...]]]:
    """Sets of them, the likeliest first."""
    waiting: list[tuple[float, int, tuple[Reread, ...]]] = [(0, 0, ())]
    while waiting:
        cost, start, changes = heapq.heappop(waiting)
        if changes:
            yield cost, changes
        for after, (more, change) in enumerate(others[start:] if len(changes) < _MOST_REREAD else (), start + 1):
            if all(change.cell != each.cell for each in changes):
                heapq.heappush(waiting, (cost + more, after, (*changes, change)))


def _changed(clues: Tensor, changes: tuple[Reread, ...]) -> Tensor:
    clues = clues.clone()
    for cell, _, digit in changes:
        clues[cell] = digit
    return clues


def _agree(one: Tensor, other: Tensor) -> bool:
    """Whether two puzzles with one solution each have the same."""
    return not ((one != other) & (one * other > 0)).any() and count_solutions(one.maximum(other).tolist()) == 1


def _cells(chosen: Tensor) -> tuple[int, ...]:
    return tuple(chosen.nonzero().flatten().tolist())
