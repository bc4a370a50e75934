"""The polygon task. The judge reads which points are joined, and measures that polygon on the true coordinates."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt, model_validator

from ...pairs import Facts, Scores
from ...protocol import Split
from .._points import PointsTask, Span, as_points, drawn, joined, misdrawn, shades
from ._search import area, has_three_in_line, largest, polygons, sides

MAX_POINTS = 16
_READINGS = 200  # polygons that are compared with a picture, when lines lie so close that it allows several
_SMUDGES = 3  # pixels


class Polygon(PointsTask):
    best: ClassVar = {"area_ratio": "max", "optimal": "max"}
    kind: str = "polygon"
    points: Annotated[tuple[Span, ...], Field(min_length=1)] = ((7, 12), (13, 15))
    train_size: PositiveInt = 100_000

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if max(most for _, most in self.points) > MAX_POINTS:
            raise ValueError(f"the exact search for the largest polygon takes up to {MAX_POINTS} points")
        return self

    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        count = self.count(split, number, rng)
        while has_three_in_line(as_points(pixels := self.scattered(count, rng))):
            pass
        return {"points": pixels, "order": largest(as_points(pixels))}

    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        points = as_points(facts["points"])
        return drawn(self.pixels, points), self._drawn(points, facts["order"])

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        points = as_points(facts["points"])
        order = self._read(points, shades(answer))
        ratio = area(points, order) / area(points, facts["order"]) if order else math.nan
        optimal = float(ratio == 1) if order else math.nan
        return {"puzzle_accuracy": ratio == 1, "valid": bool(order), "area_ratio": ratio, "optimal": optimal}

    def _read(self, points: np.ndarray, found: np.ndarray) -> list[int]:
        """The polygon that looks most like the picture, if it accounts for all of it. Area plays no part."""
        edges = joined(points, found > 0)
        if len(edges) > 4 * len(points):  # a wash of white, in which the search would not end
            return []
        readings = itertools.islice(polygons(points, edges), _READINGS)
        order = min(readings, key=lambda each: np.sum(shades(self._drawn(points, each)) != found), default=[])
        return order if order and misdrawn(found, shades(self._drawn(points, order))) <= _SMUDGES else []

    def _drawn(self, points: np.ndarray, order: Sequence[int]) -> Image.Image:
        return drawn(self.pixels, points, sides(order), filled=order)
