"""What the polygon and Steiner tasks share: black dots on grey, joined by white lines. A point is x + iy in pixels."""

import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, PositiveInt, model_validator
from scipy import ndimage

from ..generated import GeneratedTask
from ..pairs import Facts
from ..protocol import Split

BLACK, GREY, WHITE = 0, 127, 255
RADIUS = 2  # of a dot
_MARGIN, _SPACING = 3, 7
Span = tuple[Annotated[int, Field(ge=3)], int]  # the fewest and the most points


class PointsTask(GeneratedTask):
    channels: Literal[1] = 1
    pixels: Annotated[int, Field(ge=16, le=1024)] = 128
    grid: PositiveInt = 16
    points: Annotated[tuple[Span, ...], Field(min_length=1)]  # training takes the first span, and the test all

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        room = (self.pixels - 2 * _MARGIN) ** 2 // (2 * _SPACING**2)
        if not all(fewest <= most <= room for fewest, most in self.points):
            raise ValueError(f"points are spans such as [7, 12], and {self.pixels} pixels have room for {room}")
        return self

    def count(self, split: Split, number: int, rng: random.Random) -> int:
        return rng.randint(*self.points[number % len(self.points) if split == "test" else 0])

    def scattered(self, count: int, rng: random.Random) -> list[list[int]]:
        points: list[complex] = []
        while len(points) < count:
            point = complex(*(rng.randrange(_MARGIN, self.pixels - _MARGIN) for _ in "xy"))
            if all(abs(point - other) >= _SPACING for other in points):
                points.append(point)
        return as_pixels(points)

    def groups(self, facts: Facts) -> dict[str, str]:
        spans = (f"{fewest}-{most}" for fewest, most in self.points if fewest <= len(facts["points"]) <= most)
        return {"points": next(spans)}


def as_points(pixels: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([complex(x, y) for x, y in pixels])


def as_pixels(points: Iterable[complex]) -> list[list[int]]:
    return [[round(point.real), round(point.imag)] for point in points]


def drawn(
    size: int, points: np.ndarray, edges: Iterable[Sequence[int]] = (), filled: Sequence[int] = ()
) -> Image.Image:
    picture, places = Image.new("L", (size, size), GREY), [(x, y) for x, y in as_pixels(points)]
    pen = ImageDraw.Draw(picture)
    if filled:
        pen.polygon([places[corner] for corner in filled], BLACK)
    for edge in edges:
        ends = sorted(places[end] for end in edge)  # Pillow's pixels depend on the direction
        pen.line(ends, WHITE)
    for place in places:
        pen.circle(place, RADIUS, BLACK)
    return picture


def shades(picture: Image.Image) -> np.ndarray:
    """−1 for black, 0 for grey and 1 for white."""
    return np.digitize(np.asarray(picture), (64, 160)) - 1  # a thin white line dims when it is blurred


def distance_to(mask: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask) if mask.any() else np.full(mask.shape, np.inf)


def joined(points: np.ndarray, white: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of points between which a line runs, all the way within a pixel."""
    dots = shades(drawn(len(white), points)) < 0
    near = distance_to(white | dots) < 1.5
    pairs = np.array(list(itertools.combinations(range(len(points)), 2)))
    along = np.linspace(points[pairs[:, 0]], points[pairs[:, 1]], len(white)).round()
    return [(a, b) for a, b in pairs[near[along.imag.astype(int), along.real.astype(int)].all(0)].tolist()]


def misdrawn(found: np.ndarray, meant: np.ndarray) -> int:
    """Of two pictures' shades: the pixels of either that have no pixel of their shade close by in the other."""
    sides = ((found, meant), (meant, found))
    return sum(int((distance_to(b == shade)[a == shade] > 2).sum()) for a, b in sides for shade in (-1, 1))
