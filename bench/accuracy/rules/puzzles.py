"""Puzzles with one solution, under several rules. A SAT solver makes them, and has no part in any model's answer."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pysat.solvers import Minicard

from path_fast.tasks.pictures.queens._boards import generate as queens_board
from path_fast.tasks.symbols.marupeke._generator import generate as marupeke_grids

BLANK = -1
Place = tuple[int, int]  # a cell and a symbol


class Puzzle(NamedTuple):
    side: int
    clues: Sequence[int]
    solution: Sequence[int]
    regions: Sequence[int] | None = None  # drawn as colours


class Rule:
    """Bounds on how many of some places hold."""

    def __init__(self, side: int, symbols: int) -> None:
        self.side, self.symbols, self.cells, self._solver = side, symbols, range(side**2), Minicard()
        for cell in self.cells:
            self.count([(cell, symbol) for symbol in range(symbols)], 1, 1)

    def count(self, places: Iterable[Place], least: int, most: int) -> None:
        literals = self._literals(places)
        self._solver.add_atmost(literals, most)
        self._solver.add_atmost([-each for each in literals], len(literals) - least)

    def each_symbol(self, groups: Iterable[Sequence[int]], least: int, most: int) -> "Rule":
        for group, symbol in itertools.product(groups, range(self.symbols)):
            self.count([(cell, symbol) for cell in group], least, most)
        return self

    def allows(self, held: Iterable[Place], barred: Iterable[Place] = ()) -> bool:
        return self._solver.solve([*self._literals(held), *(-each for each in self._literals(barred))])

    def filled(self, rng: random.Random) -> list[int]:
        held: dict[int, int] = {}
        for cell in rng.sample(self.cells, len(self.cells)):
            symbols = rng.sample(range(self.symbols), self.symbols)
            held[cell] = next(symbol for symbol in symbols if self.allows([*held.items(), (cell, symbol)]))
        return [held[cell] for cell in self.cells]

    def puzzle(self, rng: random.Random) -> Puzzle:
        """No clue of it can be spared."""
        clues = dict(enumerate(solution := self.filled(rng)))
        for cell in rng.sample(self.cells, len(self.cells)):
            place = (cell, clues.pop(cell))
            if self.allows(clues.items(), barred=[place]):
                clues[cell] = solution[cell]
        return Puzzle(self.side, [clues.get(cell, BLANK) for cell in self.cells], solution)

    def _literals(self, places: Iterable[Place]) -> list[int]:
        return [1 + cell * self.symbols + symbol for cell, symbol in places]


def lines(side: int) -> list[range]:
    return [line for n in range(side) for line in (range(n * side, (n + 1) * side), range(n, side**2, side))]


def runs(side: int, *steps: tuple[int, int]) -> Iterator[list[int]]:
    """From each cell, it and the cells at these steps down and to the right, where all lie on the board."""
    for row, column in itertools.product(range(side), repeat=2):
        places = [(row + down, column + right) for down, right in ((0, 0), *steps)]
        if all(0 <= each < side for place in places for each in place):
            yield [down * side + right for down, right in places]


def members(regions: Sequence[object]) -> list[list[int]]:
    return [[cell for cell, own in enumerate(regions) if own == region] for region in dict.fromkeys(regions)]


def _latin(regions: Sequence[object]) -> Rule:
    return Rule(6, 6).each_symbol([*lines(6), *members(regions)], 1, 1)


_BOXES = [cell // 12 * 2 + cell % 6 // 3 for cell in range(36)]


@functools.cache
def _sudoku() -> Rule:
    return _latin(_BOXES)


def sudoku(rng: random.Random) -> Puzzle:
    return _sudoku().puzzle(rng)


def scrambled(rng: random.Random) -> Puzzle:
    order, (side, clues, solution, _) = random.Random(0).sample(range(36), 36), sudoku(rng)
    return Puzzle(side, [clues[cell] for cell in order], [solution[cell] for cell in order])


def marupeke(rng: random.Random) -> Puzzle:
    """8 × 8, of medium or hard grade. The third symbol is a black cell."""
    grids = marupeke_grids(1, 8, [rng.choice(("medium", "hard"))], rng.getrandbits(64))[0].flatten(1).tolist()
    return Puzzle(8, *([(2, BLANK, 0, 1)[token] for token in grid] for grid in grids))


def queens(rng: random.Random) -> Puzzle:
    (board, cells), hues = queens_board(6, rng), rng.sample(range(6), 6)
    return Puzzle(6, [BLANK] * 36, [0 if cell in cells else BLANK for cell in range(36)], [hues[n] for n in board])


@functools.cache
def _takuzu() -> Rule:
    triples = [*runs(8, (0, 1), (0, 2)), *runs(8, (1, 0), (2, 0))]
    return Rule(8, 2).each_symbol(lines(8), 4, 4).each_symbol(triples, 0, 2)


def takuzu(rng: random.Random) -> Puzzle:
    """Each line has as many of one symbol as of the other, and no three alike are in a row."""
    return _takuzu().puzzle(rng)


def jigsaw(rng: random.Random) -> Puzzle:
    """Sudoku whose regions are new in each puzzle. Cells of two regions may swap if they hold the same symbol."""
    regions, solution, pairs = list(_BOXES), _sudoku().filled(rng), [*runs(6, (0, 1)), *runs(6, (1, 0))]
    for _ in range(200):
        a, b = rng.sample(members(solution)[rng.randrange(6)], 2)
        swapped = [*regions]
        swapped[a], swapped[b] = regions[b], regions[a]
        if sum(swapped[one] == swapped[other] for one, other in pairs) >= 33:
            regions = swapped
    hues = rng.sample(range(6), 6)
    return _latin(regions).puzzle(rng)._replace(regions=[hues[region] for region in regions])


@functools.cache
def _non_consecutive() -> Rule:
    rule = Rule(6, 6).each_symbol(lines(6), 1, 1)
    for (one, other), low in itertools.product([*runs(6, (0, 1)), *runs(6, (1, 0))], range(5)):
        rule.count([(one, low), (other, low + 1)], 0, 1)
        rule.count([(one, low + 1), (other, low)], 0, 1)
    return rule


def non_consecutive(rng: random.Random) -> Puzzle:
    """A Latin square in which neighbours differ by more than 1."""
    return _non_consecutive().puzzle(rng)


def mines(rng: random.Random) -> Puzzle:
    """Symbols 0 to 8 count the mines around them, and 9 is a mine. The other cells stay blank."""
    around = [
        [other for other in range(49) if max(abs(cell // 7 - other // 7), abs(cell % 7 - other % 7)) == 1]
        for cell in range(49)
    ]
    while True:
        is_mine, rule = [rng.random() < 0.25 for _ in range(49)], Rule(7, 2)
        shown = [cell for cell in range(49) if not is_mine[cell] and rng.random() < 0.7]
        counts = {cell: sum(is_mine[other] for other in around[cell]) for cell in shown}
        for cell, count in counts.items():
            rule.count([(other, 1) for other in around[cell]], count, count)
            rule.count([(cell, 1)], 0, 0)
        rule.count([(cell, int(mine)) for cell, mine in enumerate(is_mine)], 0, 48)
        if not rule.allows([]):
            clues = [counts.get(cell, BLANK) for cell in range(49)]
            return Puzzle(7, clues, [9 if mine else clue for mine, clue in zip(is_mine, clues, strict=True)])


@functools.cache
def _twins() -> Rule:
    regions = "AAABBBAACBBDCACCBDCCEDDDEEEFFDEEFFFF"
    return Rule(6, 3).each_symbol([*lines(6), *members(regions)], 2, 2).each_symbol(runs(6, (1, 1)), 0, 1)


def twins(rng: random.Random) -> Puzzle:
    """Each of three symbols is twice in every line and fixed region, and never just below and right of itself."""
    return _twins().puzzle(rng)


@functools.cache
def _ladder() -> Rule:
    rule = Rule(6, 3).each_symbol([*runs(6, (0, 1), (0, 2)), *runs(6, (1, 0), (2, 0))], 0, 2)
    for line, symbol in itertools.product(lines(6), range(3)):
        rule.count([(cell, symbol) for cell in line], symbol + 1, symbol + 1)
    for pair in (*runs(6, (1, 1)), *runs(6, (1, -1))):
        rule.count([(cell, 0) for cell in pair], 0, 1)
    return rule


def ladder(rng: random.Random) -> Puzzle:
    """Each line has one 1, two 2s and three 3s. No three alike are in a row, and no 1s touch at a corner."""
    return _ladder().puzzle(rng)


def orchards(rng: random.Random) -> Puzzle:
    """Two trees in each coloured region, which are new in each puzzle. No two trees share an edge."""
    pairs = [*runs(7, (0, 1)), *runs(7, (1, 0))]
    while True:
        regions = dict(zip(rng.sample(range(49), 8), range(8), strict=True))
        while len(regions) < 49:
            one, other = rng.sample(rng.choice(pairs), 2)
            if one in regions:
                regions.setdefault(other, regions[one])
        rule, colours = Rule(7, 2), [regions[cell] for cell in range(49)]
        if min(map(len, members(colours))) < 3:
            continue
        for group, least, most in (*((each, 2, 2) for each in members(colours)), *((each, 0, 1) for each in pairs)):
            rule.count([(cell, 0) for cell in group], least, most)
        if rule.allows([]):
            return rule.puzzle(rng)._replace(regions=colours)


Maker = Callable[[random.Random], Puzzle]
