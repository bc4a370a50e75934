"""Solving and generating boards. Cells are numbered row by row, and a board gives each cell's region."""

import functools
import math
import random
from collections.abc import Iterator, Sequence


def solutions(board: Sequence[int]) -> Iterator[list[int]]:
    """The cells of the queens, in rising order, for every solution."""
    size = math.isqrt(len(board))
    lines, attacks = _masks(size)
    regions = [0] * size
    for cell, region in enumerate(board):
        regions[region] |= 1 << cell

    def extend(free: int, units: list[int], queens: list[int]) -> Iterator[list[int]]:
        if not units:
            yield sorted(queens)
            return
        choices = min([unit & free for unit in units], key=int.bit_count)
        while choices:
            cell = choices.bit_length() - 1
            choices ^= (bit := 1 << cell)
            left = free & ~attacks[cell] & ~regions[board[cell]]
            yield from extend(left, [unit for unit in units if not unit & bit], [*queens, cell])

    return extend((1 << len(board)) - 1, regions + lines, [])


def generate(size: int, rng: random.Random) -> tuple[list[int], list[int]]:
    """A board of connected regions and its only solution. Region r has its queen in row r."""
    while True:
        queens = _scattered(size, rng)
        board = _grown(queens, rng)
        for _ in range(10 * size):
            rival = next((other for other in solutions(board) if other != queens), None)
            if rival is None:
                return board, queens
            if not _spoil(board, queens, rival, rng):
                break


def _scattered(size: int, rng: random.Random) -> list[int]:
    while True:
        columns = rng.sample(range(size), size)
        if all(abs(columns[row] - columns[row - 1]) > 1 for row in range(1, size)):
            return [row * size + column for row, column in enumerate(columns)]


def _grown(queens: list[int], rng: random.Random) -> list[int]:
    """Regions grow at very different rates, since boards with regions of one size have the most solutions."""
    size = len(queens)
    board, rates = [-1] * size**2, [math.exp(2 * rng.random()) for _ in queens]
    frontiers = [list(_beside(size)[cell]) for cell in queens]
    for region, cell in enumerate(queens):
        board[cell] = region
    while any(frontiers):
        (region,) = rng.choices(range(size), [rate * bool(cells) for rate, cells in zip(rates, frontiers, strict=True)])
        cell = frontiers[region].pop(rng.randrange(len(frontiers[region])))
        if board[cell] < 0:
            board[cell] = region
            frontiers[region] += [other for other in _beside(size)[cell] if board[other] < 0]
    return board


def _spoil(board: list[int], queens: list[int], rival: list[int], rng: random.Random) -> bool:
    """Hand a cell of the rival solution to the region next door, with whatever that cuts off from its own queen."""
    beside, cells = _beside(len(queens)), [cell for cell in rival if cell not in queens]
    for cell in rng.sample(cells, len(cells)):
        if not (takers := [board[other] for other in beside[cell] if board[other] != board[cell]]):
            continue
        kept = [queens[board[cell]]]
        lost = {other for other, region in enumerate(board) if region == board[cell]} - {cell, *kept}
        for here in kept:
            kept += (reached := lost.intersection(beside[here]))
            lost -= reached
        if len(kept) > 1 or rng.random() < 0.1:  # a region of one cell gives its queen away, so those stay rare
            taker = rng.choice(takers)
            for other in (cell, *lost):
                board[other] = taker
            return True
    return False


@functools.cache
def _beside(size: int) -> list[list[int]]:
    places = [divmod(cell, size) for cell in range(size**2)]
    return [[n for n, (y, x) in enumerate(places) if abs(y - row) + abs(x - column) == 1] for row, column in places]


@functools.cache
def _masks(size: int) -> tuple[list[int], list[int]]:
    """As bits: the rows and columns, and the cells that a queen rules out."""
    places = [divmod(cell, size) for cell in range(size**2)]
    lines = [sum(1 << n for n, at in enumerate(places) if at[axis] == k) for axis in (0, 1) for k in range(size)]
    touching = [sum(1 << n for n, at in enumerate(places) if math.dist(at, place) < 2) for place in places]
    return lines, [near | lines[y] | lines[size + x] for near, (y, x) in zip(touching, places, strict=True)]
