"""Draw a filled square whose corners all lie on a closed curve."""

import math
import random
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, PositiveInt
from scipy import ndimage
from scipy.interpolate import CubicSpline

from ..generated import GeneratedTask
from ..pairs import Facts, Scores
from ..protocol import Split
from ._points import distance_to

_CIRCLES, _MOST_SQUARES, _MARGIN = 0.1, 5, 0.03
_CLOSEST = 0.12  # radians between two corners, as seen from the middle
_QUARTERS = np.array([1, 1j, -1, -1j])
_TURNS = np.exp(1j * np.radians(np.arange(0, 90, 0.5)))


class Square(GeneratedTask):
    judged_by_rules = True
    kind: str = "square"
    channels: Literal[1] = 1
    pixels: Annotated[int, Field(ge=16, le=1024)] = 128
    grid: PositiveInt = 16
    train_size: PositiveInt = 100_000

    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        """The curve's distance from the middle is a function of the angle, so it never crosses itself."""
        angles = np.linspace(0, math.tau, 360, endpoint=False)
        if rng.random() < _CIRCLES:
            curve, corners = np.exp(1j * angles), np.exp(1j * rng.uniform(0, math.tau)) * _QUARTERS
        else:
            squares = _squares(rng.randint(1, _MOST_SQUARES), rng)
            angles = np.sort(np.append(angles, np.angle(squares) % math.tau))
            curve, corners = _through(squares.ravel(), angles, rng), rng.choice(list(squares))
        low, high = (complex(end(curve.real), end(curve.imag)) for end in (np.min, np.max))
        scale = (1 - 2 * _MARGIN) * (self.pixels - 1) / max((high - low).real, (high - low).imag)

        def placed(points: np.ndarray) -> list[list[float]]:
            points = (points - (low + high) / 2) * scale + (self.pixels - 1) * (0.5 + 0.5j)
            return np.column_stack([points.real, points.imag]).round(2).tolist()

        return {"curve": placed(curve), "corners": placed(corners)}

    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        corners = np.array(facts["corners"]) @ [1, 1j]
        pixels = np.arange(self.pixels) + 1j * np.arange(self.pixels)[:, None]
        along = (pixels - corners[0]) / (corners[1] - corners[0])
        inside = (abs(along.real - 0.5) <= 0.5) & (abs(along.imag - 0.5) <= 0.5)
        return self._curve(facts), Image.fromarray(~inside).convert("L")

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        """The paper's two scores are of the smallest rectangle around the largest blot."""
        blots, count = ndimage.label(ink := np.asarray(answer) < 128, np.ones((3, 3)))
        if not count:
            return {"puzzle_accuracy": False, "squareness": 0.0, "alignment": math.nan}
        y, x = np.nonzero(blots == np.bincount(blots[ink]).argmax())
        corners, short, long = _rectangle(x + 1j * y)
        squareness = min(1, len(x) / (short * long)) * math.exp(-2 * (long / short - 1)) if short > 0.5 else 0.0
        rows, columns = (axis.round().astype(int).clip(0, self.pixels - 1) for axis in (corners.imag, corners.real))
        misses = distance_to(np.asarray(self._curve(facts)) == 0)[rows, columns]
        # Any speck on the curve would do for the two scores alone.
        whole = short >= self.pixels / 10 and len(x) >= 0.99 * ink.sum()
        solved = bool(whole and squareness >= 0.9 and misses.max() <= 2)
        return {"puzzle_accuracy": solved, "squareness": float(squareness), "alignment": -float(misses.mean())}

    def _curve(self, facts: Facts) -> Image.Image:
        picture, places = Image.new("L", (self.pixels,) * 2, "white"), [(round(x), round(y)) for x, y in facts["curve"]]
        ImageDraw.Draw(picture).line([*places, places[0]], "black")
        return picture


def _squares(count: int, rng: random.Random) -> np.ndarray:
    """(count, 4) corners."""
    squares = np.empty((0, 4), complex)
    while len(squares) < count:
        centre = complex(rng.uniform(-0.35, 0.35), rng.uniform(-0.35, 0.35))
        corners = centre + rng.uniform(0.5, 1) * np.exp(1j * rng.uniform(0, math.tau)) * _QUARTERS
        seen = np.sort(np.angle(np.append(squares, corners)))
        if abs(corners).min() > 0.3 and np.diff(seen, append=seen[0] + math.tau).min() > _CLOSEST:
            squares = np.vstack([squares, corners])
    return squares


def _through(corners: np.ndarray, angles: np.ndarray, rng: random.Random) -> np.ndarray:
    """Random ripples in the logarithm of the radius, and a smooth correction that brings it to each corner."""
    heights = np.array([height * rng.random() for height in np.geomspace(0.3, 0.003, rng.randint(6, 30))])
    phases = np.array([rng.uniform(0, math.tau) for _ in heights])

    def ripples(at: np.ndarray) -> np.ndarray:
        return np.sin(at[:, None] * np.arange(1, len(heights) + 1) + phases) @ heights

    corners = corners[np.angle(corners).argsort()]
    knots = np.angle(corners)
    misses = np.log(abs(corners)) - ripples(knots)
    correction = CubicSpline([*knots, knots[0] + math.tau], [*misses, misses[0]], bc_type="periodic")
    return np.exp(ripples(angles) + correction(angles) + 1j * angles)


def _rectangle(points: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The corners and the two sides of the smallest one around points that come row by row."""
    new_row = np.diff(points.imag) > 0
    turned = points[np.append(True, new_row) | np.append(new_row, True), None] / _TURNS
    widths, heights = np.ptp(turned.real, 0), np.ptp(turned.imag, 0)
    best = (widths * heights).argmin()
    x, y, width, height = turned[:, best].real.min(), turned[:, best].imag.min(), widths[best], heights[best]
    corners = (complex(x, y) + np.array([0, width, 1j * height, width + 1j * height])) * _TURNS[best]
    return corners, min(width, height), max(width, height)
