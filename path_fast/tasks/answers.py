"""What a solver asks of a task: to read what users have, to show it to a model, and to judge what comes back."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Source = Any  # text, a path, a grid or a picture, or any iterable of them
OnFault = Callable[[str], object]
_ROW = re.compile(r"[\d. ]{9}")  # of a grid that comes as a list of strings


class Verdict(NamedTuple):
    name: str
    reason: str
    solved: bool | None = False  # None where nothing here knows the puzzle's rule
    cells: tuple[int, ...] = ()  # that the reason speaks of

    @property
    def headline(self) -> str:
        if self.name == "solved" or self.solved is None:
            return self.name
        return f"{'solved' if self.solved else 'NOT solved'}, {self.name}"


class Cost(NamedTuple):
    steps: int = 0  # supervision steps
    guesses: int | None = None  # of a search
    flops: int | None = None  # of thinking, in a model that has a Thinker


class Attempt(NamedTuple):
    """What a model made of one puzzle."""

    outputs: Tensor  # a picture or a row of tokens for each start, on the CPU
    chosen: int  # by the model alone
    cost: Cost
    grids: Tensor | None  # the format's reading of each


class Puzzle(Protocol):
    @property
    def key(self) -> bytes:
        """It seeds the puzzle's noise, which so depends neither on its name nor on its neighbours."""

    @property
    def is_worth_solving(self) -> bool: ...


class Answer:
    """`number` counts from 1, and `source` names a file. `grid` is None for a puzzle that is only a picture."""

    grid: Tensor | None = None

    def __init__(self, number: int, source: str | None, verdict: Verdict, cost: Cost) -> None:
        self.number, self.source, self.verdict, self.cost = number, source, verdict, cost

    @property
    def solved(self) -> bool | None:
        return self.verdict.solved

    @property
    def picture(self) -> Image.Image | None:
        return None

    def __repr__(self) -> str:
        title, (steps, guesses, flops) = f"puzzle {self.number}: {self.verdict.headline}", self.cost
        if guesses is not None and flops is not None:
            title += f" (steps: {steps}, guesses: {guesses}, GFLOP: {flops / 1e9:.3g})"
        return "\n".join([title, *self._body(), self.verdict.reason])

    def _body(self) -> list[str]:
        return [] if self.source is None else [f"from {self.source}"]

    def _repr_png_(self) -> bytes | None:
        """A notebook shows this."""
        if (picture := self.picture) is None:
            return None
        picture.save(file := io.BytesIO(), "PNG")
        return file.getvalue()


class Format(ABC):
    """The way of one kind of puzzle into a model, and out again."""

    read: Callable[[Tensor], Tensor] | None = None  # from a batch of outputs to grids
    checks_puzzles = False  # one that is worth solving then has a solution, for its clues as they are shown

    @abstractmethod
    def puzzles_in(self, source: Any, on_fault: OnFault | None, is_named: bool) -> Iterator[Any]:
        """Of one source. `on_fault` hears of faults that do not end it, and `is_named` asks for its name in answers."""

    @abstractmethod
    def shown(self, puzzles: list[Any], noise: list[torch.Generator]) -> Tensor:
        """As the model takes them."""

    @abstractmethod
    def answer(self, number: int, puzzle: Any, attempt: Attempt | None) -> Answer:
        """There is no attempt at a puzzle that is not worth solving."""


def single_sources(source: Source) -> Iterator[Any]:
    """Nested lists of numbers become a tensor, as an array does. Any other iterable is read as it is needed."""
    if isinstance(source, str | os.PathLike | Image.Image | Tensor):
        yield source
    elif isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2:] == (3,):
        yield Image.fromarray(source)
    elif isinstance(source, np.ndarray) or _holds_numbers(source):
        try:
            yield torch.tensor(np.array(_with_zeros(source)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"a grid holds whole numbers, in rows of one length: {error}") from None
    elif (
        isinstance(source, list | tuple)
        and source
        and all(isinstance(row, str) and _ROW.fullmatch(row) for row in source)
    ):
        yield "\n".join([*source, ""])
    elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | dict | io.IOBase):
        yield from (one for each in source for one in single_sources(each))
    else:
        raise TypeError(f"a puzzle is text, a path, a grid or a picture, and this is a {type(source).__name__}")


def _holds_numbers(source: object) -> bool:
    if not (isinstance(source, list | tuple) and source):
        return False
    return source[0] is None or isinstance(source[0], Number) or _holds_numbers(source[0])


def _with_zeros(cells: Any) -> Any:
    return [*map(_with_zeros, cells)] if isinstance(cells, list | tuple) else 0 if cells is None else cells
