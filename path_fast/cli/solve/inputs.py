"""What `path-fast solve` takes as puzzles."""

import functools
import io
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

from ..._pictures import SUFFIXES
from ...tasks import sudoku
from ...tasks.sudoku._small import small_puzzles

_LOOKS_LIKE_A_FILE = re.compile(r"[^\W\d_]{2}")  # no puzzle has two letters in a row, unless they are its blanks
_LONGEST_LINE = 10_000
_BLANK_LETTERS = str.maketrans("xXoO", "0000")


class Puzzles(NamedTuple):
    batches: Iterator[Tensor]  # each (n, 81). A fault in a file comes after all the batches before it
    picture: Tensor | None = None  # (1, 1, 144, 144), if that is how the one puzzle came
    photo: Any = None  # that the picture was cut from


def read(source: str | None, batch: int, limit: int | None, box: sudoku.Box) -> Puzzles:
    """The first batch is read at once, so that what holds no puzzle is refused before any model is loaded."""
    given = _open(source, min(batch, limit or batch), box)
    return given._replace(batches=_up_to(itertools.chain([next(given.batches)], given.batches), limit))


def _up_to(batches: Iterator[Tensor], limit: int | None) -> Iterator[Tensor]:
    for batch in batches:
        yield batch[:limit]
        if limit is not None and (limit := limit - len(batch)) <= 0:
            return


def _open(source: str | None, batch: int, box: sudoku.Box) -> Puzzles:
    if source is None and sys.stdin.isatty():
        raise sudoku.PuzzleError("give a file, a picture or a puzzle, or send puzzles to standard input")
    if source is None or source == "-":
        return Puzzles(_streamed(sys.stdin.buffer, batch, box))
    if Path(source).suffix.lower() in (*SUFFIXES, ".heic", ".heif"):
        if box != (3, 3):
            raise sudoku.PuzzleError(f"{source}: pictures are read as 9 × 9, and this model takes smaller puzzles")
        return _pictured(source)
    # os.path.exists, unlike Path.exists, answers for a name that is too long to be a file's.
    if os.path.exists(source) or _LOOKS_LIKE_A_FILE.search(source.translate(_BLANK_LETTERS)):  # noqa: PTH110
        return Puzzles(_streamed(source, batch, box))
    if box != (3, 3):
        return Puzzles(iter(torch.stack([*small_puzzles(source.splitlines(), box, "the argument")]).split(batch)))
    return Puzzles(iter(sudoku.parse_puzzles(source, "the argument").split(batch)))


def _streamed(source: str | BinaryIO, batch: int, box: sudoku.Box) -> Iterator[Tensor]:
    if box == (3, 3):
        yield from sudoku.stream_puzzles(source, batch)
        return
    with io.TextIOWrapper(
        Path(source).open("rb") if isinstance(source, str) else source, "utf-8-sig", "replace"
    ) as text:
        lines = iter(functools.partial(text.readline, _LONGEST_LINE), "")
        # One at a time, so that a bad line loses no answer before it.
        yield from (grid[None] for grid in small_puzzles(lines, box, getattr(text, "name", "<stream>")))


def _pictured(source: str) -> Puzzles:
    """A drawing such as the renderer's is taken as it is, and anything else for a photo."""
    try:
        picture, photo = sudoku.read_picture(source), None
    except sudoku.PuzzleError:
        from ...tasks.sudoku.photo import read_photo

        photo = read_photo(source)
        picture = photo.picture
    if not (clues := sudoku.load_judge().read(picture)).any():
        raise sudoku.PuzzleError(f"{source}: the picture shows no digits")
    return Puzzles(iter([clues]), picture, photo)
