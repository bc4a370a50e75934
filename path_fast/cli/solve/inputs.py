"""What `path-fast solve` takes as puzzles."""

import functools
import io
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from urllib.parse import unquote

from torch import Tensor

from ...tasks import sudoku
from ...tasks._images import is_picture
from ...tasks.sudoku._lines import LINK
from ...tasks.sudoku._small import small_puzzles
from ...tasks.sudoku.reading import Reading
from ..pictures import pictures_in

if TYPE_CHECKING:
    from ...tasks.sudoku.photo import Photo

_LOOKS_LIKE_A_FILE = re.compile(r"[^\W\d_]{2}")  # no puzzle has two letters in a row, unless they are its blanks
_LONGEST_LINE = 10_000
_BLANK_LETTERS = str.maketrans("xXoO", "0000")


class Puzzle(NamedTuple):
    reading: Reading
    source: str | None = None  # a picture's file, or one of several files
    photo: "Photo | None" = None


def puzzles_in(sources: Sequence[str], box: sudoku.Box, faults: list[str]) -> Generator[Puzzle, None, None]:
    """A source that cannot be read, or read to its end, adds a line to `faults`, and does not hold up the next."""
    if not sources and sys.stdin.isatty():
        faults.append("give a file, a picture or a puzzle, or send puzzles to standard input")
        return
    for source in _unfolded(sources or ["-"], faults):
        clashes: list[str] = []
        try:
            if is_picture(source):
                yield from _pictured(source, box)
            else:
                name = source if len(sources) > 1 and os.path.exists(source) else None  # noqa: PTH110
                for grid in _typed(source, box, functools.partial(_note_first, clashes)):
                    yield Puzzle(Reading.typed(grid, box), name)
        except (sudoku.PuzzleError, OSError) as error:
            clashes.append(f"{source}: {error.strerror}" if isinstance(error, OSError) else str(error))
        finally:
            faults += clashes


def _note_first(clashes: list[str], error: sudoku.PuzzleError) -> None:
    clashes[:] = clashes or [str(error)]


def _unfolded(sources: Sequence[str], faults: list[str]) -> Iterator[str]:
    for source in sources:
        try:
            yield from map(str, pictures_in(Path(source))) if os.path.isdir(source) else [source]  # noqa: PTH112
        except ValueError as error:
            faults.append(str(error))


def _typed(source: str, box: sudoku.Box, on_clash: Callable[[sudoku.PuzzleError], None]) -> Iterator[Tensor]:
    stream: str | BinaryIO = sys.stdin.buffer if source == "-" else source
    # os.path.exists, unlike Path.exists, answers for a name that is too long to be a file's.
    is_named = _LOOKS_LIKE_A_FILE.search(source.translate(_BLANK_LETTERS)) and not LINK.match(source)
    if not (source == "-" or os.path.exists(source) or is_named):  # noqa: PTH110
        if LINK.match(source) and not re.search(r"[\d._*xXoO-]{40}", unquote(source)):
            raise sudoku.PuzzleError(f"{source}: links are not opened, and this one does not spell out its 81 cells")
        stream = io.BytesIO(os.fsencode(source))
        stream.name = "the argument"
    if box == (3, 3):
        yield from (grid for (grid,) in sudoku.stream_puzzles(stream, 1, on_clash=on_clash))
        return
    with io.TextIOWrapper(
        Path(stream).open("rb") if isinstance(stream, str) else stream, "utf-8-sig", "replace"
    ) as text:
        lines = iter(functools.partial(text.readline, _LONGEST_LINE), "")
        yield from small_puzzles(lines, box, getattr(text, "name", "<stream>"), on_clash)


def _pictured(source: str, box: sudoku.Box) -> Iterator[Puzzle]:
    from ...tasks.sudoku.photo import read_puzzles_in  # and with it OpenCV and SciPy

    if box != (3, 3):
        raise sudoku.PuzzleError(f"{source}: pictures are read as 9 × 9, and this model takes smaller puzzles")
    found = read_puzzles_in(source)
    for number, (reading, photo) in enumerate(found, 1):
        yield Puzzle(reading, source if len(found) == 1 else f"{source}, grid {number} of {len(found)}", photo)
