"""What a task's pictures are like, so that a model is not trusted with others. It takes no rule, only examples.

The cells of a task's puzzles lie close to a few principal components, and so do their changes from puzzle to solution.
A board of another size, a photo or a wall that has moved lies far from those.
"""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from .._companions import FAMILIAR
from ..reference.weight_files import checksums, read_weights
from . import cells
from .data import Data
from .protocol import PictureTask, Task

_SAMPLE_SIZE, _FEWEST = 200, 20  # pairs
_CELL = 8  # pixels
_UNEXPLAINED, _MOST_COMPONENTS = 0.005, 40  # of the variance
_SLACK = 1.5  # times the distance of the oddest example
_RESAMPLED, _PAINTED = 0.035, 0.15  # the distance that scaling and JPEG add to a puzzle, and a Painter to one cell


class Span(NamedTuple):
    """A box along the principal components of some cells. Distances from it are RMS, where white is 1."""

    mean: Tensor  # (values,)
    components: Tensor  # (count, values)
    bounds: Tensor  # (2, count)
    oddest: Tensor  # (2,): of the pictures that were kept out, the largest mean distance and that of one cell

    @classmethod
    def of(cls, pictures: Tensor) -> "Span":
        """From (pictures, cells, values)."""
        held_out, fitted = pictures[: len(pictures) // 4], pictures[len(pictures) // 4 :].flatten(0, 1)
        centred = fitted - (mean := fitted.mean(0))
        variances, vectors = torch.linalg.eigh(centred.T @ centred)
        count = int((variances.cumsum(0) > _UNEXPLAINED * variances.sum()).sum().clamp(1, _MOST_COMPONENTS))
        components = vectors[:, -count:].T
        span = cls(mean, components, torch.stack((centred @ components.T).aminmax(dim=0)), mean[:0])
        distances = span.distances(held_out)
        return span._replace(oddest=torch.stack([distances.mean(1).max(), distances.max()]))

    def distances(self, values: Tensor) -> Tensor:
        centred = values - self.mean
        return (centred - (centred @ self.components.T).clamp(*self.bounds) @ self.components).square().mean(-1).sqrt()


class Familiar(NamedTuple):
    grid: int
    puzzles: Span
    changes: Span
    least_detail: float  # of any puzzle. A blank or a blur has less

    @classmethod
    def of(cls, task: Task, data: Data) -> "Familiar | None":
        if not isinstance(task, PictureTask) or hasattr(task, "objects"):
            return None
        grid = task.layout.grid
        puzzles, solutions = (_cells(pictures, grid) for pictures in task.sample(data, _SAMPLE_SIZE))
        if len(puzzles) < _FEWEST:
            return None
        return cls(grid, Span.of(puzzles), Span.of(solutions - puzzles), float(_detail(puzzles).min()))

    @classmethod
    def load(cls, folder: Path) -> "Familiar | None":
        if not (file := folder / FAMILIAR).is_file():
            return None
        stored = read_weights(file)
        try:
            puzzles, changes = (Span(*(stored[f"{span}.{name}"] for name in Span._fields)) for span in cls._fields[1:3])
            return cls(int(stored["grid"]), puzzles, changes, float(stored["least_detail"]))
        except KeyError as error:
            raise ValueError(f"{file} lacks {error}") from None

    def save(self, folder: Path) -> None:
        tensors = {"grid": torch.tensor(self.grid), "least_detail": torch.tensor(self.least_detail)}
        for span in self._fields[1:3]:
            tensors |= {f"{span}.{name}": each.contiguous() for name, each in getattr(self, span)._asdict().items()}
        save_file(tensors, folder / FAMILIAR, checksums(tensors))

    def why_unlike(self, puzzle: Tensor) -> str | None:
        own = _cells(puzzle[None], self.grid)
        if self.puzzles.distances(own).mean() > _SLACK * self.puzzles.oddest[0] + _RESAMPLED:
            return "its lines, colours or number of cells are those of no training puzzle"
        return "it has far less detail than any training puzzle" if _detail(own) < self.least_detail / 3 else None

    def keeps(self, puzzle: Tensor, answer: Tensor) -> bool:
        """Whether the answer changes each cell only as solutions do."""
        changes = _cells((answer.float().cpu() - puzzle)[None], self.grid)
        return bool(self.changes.distances(changes).max() <= self.changes.oddest[1] + _PAINTED)


def _cells(pictures: Tensor, grid: int) -> Tensor:
    """(pictures, cells, values)."""
    side = grid * min(_CELL, pictures.shape[-1] // grid)
    return cells.split(F.adaptive_avg_pool2d(pictures, side), grid).flatten(2)


def _detail(values: Tensor) -> Tensor:
    return values.flatten(1).std(1)
