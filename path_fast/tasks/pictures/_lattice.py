"""Where the cells of a grid lie in some pictures. It needs no lines.

Over many pictures, two neighbouring pixels vary together inside a cell, and less or not at all across its edge. Along
each axis that gives a profile, which repeats with the cells.
"""

from typing import NamedTuple

import numpy as np

MOST_CELLS = 30  # a side
_NARROWEST = 4  # pixels
_QUIET = 0.02  # of the profile's peak
# The mean correlation between two cells' profiles. Grids of symbols have nearly 1, and a maze's walls reach 0.76.
_LEAST_FIT = 0.85
_AS_GOOD = 0.9  # of the best fit
_POINTS = 24  # that a cell's profile is compared at


class Axis(NamedTuple):
    cells: int
    start: float  # in shares of the picture
    end: float

    def extended(self, cells: int) -> "Axis":
        """With further cells after the last."""
        return Axis(cells, self.start, self.start + (self.end - self.start) * cells / self.cells)


def find_axis(pictures: np.ndarray, cells: int | None = None) -> Axis | None:
    """Along the last axis of (pictures, channels, height, width). None if nothing repeats."""
    varying = pictures - pictures.mean(0)
    spread, together = (np.einsum("pchw,pchw->w", varying[..., n:], varying[..., : -n or None]) for n in (0, 1))
    width, profile = len(spread), np.sqrt(np.pad(together, 1).clip(0))  # at the edges of the pixels
    floor = np.minimum(spread.min(), spread.max() / 2)  # a camera's noise is everywhere
    lively = np.flatnonzero(spread - floor > _QUIET * (spread.max() - floor))
    if len(lively) == 0:
        lively = np.arange(width)
    first, last = lively[0], lively[-1] + 1

    def fit(axis: Axis) -> float:
        places = np.linspace(axis.start * width, axis.end * width, axis.cells * _POINTS, endpoint=False)
        shapes = np.interp(places, np.arange(width + 1), profile).reshape(axis.cells, _POINTS)
        if (mean := shapes.mean(0))[0] > mean.min() + 0.5 * np.ptp(mean):  # it would cut through the symbols
            return 0
        shapes = shapes - shapes.mean(1, keepdims=True)
        shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-3 * profile.max() + 1e-12
        return float((np.square(shapes.sum(0)).sum() - np.square(shapes).sum()) / (axis.cells * (axis.cells - 1)))

    def best(count: int) -> tuple[float, Axis]:
        """The outermost symbols end some way before their cells do."""
        margins = np.linspace(0, 0.4, 81) * (last - first) / (count - 0.8)
        framed = (Axis(count, (first - each) / width, (last + each) / width) for each in margins)
        found, whole = max((fit(axis), axis) for axis in framed), Axis(count, 0, 1)
        return (fit(whole), whole) if fit(whole) > found[0] - 0.01 else found

    counts = range(2, min(MOST_CELLS, (last - first) // _NARROWEST + 1) + 1) if cells is None else [cells] * (cells > 1)
    fits = [*map(best, counts)]
    least = max(_LEAST_FIT, _AS_GOOD * max((score for score, _ in fits), default=0))
    return max((axis for score, axis in fits if score >= least), default=None)  # two cells repeat as well as one
