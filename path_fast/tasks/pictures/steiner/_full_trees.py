"""The full trees that can be part of a shortest network: the given points are their leaves.

Three edges meet in each junction, at 120°, so one direction fixes a whole branch. Directions are tried in half
degrees, and a branch that is possible only in a narrower range than that can be missed.
"""

import cmath
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

MAX_LEAVES = 8  # larger full trees take most of the time to list, and hardly ever win among random points
_STEPS = 120  # in 60°
_TURN = 6 * _STEPS
_DIRECTIONS = np.exp(2j * np.pi * np.arange(_TURN) / _TURN)
_SIXTH = cmath.rect(1, math.pi / 3)


class Tree(NamedTuple):
    leaves: frozenset[int]
    length: float
    junctions: list[complex]


class _Branches(NamedTuple):
    """A row is a point, or two earlier rows that meet. Its onward edge points away from `source`, as Melzak showed."""

    parts: np.ndarray  # (rows, 2), and −1 for a point
    source: np.ndarray
    centre: np.ndarray  # of the circle through `source` on which the junction lies
    directions: np.ndarray  # (rows, 2): the first and the last step that the onward edge can take
    limits: np.ndarray  # (rows, points): the longest edge that can lie on the way to a point, and 0 for its own leaves
    worth: np.ndarray  # the length of plain edges that would link its leaves in its place

    def junction(self, rows: Any, direction: Any) -> Any:
        return self.centre[rows] + (self.centre[rows] - self.source[rows]).conjugate() * direction**2

    def junctions(self, row: int, direction: complex) -> Iterator[complex]:
        if self.parts[row, 0] >= 0:
            yield self.junction(row, direction)
            yield from self.junctions(self.parts[row, 0], direction * _SIXTH)
            yield from self.junctions(self.parts[row, 1], direction / _SIXTH)


def full_trees(points: np.ndarray) -> Iterator[Tree]:
    # No edge between two points is longer than the longest on their way through the shortest spanning tree.
    limits, zeros = squareform(cophenet(linkage(np.column_stack([points.real, points.imag])))), np.zeros(len(points))
    known = _Branches(np.full((len(points), 2), -1), points, points, np.zeros((len(points), 2), int), limits, zeros)
    for size in range(2, min(len(points), MAX_LEAVES)):
        grown = _meetings(known, size, points)
        known = _Branches(*map(np.concatenate, zip(known, grown, strict=True)))
    for row in range(len(points), len(known.source)):
        leaves = np.flatnonzero(known.limits[row] == 0).tolist()
        for last in range(leaves[-1] + 1, len(points)):
            way, limit = points[last] - known.source[row], known.limits[row, last]
            first, final = known.directions[row]
            if (cmath.phase(way) / math.tau * _TURN - first + 1) % _TURN < final - first + 2:
                junctions = list(known.junctions(row, cmath.rect(1, cmath.phase(way))))
                edge = abs(way) - abs(junctions[0] - known.source[row])
                if 0 < edge <= limit and abs(way) < known.worth[row] + limit:
                    yield Tree(frozenset([*leaves, last]), abs(way), junctions)


def _meetings(known: _Branches, size: int, points: np.ndarray) -> _Branches:
    """The branches with `size` leaves."""
    leaves = known.limits == 0
    sizes = leaves.sum(1)
    middles = known.junction(slice(None), _DIRECTIONS[known.directions.sum(1) // 2 % _TURN])
    reaches = abs(known.centre - known.source) * (np.diff(known.directions)[:, 0] + 1) * math.tau / _TURN
    a, b = np.nonzero(sizes[:, None] == size - sizes)
    # A bound on the limit is cheap, and parts most of the pairs that are too far apart to meet.
    bound = known.limits[a, leaves.argmax(1)[b]]
    close = (bound > 0) & (abs(middles[a] - middles[b]) <= reaches[a] + reaches[b] + math.sqrt(3) * bound)
    a, b = a[close], b[close]
    # The new source makes an equilateral triangle with the two old ones, and the onward edge leaves between them.
    source = known.source[a] + (known.source[b] - known.source[a]) * _SIXTH
    first = np.ceil(np.angle(known.source[a] - source) / math.tau * _TURN).astype(int)
    span = np.column_stack([first, first + _STEPS - 1])
    for rows, shift in ((a, _STEPS), (b, -_STEPS)):
        theirs = known.directions[rows] - shift
        theirs -= _TURN * np.round((theirs[:, :1] - first[:, None]) / _TURN).astype(int)
        narrowed = np.column_stack([np.maximum(span[:, 0], theirs[:, 0]), np.minimum(span[:, 1], theirs[:, 1])])
        span = np.where(sizes[rows, None] > 1, narrowed, span)
    agreed = span[:, 0] <= span[:, 1]
    a, b, source, span = (each[agreed] for each in (a, b, source, span))
    limit = np.where(leaves[b], known.limits[a], np.inf).min(1)  # 0, which no edge fits, if they share a leaf
    centre, worth = (known.source[a] + known.source[b] + source) / 3, known.worth[a] + known.worth[b] + limit
    met = _Branches(np.column_stack([a, b]), source, centre, span, np.minimum(known.limits[a], known.limits[b]), worth)

    rows, steps = _unbeaten(met, known, limit, points)
    kept, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
    met.directions[kept] = np.column_stack([steps[firsts], steps[firsts + counts - 1]])
    return _Branches(*(column[kept] for column in met))


def _unbeaten(met: _Branches, known: _Branches, limit: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `met`, and the steps, at which no simple exchange of edges would shorten a network."""
    rows, steps = np.nonzero(np.arange(_STEPS) <= np.diff(met.directions))
    steps = steps + met.directions[rows, 0]
    for side, shift in enumerate((_STEPS, -_STEPS)):
        between = met.centre - known.centre[met.parts[:, side]]
        edges = 2 * (between[rows] * _DIRECTIONS[-(steps + shift) % _TURN]).real
        fits = (edges > 0) & (edges <= limit[rows])
        rows, steps = rows[fits], steps[fits]
    directions = _DIRECTIONS[steps % _TURN]
    junctions, leaves = met.junction(rows, directions), met.limits[rows] == 0
    distances = abs(ways := points - junctions[:, None])
    # The rest of the tree needs a point within 60° of straight ahead.
    keep = ((2 * (ways * directions[:, None].conj()).real >= distances - 1e-9) & ~leaves).any(1)
    keep &= abs(junctions - met.source[rows]) <= met.worth[rows] + np.where(leaves, distances, np.inf).min(1)
    for side, turn in enumerate((_SIXTH, 1 / _SIXTH)):
        rows, steps, directions, junctions, distances = (
            x[keep] for x in (rows, steps, directions, junctions, distances)
        )
        part, other = met.parts[rows, side], met.parts[rows, 1 - side]
        ends = known.junction(part, directions * turn)
        # A point that shorter edges link to both sides of an edge makes that edge needless.
        near_end = np.minimum(abs(points - ends[:, None]), known.limits[part])
        detours = np.maximum(near_end, np.minimum(distances, known.limits[other]))
        keep = abs(junctions - ends) <= detours.min(1) + 1e-9
    return rows[keep], steps[keep]
