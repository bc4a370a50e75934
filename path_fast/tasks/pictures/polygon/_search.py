"""Simple polygons through given points. Coordinates are whole numbers, so every test here is exact."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

Edge = tuple[int, int]


def turns(points: np.ndarray) -> np.ndarray:
    """Twice the signed area of each triangle (a, b, c)."""
    steps = points[None] - points[:, None]
    return (steps[:, :, None].conj() * steps[:, None]).imag.round().astype(int)


def has_three_in_line(points: np.ndarray) -> bool:
    return int(np.count_nonzero(turns(points))) < math.perm(len(points), 3)


def area(points: np.ndarray, order: Sequence[int]) -> float:
    corners = points[list(order)]
    return abs(float((corners.conj() * np.roll(corners, 1)).imag.sum())) / 2


def sides(order: Sequence[int]) -> list[Edge]:
    return list(itertools.pairwise([*order, order[0]]))


def largest(points: np.ndarray) -> list[int]:
    """Every polygon is the hull less one empty triangle for each inner point. Branch and bound finds the least."""
    turn, crossings, count = turns(points), _crossings(points), len(points)
    left = turn > 0
    empty = left & ~(left[:, :, None] & left[None] & left.transpose(1, 0, 2)[:, None]).any(3)
    hull = [(a, b) for a, b in np.argwhere(left.sum(2) == count - 2).tolist()]
    inner = set(range(count)) - {a for a, _ in hull}
    least = {p: int(turn[:, :, p][empty[:, :, p]].min()) for p in inner}

    @functools.cache
    def dents(a: int, b: int) -> list[tuple[int, int]]:
        """Costs count from the least that a point can cost, which every polygon pays."""
        return sorted((int(turn[a, b, p]) - least[p], p) for p in inner if empty[a, b, p])

    best, best_cost = hull, math.inf

    def carve(settled: list[Edge], pending: list[Edge], present: int, waiting: set[int], cost: int) -> None:
        nonlocal best, best_cost
        if not waiting:
            best, best_cost = settled + pending, cost
            return
        for place, (a, b) in enumerate(pending):  # the sides before it stay as they are
            for price, p in dents(a, b):
                if cost + price >= best_cost:
                    break
                if p in waiting and not present & (crossings[a][p] | crossings[p][b]):
                    bits = present ^ 1 << a * count + b | 1 << a * count + p | 1 << p * count + b
                    rest = [(a, p), (p, b), *pending[place + 1 :]]
                    carve(settled + pending[:place], rest, bits, waiting - {p}, cost + price)

    carve([], hull, sum(1 << a * count + b for a, b in hull), inner, 0)
    onward, order = dict(best), [0]
    while len(order) < count:
        order.append(onward[order[-1]])
    return order


def polygons(points: np.ndarray, edges: Iterable[Edge]) -> Iterator[list[int]]:
    """The simple polygons through all points that these edges allow."""
    crossings, count = _crossings(points), len(points)
    around: list[list[int]] = [[] for _ in points]
    for a, b in edges:
        around[a].append(b)
        around[b].append(a)

    def extend(order: list[int], present: int) -> Iterator[list[int]]:
        here = order[-1]
        for p in (p for p in around[here] if not present & crossings[here][p]):
            if p not in order:
                yield from extend([*order, p], present | 1 << here * count + p)
            elif p == 0 and len(order) == count and order[1] < here:
                yield order

    return extend([0], 0)


def _crossings(points: np.ndarray) -> list[list[int]]:
    """For the edge (a, b), the edges (c, d) that cross it, as bits c × count + d."""
    side = np.sign(turns(points))
    parted = side[:, :, :, None] * side[:, :, None] < 0
    crossing = (parted & parted.transpose(2, 3, 0, 1)).reshape(len(points), len(points), -1)
    return [[int.from_bytes(bits, "little") for bits in row] for row in np.packbits(crossing, 2, "little")]
