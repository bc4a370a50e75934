"""What `path-fast solve` takes as puzzles."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..tasks import sudoku

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_LOOKS_LIKE_A_FILE = re.compile(r"[^\W\d_]{2}")  # no puzzle has two letters in a row, unless they are its blanks
_BLANK_LETTERS = str.maketrans("xXoO", "0000")


class Puzzles(NamedTuple):
    clues: Tensor  # (n, 81)
    picture: Tensor | None = None  # (1, 1, 144, 144), if that is how the one puzzle came


def read(source: str | None) -> Puzzles:
    if source is None and sys.stdin.isatty():
        raise sudoku.PuzzleError("give a file, a picture or a puzzle, or send puzzles to standard input")
    if source in (None, "-"):
        return Puzzles(sudoku.read_puzzles(sys.stdin.buffer))
    assert source is not None
    if Path(source).suffix.lower() in _PICTURE_SUFFIXES:
        picture = sudoku.read_picture(source)
        clues = sudoku.load_judge().read(picture)
        if not clues.any():
            raise sudoku.PuzzleError(f"{source}: the picture shows no digits")
        return Puzzles(clues, picture)
    # os.path.exists, unlike Path.exists, answers for a name that is too long to be a file's.
    if os.path.exists(source) or _LOOKS_LIKE_A_FILE.search(source.translate(_BLANK_LETTERS)):  # noqa: PTH110
        return Puzzles(sudoku.read_puzzles(source))
    return Puzzles(sudoku.parse_puzzles(source, "the argument"))
