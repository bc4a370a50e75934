"""The cells of a maze and their borders. A point is x + iy, with y downwards, and a cell's side is 1 long."""

import cmath
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

Shape = Literal["square", "hexagon", "triangle", "circle"]
Segment = tuple[complex, complex]
OUTSIDE = -1
_ALTITUDE = math.sqrt(3) / 2
_ARC_STEPS = 96  # for a full turn. Rings of up to 22 have a number of cells that divides it.


class Lattice:
    def __init__(self, shape: Shape, size: int) -> None:
        cells = list(_rings(size) if shape == "circle" else _rows(shape, size))
        self.shape, self.centres = shape, [centre for centre, _ in cells]
        self.outlines = [[complex(round(p.real, 6), round(p.imag, 6)) for p in outline] for _, outline in cells]
        sides: dict[frozenset[complex], list[int]] = defaultdict(list)
        for cell, outline in enumerate(self.outlines):
            for segment in itertools.pairwise([*outline, outline[0]]):
                sides[frozenset(segment)].append(cell)
        self.borders: dict[tuple[int, int], list[Segment]] = defaultdict(list)  # the lower cell comes first
        for (p, q), owners in sides.items():
            self.borders[owners[0] if len(owners) == 2 else OUTSIDE, owners[-1]].append((p, q))
        self.rim = [b for a, b in self.borders if a == OUTSIDE]
        self.neighbours: list[list[int]] = [[] for _ in cells]
        for a, b in (pair for pair in self.borders if OUTSIDE not in pair):
            self.neighbours[a].append(b)
            self.neighbours[b].append(a)

    def route(self, path: Sequence[int]) -> list[complex]:
        """A line through these cells. In a circle it follows the rings from one opening to the next."""
        centres = [self.centres[cell] for cell in path]
        if self.shape != "circle":
            return centres
        gates = [sum(map(sum, self.borders[min(step), max(step)]), 0j) for step in itertools.pairwise(path)]
        line = []
        for centre, (entry, leave) in zip(centres, itertools.pairwise([centres[0], *gates, centres[-1]]), strict=True):
            turn = cmath.phase(leave * entry.conjugate())
            line += [cmath.rect(abs(centre), cmath.phase(entry) + turn * part / 4) for part in range(5)]
        return line


lattice = functools.cache(Lattice)


def _rows(shape: Shape, size: int) -> Iterator[tuple[complex, list[complex]]]:
    for y, x in itertools.product(range(size), repeat=2):
        if shape == "square":
            centre, corners, first = complex(x, y), 4, 0.5 + 0.5j
        elif shape == "hexagon":
            centre, corners, first = complex(_ALTITUDE * (2 * x + y % 2), 1.5 * y), 6, 1j
        else:
            up = (x + y) % 2
            centre, corners, first = complex(x / 2, _ALTITUDE * (y + up / 3)), 3, (-1) ** up * 2j / 3 * _ALTITUDE
        yield centre, [centre + first * cmath.rect(1, math.tau * k / corners) for k in range(corners)]


def _rings(size: int) -> Iterator[tuple[complex, list[complex]]]:
    def at(radius: float, step: float) -> complex:
        return -1j * cmath.rect(radius, math.tau * step / _ARC_STEPS)

    yield 0j, [at(1, step) for step in range(_ARC_STEPS)]
    count = 1
    for ring in range(1, size):
        count *= round(math.tau * ring / count)  # cells stay about as wide as they are deep
        width = _ARC_STEPS // count
        for start in range(0, _ARC_STEPS, width):
            steps = range(start, start + width + 1)
            yield (
                at(ring + 0.5, start + width / 2),
                [at(ring, s) for s in steps] + [at(ring + 1, s) for s in steps[::-1]],
            )
