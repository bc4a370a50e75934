"""Reads 4 × 4 and 6 × 6 puzzles: a line for each puzzle, or for each row."""

import re
from collections.abc import Callable, Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ._geometry import Box, units
from ._lines import BLANKS
from ._rules import PuzzleError

_SEPARATORS = re.compile(r"""[\s,;|"'\[\]]+""")
_NO_CELLS = re.compile(r"\s*(#.*|[\s,;|]*|[-+=|\s]*[+=][-+=|\s]*|[^\W\d_]{2,}\D*\d*\W*)")  # comments, rules, titles


def small_puzzles(
    lines: Iterable[str], box: Box, source: str, on_clash: Callable[[PuzzleError], None]
) -> Iterator[Tensor]:
    """Each as (cells,), with 0 for a blank."""
    side, held, number = box[0] * box[1], "", 0
    is_cells = re.compile(f"[1-{side}{re.escape(BLANKS)}]+").fullmatch
    found_any = False
    for number, line in enumerate(lines, 1):
        words, fields = _SEPARATORS.split(line.strip()), re.split("[,;\t]", line.rstrip("\r\n"))
        whole = [word for word in words if len(word) == side**2 and is_cells(word)]  # a solution may follow it
        is_sheet = len(fields) in (side, side**2) and (held or any(words))
        cells = whole[0] if whole else "".join([field.strip(' "') or "0" for field in fields] if is_sheet else words)
        if not is_cells(cells) and _NO_CELLS.fullmatch(line.strip()):
            continue
        if not is_cells(cells) or len(cells) not in ((side,) if held else (side, side**2)):
            expected = (
                f"{side} × {side} puzzles: a line of {side**2} cells, or {side} rows of {side}, with 0 for a blank"
            )
            raise PuzzleError(f"{source}, line {number}: this model takes {expected}")
        if len(held := held + cells) == side**2:
            grid, held, found_any = torch.tensor([int(cell) if cell.isdigit() else 0 for cell in held]), "", True
            if F.one_hot(grid[units(box)], side + 1)[:, :, 1:].sum(1).max() > 1:
                on_clash(PuzzleError(f"{source}, line {number}: clues clash"))
            yield grid
    if held or not found_any:
        raise PuzzleError(f"{source}, line {max(1, number)}: {'incomplete grid' if held else 'no puzzle found'}")
