"""What `path-fast solve` prints and saves for a puzzle."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..tasks import sudoku
from .options import refusing


class Searched(NamedTuple):
    guesses: int
    flops: int  # of its thinking


class Answer(NamedTuple):
    number: int
    puzzle: Tensor
    grids: Tensor  # of each start, as the judge reads its image if there is one
    obedient: Tensor  # which of them obey the rules
    chosen: int  # by the model alone
    steps: int
    image: Tensor | None = None  # a symbolic model paints none
    search: Searched | None = None

    @property
    def solved(self) -> bool:
        return bool(self.obedient[self.chosen])

    def report(self, as_json: bool, folder: Path | None, check: bool) -> str:
        """Save the picture if there is a folder, and give the text to print."""
        saved = {} if folder is None else {"picture": str(self._save(folder))}
        grid, passed = self.grids[self.chosen], next(map(sudoku.to_text, self.grids[self.obedient]), None)
        if as_json:
            grids = {"puzzle": sudoku.to_text(self.puzzle), "solution": sudoku.to_text(grid)}
            checked = {"rule_checked": passed} if check else {}
            searched = self.search._asdict() if self.search else {}
            return json.dumps({**grids, "solved": self.solved, "steps": self.steps, **searched, **checked, **saved})
        pairs = zip(self.puzzle.view(9, 9), grid.view(9, 9), strict=True)
        rows = [f"{_spaced(left)}   |   {_spaced(right)}" for left, right in pairs]
        if check and passed and not self.solved:
            rows.append(f"a rule check finds that another start solved it: {passed}")
        title = f"puzzle {self.number}: {'solved' if self.solved else 'NOT solved'}"
        if self.search:
            title += f" (steps: {self.steps}, guesses: {self.search.guesses}, GFLOP: {self.search.flops / 1e9:.0f})"
        return "\n".join([title, *rows, ""])

    def _save(self, folder: Path) -> Path:
        assert self.image is not None
        # The checksum keeps a later run into the same folder from replacing a different picture.
        path = folder / f"{self.number:04d}-{zlib.crc32(self.image.numpy().tobytes()):08x}.png"
        with refusing(OSError, about="--out"):
            if not path.is_file():  # it is this very picture, unless somebody has worked on it since
                sudoku.write_picture(self.image, path)
        return path


def _spaced(row: Tensor) -> str:
    return "  ".join(" ".join(str(digit or ".") for digit in box) for box in row.view(3, 3).tolist())
