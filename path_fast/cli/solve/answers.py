"""What `path-fast solve` prints and saves for a puzzle."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ..._files import writing
from ...tasks._images import to_picture
from ...tasks.sudoku import Box
from ..options import refusing


class Attempt(NamedTuple):
    """What a model made of one puzzle."""

    grids: Tensor  # of each start, as the judge reads its picture if there is one
    chosen: int  # by the model alone
    steps: int
    image: Tensor | None = None  # a symbolic model paints none
    guesses: int | None = None  # these three come from a search
    flops: int | None = None  # of its thinking
    reread: Tensor | None = None


class Answer(NamedTuple):
    number: int
    box: Box
    puzzle: Tensor
    attempt: Attempt
    obedient: Tensor  # which starts obey the rules
    photo: Any = None
    doubts: Sequence[str] = ()  # about the photo's reading, which keep it from counting as solved

    @property
    def solved(self) -> bool:
        return bool(self.obedient[self.attempt.chosen]) and not self.doubts

    def as_json(self, saved: dict[str, str], check: bool) -> str:
        attempt = self.attempt
        fields: dict[str, object] = {"puzzle": _text(self.puzzle), "solution": _text(attempt.grids[attempt.chosen])}
        fields |= {"solved": self.solved, "steps": attempt.steps}
        fields |= {} if attempt.guesses is None else {"guesses": attempt.guesses, "flops": attempt.flops}
        fields |= {} if self.photo is None else {"doubts": self.doubts, "reread": self._reread()}
        fields |= {"rule_checked": self._passed()} if check else {}
        return json.dumps(fields | saved)

    def as_text(self, check: bool) -> str:
        attempt, (height, width) = self.attempt, self.box
        title = f"puzzle {self.number}: {'solved' if self.solved else 'NOT solved'}"
        if attempt.guesses is not None and attempt.flops is not None:
            title += f" (steps: {attempt.steps}, guesses: {attempt.guesses}, GFLOP: {attempt.flops / 1e9:.3g})"
        rows = zip(
            *(grid.view(-1, height, width).tolist() for grid in (self.puzzle, attempt.grids[attempt.chosen])),
            strict=True,
        )
        lines = [title, *(f"{_spaced(left)}   |   {_spaced(right)}" for left, right in rows)]
        if self.photo is not None:
            lines += ["on the left are the clues as they were read from the photo", *self.doubts]
            lines += [f"the clue in row {row}, column {column} was unclear: check it" for row, column in self._reread()]
        if check and self._passed() and not self.obedient[attempt.chosen]:
            lines.append(f"a rule check finds that another start solved it: {self._passed()}")
        return "\n".join([*lines, ""])

    def save(self, folder: Path) -> dict[str, str]:
        image = self.attempt.image
        assert image is not None
        # The checksum keeps a later run into the same folder from replacing a different picture.
        pictures = {"picture": (f"{zlib.crc32(image.numpy().tobytes()):08x}.png", to_picture(image))}
        if self.photo is not None:
            drawn = self.photo.with_answer(image, self.attempt.reread)
            pictures["photo"] = (f"{zlib.crc32(drawn.tobytes()):08x}-photo.jpg", drawn)
        saved = {}
        for key, (name, picture) in pictures.items():
            saved[key] = str(path := folder / f"{self.number:04d}-{name}")
            with refusing(OSError, about="--out"):
                if not path.is_file():  # it is this very picture, unless somebody has worked on it since
                    with writing(path) as staged:
                        picture.save(staged, quality=90)
        return saved

    def _passed(self) -> str | None:
        return next(map(_text, self.attempt.grids[self.obedient]), None)

    def _reread(self) -> list[list[int]]:
        return [] if self.attempt.reread is None else (self.attempt.reread.view(9, 9).nonzero() + 1).tolist()


def _text(grid: Tensor) -> str:
    return "".join(map(str, grid.tolist()))


def _spaced(boxes: list[list[int]]) -> str:
    return "  ".join(" ".join(str(digit or ".") for digit in box) for box in boxes)
