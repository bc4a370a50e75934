"""Photos, scans and screenshots of a 9 × 9 Sudoku. They become pictures for the model, and no digit is read here."""

import os
from typing import IO, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ... import cells
from ..._images import open_picture
from ...data import DataError
from .._classical import has_another_solution
from .._glyphs import to_cells
from .._rules import PuzzleError, is_solved
from ._glyphs import glyphs_in
from ._lattice import Lattice, find_lattice, ink_of
from ._overlay import overlay

MOST_PIXELS = 64_000_000
_MOST_REREAD = 2
_KEPT_SIDE = 2400  # of the photo that the answer is drawn on
_SEARCHED_SIDES = (800, 1600)  # the second finds a grid that is a small part of a page


class Photo(NamedTuple):
    image: Image.Image
    lattice: Lattice  # in its pixels
    picture: Tensor  # (1, 1, 144, 144): the cleaned cells, white on black
    is_clue: Tensor  # (81,): which cells show something

    def reading(self, grid: Tensor, reread: Tensor | None) -> tuple[Tensor, list[str]]:
        """The clues that a model's answer shows it to have read, and what speaks against trusting them.

        The rules judge the answer here, and have no part in it.
        """
        clues = grid * self.is_clue
        if not is_solved(clues[None], grid[None]):
            return clues, ["no solution was found for the clues as read: one may be misread, or the photo not upright"]
        if has_another_solution(clues, grid):
            return clues, ["the clues as read have several solutions, so one was probably missed or misread"]
        if reread is not None and reread.sum() > _MOST_REREAD:
            return clues, [f"{int(reread.sum())} clues fit only when read otherwise than they look"]
        return clues, []

    def with_answer(self, painted: Tensor, reread: Tensor | None) -> Image.Image:
        """A (1, 144, 144) painted grid over the photo: blanks are filled, and each clue has its reading in a corner."""
        doubtful = torch.zeros_like(self.is_clue) if reread is None else reread
        return overlay(self.image, self.lattice, painted, self.is_clue, doubtful)


def read_photo(source: str | os.PathLike[str] | IO[bytes], name: object = None) -> Photo:
    """Find the grid, straighten it and clean its cells. Raises PuzzleError. The digits must be roughly upright."""
    name = source if name is None else name
    try:
        image = open_picture(source, name, MOST_PIXELS, _KEPT_SIDE)
    except DataError as error:
        raise PuzzleError(str(error)) from None
    for side in _SEARCHED_SIDES:
        scale = side / max(image.size)
        size = (max(1, round(scale * image.width)), max(1, round(scale * image.height)))
        grey = np.asarray(image.convert("L").resize(size, Image.Resampling.LANCZOS))
        for is_dark_mode in (False, True):
            if (lattice := find_lattice(ink_of(cv2.bitwise_not(grey) if is_dark_mode else grey))) is None:
                continue
            lattice = lattice.scaled(1 / scale)
            glyphs = glyphs_in(np.asarray(image), lattice, is_dark_mode)
            if not glyphs.any():
                raise PuzzleError(f"{name}: the grid shows no digits")
            picture = cells.join(to_cells(glyphs).clamp(0, 1)[None])
            return Photo(image, lattice, picture, torch.any(glyphs.flatten(1) > 0, dim=1))
    raise PuzzleError(f"{name}: no 9 × 9 grid was found; all of it must show, with its lines")
