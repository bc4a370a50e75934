"""Whether a puzzle has no solution, one or several. It serves verdicts, and hands out no grid.

Sudoku is an exact cover: each cell, and each digit of each unit, is a constraint that one candidate has to meet. One
integer holds a field for every constraint, with a bit for each of its candidates and a guard bit on top, so that a
subtraction looks at all 324 at once.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence

from ._geometry import USUAL_BOX, Box, regions

MOST_NODES = 20_000  # a fraction of a second, and far more than a hard puzzle takes
_FIRST_RUN = 200  # nodes before the first restart


def count_solutions(clues: Sequence[int], box: Box = USUAL_BOX, most_nodes: int = MOST_NODES) -> int | None:
    """0, 1, or 2 for any more. None if `most_nodes` did not settle it."""
    cover, failures, solutions = _cover(box), Counter[int](), set[int]()
    left, unmet = cover.everything, cover.guards
    for cell, digit in enumerate(clues):
        if digit:
            keep, meet = cover.choices[cell * cover.width + digit - 1]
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
        self.choices: dict[int, tuple[int, int]] = {}  # by a candidate's bit: the candidates and the guards that stay
        for candidate, own in places.items():
            fields = [place // self.width for place in own]
            ousted = functools.reduce(operator.or_, map(rivals.__getitem__, fields)) ^ bits[candidate]
            met = sum(1 << field * self.width + side for field in fields)
            self.choices |= dict.fromkeys(own, (self.everything ^ ousted, self.guards ^ met))

    def search(self, left: int, unmet: int, failures: Counter[int]) -> Iterator[int]:
        """For each node: the candidates that are left if they are a solution, and else 0."""
        ones, guards, choices = self.ones, self.guards, self.choices
        while True:
            lowered = (left | guards) - ones  # a field keeps its guard unless it is empty
            if empty := guards & ~lowered:
                failures[empty.bit_length()] += 1
                yield 0
                return
            rest = left & lowered  # without each field's lowest candidate
            if not (singles := unmet & ~((rest | guards) - ones)):
                break
            forced = left & singles - (singles >> self.side)
            while forced:
                keep, meet = choices[place := forced.bit_length() - 1]
                left, unmet, forced = left & keep, unmet & meet, forced & keep ^ 1 << place
        yield 0 if unmet else left
        if unmet:
            top = max(_set_bits(self._narrowest(rest, unmet)), key=failures.__getitem__)
            for place in range(top - self.width, top - 1):
                if left >> place & 1:
                    keep, meet = choices[place]
                    yield from self.search(left & keep, unmet & meet, failures)
            failures[top] += 1

    def _narrowest(self, rest: int, unmet: int) -> int:
        """The guards of the unmet constraints that have the fewest candidates."""
        while not (emptied := unmet & ~(lowered := (rest | self.guards) - self.ones)):
            rest &= lowered
        return emptied


_cover = functools.cache(_Cover)


def _set_bits(bits: int) -> Iterator[int]:
    """Counted from 1."""
    while bits:
        yield (top := bits.bit_length())
        bits ^= 1 << top - 1
