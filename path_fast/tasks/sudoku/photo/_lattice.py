"""Where the grids are. The finder marks cells, and neighbours are joined, so curl and gaps do no harm."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from ._networks import HEAT_STRIDE, CellFinder
from ._patches import pitch_of, rescaled

_FEWEST_PIXELS, _MOST_PIXELS = 100**2, 1100**2  # of the sizes that are searched
_ZOOM = 1.5  # from one size to the next, well within the finder's range of pitches
_MARGIN = 16  # pixels around the picture, which may be cut at the grid's edge
_LEAST_HEAT = 0.2
_OFF_CENTRE = 0.35  # of a cell
_FEWEST_CELLS = 12
_BOXES_SAY = 0.3  # against that of the cells
_AROUND_NINES = (8, 9, 10, 11, 18)  # cells a side. Any other count is a puzzle of another size
_LEAST_FILLED = 0.8  # of a grid's cells are found


class Lattice(NamedTuple):
    centres: np.ndarray  # (rows, columns, 2): x and y
    merit: float

    def covers(self, other: "Lattice") -> bool:
        outline = cv2.convexHull(self.centres.reshape(-1, 2).astype(np.float32))
        return cv2.pointPolygonTest(outline, other.centres.mean((0, 1)).tolist(), measureDist=False) >= 0


def find_lattices(picture: np.ndarray, finder: CellFinder) -> list[Lattice]:
    """Of any number of cells. A grid shows at several sizes, and the clearest view of it is kept."""
    found, (height, width) = list[Lattice](), picture.shape[:2]
    scale = min(1.5, (_MOST_PIXELS / (height * width)) ** 0.5)
    while scale**2 * height * width > _FEWEST_PIXELS and scale * min(height, width) > 4 * _MARGIN:
        resized = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for places, points, heat in _joined(*_peaks(resized, finder)):
            found += _lattices(places, rescaled(points, 1 / scale), heat)
        scale /= _ZOOM
    kept: list[Lattice] = []
    for lattice in sorted(found, key=lambda each: -each.merit):
        if not any(other.covers(lattice) or lattice.covers(other) for other in kept):
            kept.append(lattice)
    return kept


def _peaks(picture: np.ndarray, finder: CellFinder) -> tuple[np.ndarray, np.ndarray]:
    """The centres of cells, (n, 2), and for each how sure the finder is of it, and of its being a box's middle."""
    below, right = (_MARGIN + -side % 8 for side in picture.shape[:2])
    padded = cv2.copyMakeBorder(picture, _MARGIN, below, _MARGIN, right, cv2.BORDER_REPLICATE)
    (heat,) = finder(torch.from_numpy(padded).permute(2, 0, 1)[None] / 255).sigmoid()
    is_peak = (heat[0] == torch.from_numpy(cv2.dilate(heat[0].numpy(), np.ones((5, 5))))) & (heat[0] > _LEAST_HEAT)
    edge = _MARGIN // HEAT_STRIDE
    rows, columns = is_peak[edge : -below // HEAT_STRIDE, edge : -right // HEAT_STRIDE].nonzero().T.numpy() + edge
    logs = heat[0].clamp(min=1e-6).log().numpy()
    top, sides = logs[rows, columns], [(logs[rows, columns + step], logs[rows + step, columns]) for step in (-1, 1)]
    before, after = np.array(sides)
    shift = (after - before) / (2 * (2 * top - before - after) + 1e-6)  # to the top of a Gaussian through the three
    return rescaled(np.stack([columns, rows], axis=1) + shift.T, HEAT_STRIDE) - _MARGIN, heat.numpy()[
        :, rows, columns
    ].T


def _joined(points: np.ndarray, heat: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups of points that lie as cells do: each one's column and row, its place in the picture, and its heat."""
    if len(points) < _FEWEST_CELLS:
        return
    tree, is_free = KDTree(points), np.ones(len(points), bool)
    for seed in np.argsort(-heat[:, 0]):
        if is_free[seed] and (axes := _axes_at(points[seed], tree)) is not None:
            members = _grown(seed, axes, tree, is_free)
            if len(members) >= _FEWEST_CELLS:
                chosen, places = [*members.values()], np.array([*members])
                is_free[chosen] = False
                yield places - places.min(0), points[chosen], heat[chosen]


def _axes_at(point: np.ndarray, tree: KDTree) -> np.ndarray | None:
    """The steps to the right and down, if the point has four neighbours that lie in a cross."""
    steps = tree.data[tree.query(point, 5)[1][1:]] - point
    right = steps[steps[:, 0].argmax()]
    across = steps @ (-right[1], right[0])
    left, down, up = steps[[(steps @ right).argmin(), across.argmax(), across.argmin()]]
    lengths, slack = np.linalg.norm([right, down], axis=1), np.linalg.norm([right + left, down + up], axis=1)
    is_cross = (slack < 0.2 * lengths).all() and across.max() > 0.85 * lengths.prod()
    return np.stack([right - left, down - up]) / 2 if is_cross else None


def _grown(seed: int, axes: np.ndarray, tree: KDTree, is_free: np.ndarray) -> dict[tuple[int, int], int]:
    """From cell to cell, the best fit first. Each passes on its own axes, which follow the perspective."""
    members: dict[tuple[int, int], int] = {}
    taken, waiting = set[int](), [(0.0, seed, (0, 0), axes.tolist())]
    while waiting:
        _, point, place, own = heapq.heappop(waiting)
        if place in members or point in taken:
            continue
        members[place], axes = point, np.array(own)
        taken.add(point)
        moves = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
        misses, nearest = tree.query(tree.data[point] + moves @ axes)
        for move, miss, other in zip(moves, misses / np.linalg.norm(moves @ axes, axis=1), nearest, strict=True):
            if miss < _OFF_CENTRE and is_free[other] and other not in taken:
                bent = axes + 0.4 * np.outer(move, tree.data[other] - tree.data[point] - move @ axes)
                heapq.heappush(waiting, (miss, other, (place[0] + move[0], place[1] + move[1]), bent.tolist()))
    return members


def _lattices(places: np.ndarray, points: np.ndarray, heat: np.ndarray) -> Iterator[Lattice]:
    """A keypad, a row of labels or the next grid may continue a 9 × 9, whose boxes then tell where it lies."""
    table = np.zeros((2, *places.max(0) + 1))  # by column and row
    cells = table[0]
    table[:, places[:, 0], places[:, 1]] = heat.T
    spans = np.array([np.flatnonzero(sums > 0.4 * sums.max())[[0, -1]] for sums in (cells.sum(1), cells.sum(0))])
    first, size = spans[:, 0], spans[:, 1] - spans[:, 0] + 1
    if min(cells.shape) < 9 or size.min() not in _AROUND_NINES:
        # A part of a grid may be as clear as the whole.
        yield from _fitted(places - first, points, size, heat[:, 0].mean() * min(1, size.prod() / 81) ** 0.5)
        return
    windows = sliding_window_view(table, (9, 9), axis=(1, 2))
    merits = windows[0].mean((2, 3)) + _BOXES_SAY * windows[1, :, :, 1::3, 1::3].mean((2, 3))
    for starts, start, count in zip(np.indices(merits.shape), first, size, strict=True):
        if count % 9 == 0 and count > 9:  # grids that touch, where a window across two has its boxes in place too
            merits[(starts - start) % 9 != 0] = 0
    while merits.max() > 0:
        x, y = np.unravel_index(merits.argmax(), merits.shape)
        yield from _fitted(places - (x, y), points, np.array([9, 9]), merits[x, y])
        merits[max(0, x - 8) : x + 9, max(0, y - 8) : y + 9] = 0


def _fitted(places: np.ndarray, points: np.ndarray, size: np.ndarray, merit: float) -> Iterator[Lattice]:
    """The cells from (0, 0) up to `size`, also those that were missed, unless too many were or they lie unevenly."""
    inside = ((places >= 0) & (places < size)).all(1)
    if size.min() < 4 or inside.sum() < _LEAST_FILLED * size.prod():
        return
    every = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1)
    known = places[inside]
    centres = _terms(every) @ np.linalg.lstsq(_terms(known), points[inside], rcond=None)[0]
    # The fit evens out the finder's errors, and what was found keeps a crease in the page.
    errors = points[inside] - centres[known[:, 1], known[:, 0]]
    centres[known[:, 1], known[:, 0]] += errors / 2
    if np.quantile(np.linalg.norm(errors, axis=1), 0.9) < 0.2 * pitch_of(centres):
        yield Lattice(centres, float(merit))


def _terms(places: np.ndarray) -> np.ndarray:
    """A cubic for perspective and curl, and steps for the gaps between boxes."""
    x, y = np.moveaxis(places, -1, 0)
    return np.stack([*(x**i * y**j for i in range(4) for j in range(4 - i)), x // 3, y // 3], axis=-1).astype(float)
