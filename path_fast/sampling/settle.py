"""Thinking until each puzzle has settled, in a batch that waiting puzzles keep full."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..engine.padding import think_padded
from ..reference import State, Thinker
from .schedule import Adaptive

Tag = TypeVar("Tag")
Given = TypeVar("Given")
Made = TypeVar("Made")


class Settled(NamedTuple, Generic[Tag]):
    """The outcome for one arriving batch."""

    tag: Tag
    logits: Tensor  # (batch, tokens, out_features)
    steps: Tensor  # (batch,) on the CPU: how long each puzzle thought, and 0 while it still does


class _Rows(NamedTuple):
    c: Tensor
    y: Tensor
    z: Tensor
    batch: Tensor  # these three are on the CPU: which arrival a row came with, its place there, and its steps so far
    place: Tensor
    steps: Tensor

    def select(self, rows: Tensor | slice) -> "_Rows":
        return _Rows(*(field[rows] for field in self))


def failing_last(process: Callable[[Iterable[Given]], Iterator[Made]], arrivals: Iterable[Given]) -> Iterator[Made]:
    """`process` reads ahead. If an arrival fails, those before it still give their results, and then it is raised."""
    failures: list[Exception] = []

    def until_one_fails() -> Iterator[Given]:
        try:
            yield from arrivals
        except Exception as error:
            failures.append(error)

    yield from process(until_one_fails())
    if failures:
        raise failures[0]


def settle(thinker: Thinker, arrivals: Iterable[tuple[Tag, Tensor]], schedule: Adaptive) -> Iterator[Settled[Tag]]:
    """Think about batches of `c` and yield them in order. As many rows think at a time as the largest batch has.

    No puzzle stays longer than `max_n_sup` steps, which bounds how many batches can pile up behind it.
    """
    source = enumerate(arrivals)
    unfinished: deque[Settled[Tag]] = deque()
    queue: list[_Rows] = []  # the thinking rows first, then the waiting ones
    width = yielded = 0
    while True:
        while sum(len(rows.c) for rows in queue) < max(1, width) and (arrival := next(source, None)):
            number, (tag, c) = arrival
            width, place = max(width, len(c)), torch.arange(len(c))
            y, z = thinker.initial_state(c)
            if len(c) > 0:
                queue.append(_Rows(c, y, z, torch.full_like(place, number), place, torch.zeros_like(place)))
            logits = c.new_empty(*c.shape[:2], len(thinker.lm_head.weight))
            unfinished.append(Settled(tag, logits, torch.zeros_like(place)))
        while unfinished and unfinished[0].steps.all():
            yield unfinished.popleft()
            yielded += 1
        if not unfinished:
            return

        everyone = _Rows(*map(torch.cat, zip(*queue, strict=True)))
        rows, logits, change = _step(thinker, everyone.select(slice(width)), width)
        done = (change < schedule.tolerance) | (rows.steps >= schedule.max_n_sup)
        for number in rows.batch[done].unique().tolist():
            outcome, leaving = unfinished[number - yielded], done & (rows.batch == number)
            outcome.logits[rows.place[leaving]], outcome.steps[rows.place[leaving]] = (
                logits[leaving],
                rows.steps[leaving],
            )
        queue = [rows.select(~done), everyone.select(slice(width, None))]


def _step(thinker: Thinker, rows: _Rows, width: int) -> tuple[_Rows, Tensor, Tensor]:
    """One supervision step, its logits, and for each row the largest RMS change of a token of y, whose RMS is 1."""
    logits, (y, z) = think_padded(thinker, rows.c, State(rows.y, rows.z), width)
    change = torch.linalg.vector_norm(y - rows.y, dim=2, dtype=torch.float32).amax(1) / y.shape[2] ** 0.5
    return rows._replace(y=y, z=z, steps=rows.steps + 1), logits, change.cpu()
