"""How `path-fast solve` was asked to solve, and what every kind of solver has in common."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ...engine.breadth import Choice
from .answers import Attempt

Solver = Callable[[Iterator[Tensor]], Iterator[list[Attempt]]]  # from batches of grids


class Request(NamedTuple):
    schedule: str | None
    steps: int | None
    n_sup: int | None
    sampler: str | None
    guidance: float | None
    seed: int
    breadth: int
    choose: Choice
    puzzle_id: int | None
    out: Path | None
    animate: Path | None

    def refuse(self, *flags: str, because: str) -> None:
        if given := [flag for flag in flags if getattr(self, flag.replace("-", "_")) is not None]:
            raise ValueError(f"--{given[0]} is for {because}")

    def generators(self, puzzles: Tensor) -> list[torch.Generator]:
        """A puzzle gets the same noise wherever it stands in its file."""
        return [torch.Generator().manual_seed(zlib.crc32(puzzle.numpy().tobytes(), self.seed)) for puzzle in puzzles]
