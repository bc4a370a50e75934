"""Many searches in one batch, which waiting puzzles keep full."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..engine.padding import think_padded
from ..reference import State, Thinker
from .readouts import Readout
from .searcher import Glimpse, Searcher, Thought, rounds_a_turn

Tag = TypeVar("Tag")
MOST_HELD_BACK = 256  # batches that wait for an earlier one's answer


class Found(NamedTuple, Generic[Tag]):
    """The ended searches of one arriving batch."""

    tag: Tag
    searchers: Sequence[Searcher]

    @property
    def logits(self) -> Tensor:
        return torch.stack([each.logits for each in self.searchers]) if self.searchers else torch.empty(0)

    @property
    def steps(self) -> Tensor:
        return torch.tensor([each.steps for each in self.searchers], dtype=torch.int64)

    @property
    def guesses(self) -> Tensor:
        return torch.tensor([each.guesses for each in self.searchers], dtype=torch.int64)


def run(
    thinker: Thinker,
    arrivals: Iterable[tuple[Tag, Sequence[Searcher]]],
    readout: Readout,
    watch: Callable[[Glimpse], object] | None = None,
) -> Iterator[Found[Tag]]:
    """Yield the batches in order. As many puzzles think at a time as the largest has, and one that ends makes room."""
    source, width, unfinished = iter(arrivals), 1, deque[Found[Tag]]()
    queue: list[tuple[int, Searcher]] = []  # numbered puzzles: the thinking ones first, then the waiting ones
    numbers = itertools.count()
    while True:
        while unfinished and not any(searcher.request for searcher in unfinished[0].searchers):
            yield unfinished.popleft()
        if len(queue) < width and len(unfinished) < MOST_HELD_BACK and (arrival := next(source, None)):
            unfinished.append(batch := Found(*arrival))
            queue += [(next(numbers), searcher) for searcher in batch.searchers]
            width = max(width, len(batch.searchers))
            continue
        if not unfinished:
            return
        thoughts = _take_turn(thinker, readout, [searcher for _, searcher in queue[:width]], width)
        for (number, searcher), thought in zip(queue, thoughts, strict=False):
            guessed, guesses = searcher.guessed, searcher.guesses
            searcher.receive(thought)
            if watch:
                watch(Glimpse(number, thought.logits, guessed, searcher.steps, guesses))
        queue = [entry for entry in queue if entry[1].request]


def _take_turn(thinker: Thinker, readout: Readout, searchers: list[Searcher], width: int) -> Iterator[Thought]:
    requests = (searcher.request for searcher in searchers)
    c, y, z = map(torch.stack, zip(*((c, *state) for c, state in filter(None, requests)), strict=True))
    logits, state = think_padded(thinker, c, State(y, z), width, rounds_a_turn(thinker))
    logits = logits[:, searchers[0].skipped :]
    beliefs, confidences, dead_ends = (part.cpu() for part in readout(logits.float(), state.y))
    rows = zip(logits, beliefs, beliefs.argmax(2), confidences.tolist(), *state, dead_ends.tolist(), strict=True)
    for own, belief, answer, confidence, y, z, dead_end in rows:
        # Copies: a search keeps some thoughts for long, and a view would keep its whole batch.
        yield Thought(own.clone(), belief, answer, confidence, State(y.clone(), z.clone()), dead_end)
