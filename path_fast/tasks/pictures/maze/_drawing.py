"""Mazes as AMAZE draws them: white floor on black, thin walls, red marks, and a blue line."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from ._lattice import OUTSIDE, Shape, lattice

_WALL = 0.1  # its width, and the line's
_FAINTEST = 0.75  # pixels. Shrunk to less, the line of a true solution would be too pale for the judge in places.
_MARKS = {"square": 0.29, "hexagon": 0.29, "triangle": 0.18, "circle": 0.22}  # their radius
_OVERSAMPLING = 4


class Sheet:
    """A lattice at a scale where a wall is a whole number of pixels wide, since Pillow draws no other."""

    def __init__(self, shape: Shape, size: int, pixels: int) -> None:
        self.lattice = lattice(shape, size)
        corners = np.concatenate(self.lattice.outlines)
        self._origin = complex(corners.real.min(), corners.imag.min()) - _WALL * (0.5 + 0.5j)
        extent = np.array([np.ptp(corners.real), np.ptp(corners.imag)]) + _WALL
        self._stroke = math.ceil(_OVERSAMPLING * pixels / extent.max() * _WALL)
        self._scale = self._stroke / _WALL
        self._line = max(self._stroke, round(_FAINTEST * extent.max() * self._scale / pixels))
        numbered = Image.new("I", tuple((extent * self._scale).round().astype(int).tolist()))
        pen = ImageDraw.Draw(numbered)
        for cell, outline in enumerate(self.lattice.outlines):
            pen.polygon(self._places(outline), cell + 1)
        self.cell_map = np.asarray(numbered).astype(np.int16)  # 0 is the outside

    def draw(self, passages: Iterable[Sequence[int]], path: Sequence[int]) -> tuple[Image.Image, Image.Image]:
        walls = Image.fromarray((self.cell_map > 0).astype(np.uint8) * 255)
        pen, opened = ImageDraw.Draw(walls), {*map(tuple, passages)}
        exits = {(OUTSIDE, path[0]), (OUTSIDE, path[-1])}
        whole = self.lattice.shape == "circle"  # there, one side of a cell has many segments
        ends: set[complex] = set()
        for pair, segments in self.lattice.borders.items():
            if pair not in opened and not (whole and pair in exits):
                for segment in segments[pair in exits :]:
                    pen.line(self._places(segment), 0, self._stroke)
                    ends.update(segment)
        for place in self._places(ends):
            pen.circle(place, (self._stroke - 1) / 2, 0)
        puzzle, solution = walls.convert("RGB"), walls.convert("RGB")
        pen, line = ImageDraw.Draw(solution), self._places(self.lattice.route(path))
        pen.line(line, "blue", self._line)
        for place in line:
            pen.circle(place, (self._line - 1) / 2, "blue")
        for picture in (puzzle, solution):
            self._mark(ImageDraw.Draw(picture), *(self.lattice.centres[cell] for cell in (path[0], path[-1])))
        return puzzle, solution

    def _mark(self, pen: ImageDraw.ImageDraw, start: complex, goal: complex) -> None:
        radius = _MARKS[self.lattice.shape]
        pen.circle(self._places([start])[0], radius * self._scale, "red")
        for arm in (radius * (0.8 + 0.8j), radius * (0.8 - 0.8j)):
            pen.line(self._places([goal - arm, goal + arm]), "red", max(1, round(radius * self._scale / 3)))

    def _places(self, points: Iterable[complex]) -> list[tuple[int, int]]:
        scaled = [(point - self._origin) * self._scale for point in points]
        return [(int(point.real), int(point.imag)) for point in scaled]


sheet = functools.cache(Sheet)
