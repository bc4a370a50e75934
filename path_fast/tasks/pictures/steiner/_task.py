"""The Steiner tree task. The judge finds the dots, and measures the tree of lines between them."""

import math
import random
from typing import Annotated, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt
from scipy import ndimage

from ...pairs import Facts, Scores
from ...protocol import Split
from .._points import RADIUS, PointsTask, Span, as_pixels, as_points, drawn, joined, misdrawn, shades
from ._search import junctions, length, spanning_edges

_SLACK = 1.002  # a junction that is a pixel off lengthens a tree by about this much
_SMUDGES = 3  # pixels
_DOT = shades(drawn(2 * RADIUS + 1, as_points([[RADIUS, RADIUS]]))) < 0


class Steiner(PointsTask):
    best: ClassVar = {"length_ratio": "min"}
    kind: str = "steiner"
    points: Annotated[tuple[Span, ...], Field(min_length=1)] = ((10, 20), (21, 30), (31, 40), (41, 50))
    train_size: PositiveInt = 100_000

    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        given = self.scattered(self.count(split, number, rng), rng)
        added = [pixel for pixel in as_pixels(junctions(as_points(given))) if pixel not in given]
        return {"points": given, "junctions": added, "edges": spanning_edges(as_points(given + added))}

    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        dots = as_points(facts["points"] + facts["junctions"])
        return drawn(self.pixels, as_points(facts["points"])), drawn(self.pixels, dots, facts["edges"])

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        shortest = length(as_points(facts["points"] + facts["junctions"]), facts["edges"])
        ratio = _length_drawn(as_points(facts["points"]), shades(answer)) / shortest
        return {"puzzle_accuracy": ratio <= _SLACK, "valid": not math.isnan(ratio), "length_ratio": ratio}


def _length_drawn(points: np.ndarray, found: np.ndarray) -> float:
    """NaN unless a tree of straight lines joins all the dots, and accounts for the whole picture."""
    dots = np.append(points, _other_dots(points, found < 0))
    lines = np.zeros((len(dots), len(dots)), bool)
    for pair in joined(dots, found > 0):
        lines[pair] = True
    edges = spanning_edges(dots, lines)
    if len(edges) < len(dots) - 1 or misdrawn(found, shades(drawn(len(found), dots, edges))) > _SMUDGES:
        return math.nan
    return length(dots, edges)


def _other_dots(points: np.ndarray, black: np.ndarray) -> list[complex]:
    """Dots overlap. So again and again, take the place that covers most of the black that is still unexplained."""
    spilled = ndimage.convolve((~black).astype(int), _DOT, mode="constant")
    dots: list[complex] = []
    while len(dots) < len(points):
        unexplained = black & (shades(drawn(len(black), np.append(points, dots))) == 0)
        gains = ndimage.convolve(unexplained.astype(int), _DOT, mode="constant") - 2 * spilled
        y, x = np.unravel_index(gains.argmax(), gains.shape)
        if gains[y, x] < 2:
            break
        dots.append(complex(x, y))
    return dots
