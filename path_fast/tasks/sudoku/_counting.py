"""Whether a puzzle has no solution, one or several. It serves verdicts, and hands out no grid.

Sudoku is an exact cover: each cell, and each digit of each unit, is a constraint that one candidate has to meet. One
integer holds a field for every constraint, with a bit for each of its candidates and a guard bit on top, so that a
subtraction looks at all 324 at once.
"""

import bisect
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from ._geometry import USUAL_BOX, Box, regions

MOST_NODES = 20_000  # a fraction of a second, and far more than a hard puzzle takes
_FIRST_RUN = 1000  # nodes before the first restart


def count_solutions(clues: Sequence[int], box: Box = USUAL_BOX, most_nodes: int = MOST_NODES) -> int | None:
    """0, 1, or 2 for any more. None if `most_nodes` did not settle it."""
    cover, failures, solutions = _cover(box), _Failures(), set[int]()
    left, unmet = cover.everything, cover.guards
    for cell, digit in enumerate(clues):
        if digit:
            keep, meet, _ = cover.choices[cell * cover.width + digit]
            left, unmet = left & keep, unmet & meet
    # Choosing where to branch by earlier failures, and starting over, finds a contradiction that hides in a corner
    # of a sparse grid. Plain backtracking would meet it again under every filling of the rest.
    run = _FIRST_RUN
    while most_nodes > 0:
        for nodes, solution in enumerate(cover.search(left, unmet, failures)):
            if solution:
                solutions.add(solution)
            if len(solutions) > 1:
                return 2
            if nodes == min(run, most_nodes):
                break
        else:
            return len(solutions)
        most_nodes, run = most_nodes - run, 4 * run
    return None


class _Failures:
    """How often each constraint has failed. `_at_least[n]` holds the guards of those that have n + 1 times."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._at_least: list[int] = []

    def add(self, guard: int) -> None:
        count = self._counts[guard] = self._counts.get(guard, -1) + 1
        if count == len(self._at_least):
            self._at_least.append(0)
        self._at_least[count] |= 1 << guard - 1

    def worst_of(self, guards: int) -> int:
        most = bisect.bisect(self._at_least, False, key=lambda failed: not failed & guards)
        return (guards & self._at_least[most - 1] if most else guards).bit_length()


class _Cover:
    def __init__(self, box: Box) -> None:
        side = self.side = box[0] * box[1]
        self.width = side + 1
        members: list[list[tuple[int, int]]] = [[] for _ in range(4 * side**2)]  # each field's cells and digits
        for cell, units in enumerate(regions(box).T.tolist()):
            for digit in range(side):
                for field in (cell, *(((kind + 1) * side + unit) * side + digit for kind, unit in enumerate(units))):
                    members[field].append((cell, digit))
        places: dict[tuple[int, int], list[int]] = {}
        for field, candidates in enumerate(members):
            for rank, candidate in enumerate(candidates):
                places.setdefault(candidate, []).append(field * self.width + rank)
        bits = {candidate: sum(1 << place for place in own) for candidate, own in places.items()}
        rivals = [sum(map(bits.__getitem__, candidates)) for candidates in members]

        self.ones = sum(1 << field * self.width for field in range(len(members)))
        self.guards, self.everything = self.ones << side, (self.ones << side) - self.ones
        # By a candidate's bit, counted from 1: the candidates and the guards that stay, and the former without itself.
        self.choices: dict[int, tuple[int, int, int]] = {}
        for candidate, own in places.items():
            fields = [place // self.width for place in own]
            others = self.everything ^ functools.reduce(operator.or_, map(rivals.__getitem__, fields))
            met = sum(1 << field * self.width + side for field in fields)
            self.choices |= {place + 1: (others | bits[candidate], self.guards ^ met, others) for place in own}

    def search(self, left: int, unmet: int, failures: _Failures) -> Iterator[int]:
        """For each node: the candidates that are left if they are a solution, and else 0."""
        ones, guards, choices, side = self.ones, self.guards, self.choices, self.side
        stack: list[Any] = [(left, unmet)]  # and below the children of a node, the guard that it branched on
        while stack:
            if isinstance(node := stack.pop(), int):
                failures.add(node)
                continue
            left, unmet = node
            while (lowered := (left | guards) - ones) & guards == guards:  # a field keeps its guard unless it is empty
                rest = left & lowered  # without each field's lowest candidate
                if not (singles := unmet ^ unmet & (rest | guards) - ones):
                    break
                forced = left & singles - (singles >> side)
                while forced:
                    keep, meet, others = choices[forced.bit_length()]
                    left, unmet, forced = left & keep, unmet & meet, forced & others
            else:
                failures.add((guards ^ guards & lowered).bit_length())
                yield 0
                continue
            yield 0 if unmet else left
            if unmet:
                stack.append(top := failures.worst_of(self._narrowest(rest, unmet)))
                for place in _set_bits(left >> top - self.width & (1 << side) - 1):
                    keep, meet, _ = choices[top - self.width + place]
                    stack.append((left & keep, unmet & meet))

    def _narrowest(self, rest: int, unmet: int) -> int:
        """The guards of the unmet constraints that have the fewest candidates."""
        while not (emptied := unmet ^ unmet & (lowered := (rest | self.guards) - self.ones)):
            rest &= lowered
        return emptied


_cover = functools.cache(_Cover)


def _set_bits(bits: int) -> Iterator[int]:
    """Counted from 1."""
    while bits:
        yield (top := bits.bit_length())
        bits ^= 1 << top - 1
