"""The formats for any task: pictures as they are, and rows of tokens. Neither knows a rule."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ._images import open_picture, pictures_in, to_picture, to_pictures
from .answers import Answer, Attempt, Format, OnFault, Verdict
from .data import DataError
from .familiar import Familiar
from .protocol import PictureTask, SymbolTask

_UNCHECKED = "the model's answer; no rule has checked it"


class Given(NamedTuple):
    values: np.ndarray  # pixels as bytes, or tokens
    source: str | None = None
    picture: Any = None  # in its own size

    @property
    def is_worth_solving(self) -> bool:
        return True

    @property
    def key(self) -> bytes:
        return self.values.tobytes()


class PaintedAnswer(Answer):
    def __init__(self, number: int, puzzle: Given, attempt: Attempt, verdict: Verdict, task: PictureTask) -> None:
        super().__init__(number, puzzle.source, verdict, attempt.cost)
        self._painted, self._puzzle, self._task = to_picture(attempt.outputs[attempt.chosen]), puzzle.picture, task

    @property
    def picture(self) -> Image.Image:
        return self._task.put_back(self._painted, self._puzzle)


class PictureFormat(Format):
    """A picture that is unlike the `familiar` ones is refused, unless it is to be painted `anyway`."""

    def __init__(self, task: PictureTask, familiar: Familiar | None, anyway: bool) -> None:
        self.task, self.familiar, self.anyway = task, familiar, anyway

    def puzzles_in(self, source: Any, on_fault: OnFault | None, is_named: bool) -> Iterator[Given]:
        if isinstance(source, Tensor):
            raise DataError(f"this model takes pictures, got {source.dtype} {tuple(source.shape)}")
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        picture = open_picture(source, name or "the picture")
        pixels = self.task.taken(picture)
        if self.familiar and not self.anyway and (cause := self.familiar.why_unlike(torch.from_numpy(pixels) / 255)):
            unlike = f"{name or 'the picture'} is unlike the pictures that the model knows"
            raise DataError(f"{unlike}: {cause}. --anyway paints it")
        yield Given(pixels, name, picture)

    def shown(self, puzzles: list[Given], noise: list[torch.Generator]) -> Tensor:
        return torch.from_numpy(np.stack([puzzle.values for puzzle in puzzles])) / 255

    def answer(self, number: int, puzzle: Given, attempt: Attempt | None) -> Answer:
        assert attempt is not None
        verdict, image = Verdict("painted", _UNCHECKED, None), attempt.outputs[attempt.chosen, None]
        if self.familiar and not self.task.keeps(self.familiar, self.shown([puzzle], []), image)[0]:
            verdict = Verdict("puzzle changed", "it changes the puzzle")
        return PaintedAnswer(number, puzzle, attempt, verdict, self.task)


class TokenAnswer(Answer):
    grid: Tensor

    def _body(self) -> list[str]:
        return [" ".join(map(str, row.tolist())) for row in self.grid.split(math.isqrt(len(self.grid)))]


class TokenFormat(Format):
    def __init__(self, task: SymbolTask) -> None:
        self.task, self.length = task, task.tokens + (task.puzzle_ids > 1)

    def puzzles_in(self, source: Any, on_fault: OnFault | None, is_named: bool) -> Iterator[Given]:
        rows = rows_of(source, self.length)
        if len(rows) and not 0 <= rows.min() <= rows[:, -self.task.tokens :].max() < self.task.vocabulary:
            raise DataError(f"this model's tokens are 0 to {self.task.vocabulary - 1}")
        return map(Given, rows.numpy())

    def shown(self, puzzles: list[Given], noise: list[torch.Generator]) -> Tensor:
        return torch.from_numpy(np.stack([puzzle.values for puzzle in puzzles]))

    def answer(self, number: int, puzzle: Given, attempt: Attempt | None) -> Answer:
        assert attempt is not None
        answer = TokenAnswer(number, None, Verdict("answered", _UNCHECKED, None), attempt.cost)
        answer.grid = attempt.outputs[attempt.chosen]
        return answer


def rows_of(grids: Any, cells: int) -> Tensor:
    """One grid or many, flat or square, as (grids, cells) on the CPU."""
    square = (math.isqrt(cells),) * 2
    if (
        not isinstance(grids, Tensor)
        or grids.is_floating_point()
        or not (grids.shape[-1:] == (cells,) or grids.shape[-2:] == square)
    ):
        found = f"{grids.dtype} {tuple(grids.shape)}" if isinstance(grids, Tensor) else f"a {type(grids).__name__}"
        raise DataError(f"this model takes grids of {cells} whole numbers, got {found}")
    return grids.reshape(-1, cells).long().cpu()


def unfolded(source: Any) -> Iterator[Any]:
    """A folder stands for the pictures in it, and a tensor of floats for those that it holds."""
    if isinstance(source, Tensor) and source.is_floating_point() and source.ndim > 2 and source.shape[-3] in (1, 3):
        yield from to_pictures(source)
    elif isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112
        yield from pictures_in(Path(source))
    else:
        yield source
