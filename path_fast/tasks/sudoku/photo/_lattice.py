"""Where the grid is. It grows from its cells, so a cut border or a second grid next to it does no harm."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

_INK_LEVELS = (0.03, 0.06, 0.12, 0.25)  # thin lines close a cell only at the low ones, and noise fills it there
_SMALLEST_CELL = 14  # pixels
_SEEDS = 6
_FEWEST_CELLS = 24
_OFF_CENTRE = 0.2  # of a cell
_LINE_SAMPLES = 16  # a cell


class Lattice(NamedTuple):
    """From (column, row), counted in cells, to pixels: a perspective, and a quadratic for the curl of the page."""

    homography: np.ndarray
    curl: np.ndarray  # (6, 2), in cells

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return _mapped(self.homography, places + _monomials(places) @ self.curl)

    def scaled(self, factor: float) -> "Lattice":
        """OpenCV puts a pixel's centre at its whole number."""
        shift = (factor - 1) / 2
        return self._replace(homography=np.array([[factor, 0, shift], [0, factor, shift], [0, 0, 1]]) @ self.homography)

    def straightened(self, image: np.ndarray, cell: int, margin: float = 0) -> np.ndarray:
        steps = (np.arange(round((9 + 2 * margin) * cell)) + 0.5) / cell - margin
        sources = self(np.stack(np.meshgrid(steps, steps), axis=-1)).astype(np.float32)
        return cv2.remap(image, sources[..., 0], sources[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def ink_of(grey: np.ndarray, reach: int = 17, blur: float = 1.0) -> np.ndarray:
    """How much darker than the paper around it each pixel is, from 0 to 1, so that shadows drop out."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), blur)
    paper = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, np.ones((reach, reach), np.uint8))
    return 1 - (smooth + 1) / (paper + 1)


def find_lattice(ink: np.ndarray) -> Lattice | None:
    if len(boxes := _empty_squares(ink)) < _FEWEST_CELLS:
        return None
    centres, sides = boxes[:, :2], boxes[:, 2]
    company = np.zeros(len(boxes))
    for index, near in enumerate(KDTree(centres).query_ball_point(centres, 4 * sides)):
        company[index] = sides[index] * _alike(sides[near], sides[index]).sum()  # of two grids, the larger
    best, most = None, 0.0
    for _ in range(_SEEDS):
        seed = int(company.argmax())
        company[np.linalg.norm(centres - centres[seed], axis=1) < 2.5 * sides[seed]] = 0
        if (lattice := _grown(boxes, seed, ink)) and (score := _line_evidence(lattice, ink)) > 0:
            score *= float(np.linalg.norm(np.diff(lattice(np.array([[0, 0], [9, 9]])), axis=0)))
            best, most = (lattice, score) if score > most else (best, most)
    return best


def _empty_squares(ink: np.ndarray) -> np.ndarray:
    """(n, 4): the centre, side and angle of each roughly square patch of paper."""
    boxes = []
    for level in _INK_LEVELS:
        paper = cv2.erode((ink < level).astype(np.uint8), np.ones((3, 3), np.uint8))
        for outline in cv2.findContours(paper, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            if (area := cv2.contourArea(outline, oriented=True)) > -(_SMALLEST_CELL**2) / 2:  # holes turn the other way
                continue
            (x, y), (width, height), degrees = cv2.minAreaRect(outline)
            filled = cv2.contourArea(cv2.convexHull(outline)) / (width * height)
            if filled > 0.8 and -area > 0.5 * width * height and _alike(np.array(width), height):
                boxes.append((x, y, np.sqrt(width * height) + 4, np.radians((degrees + 45) % 90 - 45)))
    return np.array(boxes).reshape(-1, 4)


def _grown(boxes: np.ndarray, seed: int, ink: np.ndarray) -> Lattice | None:
    """Ring by ring, each fit tells where the next cells should lie. Then the 9 × 9 of them that the lines bear out."""
    x, y, side, angle = boxes[seed]
    centres = boxes[_alike(boxes[:, 2], side), :2]
    distances = np.linalg.norm(centres - (x, y), axis=1)
    if not len(neighbours := distances[(distances > 0.8 * side) & (distances < 1.35 * side)]):
        return None
    cos, sin = np.median(neighbours) * np.array([np.cos(angle), np.sin(angle)])
    homography = np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])
    for ring in (1, 2, 3, 4, 5, 6, 8, 8):
        places = _mapped(np.linalg.inv(homography), centres)
        cells = places.round()
        fits = (np.abs(places - cells).max(1) < _OFF_CENTRE) & (np.abs(cells).max(1) <= ring)
        if len(np.unique(cells[fits], axis=0)) > 8:
            homography = cv2.findHomography(cells[fits], centres[fits])[0]
            if homography is None or np.linalg.cond(homography) > 1e8:
                return None

    def inside(corner: tuple[int, ...]) -> np.ndarray:
        return fits & ((cells >= corner) & (cells < np.add(corner, 9))).all(1)

    def window(corner: tuple[int, ...]) -> Lattice:
        chosen, origin = inside(corner), np.subtract(corner, 0.5)
        terms = _monomials(cells[chosen] - origin)
        curl = np.linalg.solve(terms.T @ terms + 0.1 * np.eye(6), terms.T @ (places - cells)[chosen])
        return Lattice(homography @ np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]]), curl)

    counts = {at: len(np.unique(cells[inside(at)] @ (1, 99))) for at in itertools.product(range(-8, 1), repeat=2)}
    if (most := max(counts.values())) < _FEWEST_CELLS:
        return None
    fullest = [at for at in sorted(counts, key=lambda at: -counts[at])[:9] if counts[at] >= most - 5]
    return max(map(window, fullest), key=lambda lattice: _line_evidence(lattice, ink))


def _line_evidence(lattice: Lattice, ink: np.ndarray) -> float:
    """How well ten lines run each way. It is 0 if more than two of either ten are missing."""
    straight, score = lattice.straightened(cv2.blur(ink, (3, 3)), _LINE_SAMPLES, margin=0.5), 0.0
    for image in (straight, straight.T):
        along = image[_LINE_SAMPLES // 2 : -_LINE_SAMPLES // 2].reshape(-1, 10, _LINE_SAMPLES)
        on, beside = along[:, :, 5:11].max(2), (along[:, :, 3] + along[:, :, 12]) / 2
        is_line = (on > 1.3 * beside + 0.005).mean(0)
        if (is_line > 0.6).sum() < 8:
            return 0
        score += is_line.sum()
    return score


def _alike(sides: np.ndarray, side: float) -> np.ndarray:
    return (sides > side / 1.35) & (sides < side * 1.35)


def _mapped(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points.reshape(1, -1, 2).astype(np.float64), homography).reshape(points.shape)


def _monomials(places: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(places / 4.5 - 1, -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
