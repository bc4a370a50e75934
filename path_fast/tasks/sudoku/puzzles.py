"""The puzzles in what users have: text, links, files, grids and pictures."""

import functools
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import unquote

from PIL import Image
from torch import Tensor

from .._images import is_picture
from ..answers import OnFault
from ..formats import rows_of
from ._geometry import Box
from ._lines import LINK
from ._reader import stream_puzzles
from ._rules import PuzzleError
from ._small import small_puzzles
from .reading import Reading

if TYPE_CHECKING:
    from .photo import Photo

_LOOKS_LIKE_A_FILE = re.compile(r"[^\W\d_]{2}")  # no puzzle has two letters in a row, unless they are its blanks
_LONGEST_LINE = 10_000
_BLANK_LETTERS = str.maketrans("xXoO", "0000")


class Puzzle:
    """`source` is a picture's file, or one of several files."""

    def __init__(
        self,
        clues: Tensor,
        box: Box,
        source: str | None = None,
        seen: Reading | None = None,
        photo: "Photo | None" = None,
    ) -> None:
        self.clues, self.box, self.source, self._reading, self.photo = clues, box, source, seen, photo

    @property
    def reading(self) -> Reading:
        """It is counted late, so that of several processes only the one that solves it does."""
        self._reading = self._reading or Reading.typed(self.clues, self.box)
        return self._reading

    @property
    def key(self) -> bytes:
        return self.clues.numpy().tobytes()

    @property
    def is_worth_solving(self) -> bool:
        return self.reading.is_worth_solving


def puzzles_in(source: Any, box: Box, on_fault: OnFault | None, is_named: bool) -> Iterator[Puzzle]:
    """A puzzle whose clues clash gets its verdict. `on_fault` also hears of the first."""
    if isinstance(source, Tensor):
        side = box[0] * box[1]
        if len(grids := rows_of(source, side**2)) and not 0 <= grids.min() <= grids.max() <= side:
            raise PuzzleError(f"a grid holds only the digits 1 to {side}, and 0 for a blank")
        yield from (Puzzle(grid.clone(), box) for grid in grids)
    elif isinstance(source, Image.Image):
        yield from _pictured(source, "the picture", box)
    elif "\n" not in (text := os.fspath(source)) and is_picture(text):
        yield from _pictured(text, text, box)
    else:
        listeners = [on_fault] if on_fault else []
        name = text if is_named and os.path.exists(text) else None  # noqa: PTH110
        grids_read = _typed(
            text, isinstance(source, os.PathLike), box, lambda error: listeners and listeners.pop()(str(error))
        )
        yield from (Puzzle(grid, box, name) for grid in grids_read)


def _typed(source: str, is_path: bool, box: Box, on_clash: Callable[[PuzzleError], Any]) -> Iterator[Tensor]:
    stream: str | BinaryIO = sys.stdin.buffer if source == "-" else source
    # os.path.exists, unlike Path.exists, answers for a name that is too long to be a file's.
    is_named = _LOOKS_LIKE_A_FILE.search(source.translate(_BLANK_LETTERS)) and not (
        LINK.match(source) or "\n" in source
    )
    if not (source == "-" or is_path or os.path.exists(source) or is_named):  # noqa: PTH110
        if LINK.match(source) and not re.search(r"[\d._*xXoO-]{40}", unquote(source)):
            raise PuzzleError(f"{source}: links are not opened, and this one does not spell out its 81 cells")
        stream = io.BytesIO(os.fsencode(source))
        stream.name = "the argument"
    if box == (3, 3):
        yield from (grid for (grid,) in stream_puzzles(stream, 1, on_clash=on_clash))
        return
    with io.TextIOWrapper(
        Path(stream).open("rb") if isinstance(stream, str) else stream, "utf-8-sig", "replace"
    ) as text:
        lines = iter(functools.partial(text.readline, _LONGEST_LINE), "")
        yield from small_puzzles(lines, box, getattr(text, "name", "<stream>"), on_clash)


def _pictured(source: str | Image.Image, name: str, box: Box) -> Iterator[Puzzle]:
    from .photo import read_puzzles_in  # and with it OpenCV and SciPy

    if box != (3, 3):
        raise PuzzleError(f"{name}: pictures are read as 9 × 9, and this model takes smaller puzzles")
    found = read_puzzles_in(source, name)
    for number, (reading, photo) in enumerate(found, 1):
        yield Puzzle(reading.clues, box, name + f", grid {number} of {len(found)}" * (len(found) > 1), reading, photo)
