"""What `path-fast solve` takes as puzzles."""

import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from .._pictures import SUFFIXES
from ..tasks import sudoku

_LOOKS_LIKE_A_FILE = re.compile(r"[^\W\d_]{2}")  # no puzzle has two letters in a row, unless they are its blanks
_BLANK_LETTERS = str.maketrans("xXoO", "0000")


class Puzzles(NamedTuple):
    batches: Iterator[Tensor]  # each (n, 81). A fault in a file comes after all the batches before it
    picture: Tensor | None = None  # (1, 1, 144, 144), if that is how the one puzzle came


def read(source: str | None, batch: int, limit: int | None) -> Puzzles:
    """The first batch is read at once, so that what holds no puzzle is refused before any model is loaded."""
    batches, picture = _open(source, min(batch, limit or batch))
    return Puzzles(_up_to(itertools.chain([next(batches)], batches), limit), picture)


def _up_to(batches: Iterator[Tensor], limit: int | None) -> Iterator[Tensor]:
    for batch in batches:
        yield batch[:limit]
        if limit is not None and (limit := limit - len(batch)) <= 0:
            return


def _open(source: str | None, batch: int) -> Puzzles:
    if source is None and sys.stdin.isatty():
        raise sudoku.PuzzleError("give a file, a picture or a puzzle, or send puzzles to standard input")
    if source in (None, "-"):
        return Puzzles(sudoku.stream_puzzles(sys.stdin.buffer, batch))
    assert source is not None
    if Path(source).suffix.lower() in SUFFIXES:
        picture = sudoku.read_picture(source)
        clues = sudoku.load_judge().read(picture)
        if not clues.any():
            raise sudoku.PuzzleError(f"{source}: the picture shows no digits")
        return Puzzles(iter([clues]), picture)
    # os.path.exists, unlike Path.exists, answers for a name that is too long to be a file's.
    if os.path.exists(source) or _LOOKS_LIKE_A_FILE.search(source.translate(_BLANK_LETTERS)):  # noqa: PTH110
        return Puzzles(sudoku.stream_puzzles(source, batch))
    return Puzzles(iter(sudoku.parse_puzzles(source, "the argument").split(batch)))
