"""Puzzles as a user might draw them, and the folder that they are saved in."""

import colorsys
import itertools
import random
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from .puzzles import BLANK, Maker, Puzzle

CELL, MARGIN = 32, 6
Symbols = Callable[[ImageDraw.ImageDraw, tuple[float, float], int], None]  # draws one at a cell's centre


def shapes(pen: ImageDraw.ImageDraw, centre: tuple[float, float], symbol: int) -> None:
    colour = ("#d62728", "#1f77b4", "#2ca02c", "#ff7f0e", "#9467bd", "#17becf")[symbol]
    pen.regular_polygon((*centre, 0.38 * CELL), (32, 4, 3, 4, 5, 3)[symbol], (0, 0, 0, 45, 0, 180)[symbol], colour)


def printed(alphabet: str) -> Symbols:
    """A "■" fills its cell, and a "●" is a disc."""
    font = ImageFont.load_default(0.8 * CELL)

    def draw(pen: ImageDraw.ImageDraw, centre: tuple[float, float], symbol: int) -> None:
        if alphabet[symbol] == "■":
            pen.regular_polygon((*centre, 0.7 * CELL), 4, fill="black")
        elif alphabet[symbol] == "●":
            pen.circle(centre, CELL / 4, "black")
        else:
            pen.text(centre, alphabet[symbol], "black", font, "mm")

    return draw


def drawn(puzzle: Puzzle, symbols: Symbols) -> list[Image.Image]:
    """The puzzle and its solution."""
    side, end = puzzle.side, MARGIN + puzzle.side * CELL
    pen = ImageDraw.Draw(board := Image.new("RGB", (end + MARGIN,) * 2, "white"))
    corners = [
        (MARGIN + column * CELL, MARGIN + row * CELL) for row, column in itertools.product(range(side), repeat=2)
    ]
    for cell, (left, top) in enumerate(corners):
        hue = None if puzzle.regions is None else puzzle.regions[cell] / (max(puzzle.regions) + 1)
        fill = None if hue is None else tuple(map(int, colorsys.hsv_to_rgb(hue, 0.38, 242)))
        pen.rectangle((left, top, left + CELL, top + CELL), fill, "#444444")
    pictures = [board.copy(), board.copy()]
    for picture, grid in zip(pictures, (puzzle.clues, puzzle.solution), strict=True):
        for (left, top), symbol in zip(corners, grid, strict=True):
            if symbol != BLANK:
                symbols(ImageDraw.Draw(picture), (left + CELL / 2, top + CELL / 2), symbol)
    return pictures


def distinct(make: Maker, count: int) -> list[Puzzle]:
    rng, found = random.Random(0), dict[str, Puzzle]()
    while len(found) < count:
        puzzle = make(rng)
        regions = puzzle.regions and [puzzle.regions.index(region) for region in puzzle.regions]  # whatever the colours
        found.setdefault(repr((puzzle.clues, regions)), puzzle)
    return [*found.values()]


def write_folder(folder: Path, make: Maker, symbols: Symbols, train: int, test: int) -> None:
    for number, puzzle in enumerate(distinct(make, train + test)):
        for kind, picture in zip(("puzzles", "solutions"), drawn(puzzle, symbols), strict=True):
            (place := folder / ("train" if number < train else "test") / kind).mkdir(parents=True, exist_ok=True)
            picture.save(place / f"{number}.png", compress_level=1)
