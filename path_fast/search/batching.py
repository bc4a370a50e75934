"""Many puzzles' thinks in one batch, which waiting puzzles keep full.

A turn is one call of the session, and one rule over all rows. A puzzle's own code runs only when its thinks have ended.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..engine.session import Heads, Readout, Session, Slot
from ..engine.thinker import open_session
from ..reference import Thinker
from .searcher import Request, Searcher, Thought, Until

Tag = TypeVar("Tag")
MOST_HELD_BACK = 256  # batches that wait for an earlier one's answer
PROGRESS = 0.9  # a think has stalled when a turn leaves more than this share of its doubt


class Found(NamedTuple, Generic[Tag]):
    """The ended searches of one arriving batch."""

    tag: Tag
    searchers: Sequence[Searcher]

    @property
    def logits(self) -> Tensor:
        """In fp32, on the CPU."""
        return torch.from_numpy(np.array([each.logits for each in self.searchers], np.float32))

    @property
    def steps(self) -> Tensor:
        return torch.tensor([each.steps for each in self.searchers], dtype=torch.int64)

    @property
    def guesses(self) -> Tensor:
        return torch.tensor([each.guesses for each in self.searchers], dtype=torch.int64)


class Progress(NamedTuple):
    """A search in progress."""

    puzzle: int  # counted from 0 over all batches
    logits: Tensor  # (tokens, outputs): the latest belief
    guessed: Tensor  # (tokens,): which of them that belief takes on trust
    steps: int
    guesses: int


@dataclass
class _Puzzle:
    number: int
    searcher: Searcher
    thoughts: list[Any] = field(default_factory=list)  # for each of its requests; None while that still thinks
    turns_watched: int = 0
    has_ended: bool = False


class _Think(NamedTuple):
    puzzle: _Puzzle
    place: int  # among its requests
    request: Request
    slot: Slot


def run(
    thinker: Thinker,
    like: Tensor,
    heads: Heads,
    arrivals: Iterable[tuple[Tag, Sequence[Searcher]]],
    embed: Callable[[list[Any]], Tensor] = torch.stack,
    watch: Callable[[Progress], object] | None = None,
) -> Iterator[Found[Tag]]:
    """Yield the batches in order. As many rows think at a time as the largest has, or more if puzzles ask for several.

    `like` is a c of any batch. If an arrival fails, those before it still give their results, and then it is raised.
    """
    rows, source, numbers = _Rows(open_session(thinker, like, heads), embed, watch), iter(arrivals), itertools.count()
    unfinished, waiting = deque[tuple[Found[Tag], list[_Puzzle]]](), deque[_Puzzle]()
    width, failure = 1, None
    while True:
        while unfinished and all(puzzle.has_ended for puzzle in unfinished[0][1]):
            yield unfinished.popleft()[0]
        while waiting and len(rows) < width:
            rows.admit(waiting.popleft())
        if len(rows) < width and len(unfinished) < MOST_HELD_BACK and failure is None:
            try:
                arrival = next(source, None)
            except Exception as error:
                arrival, failure = None, error
            if arrival is not None:
                puzzles = [_Puzzle(next(numbers), searcher) for searcher in arrival[1]]
                unfinished.append((Found(*arrival), puzzles))
                waiting += puzzles
                width = max(width, len(puzzles))
                continue
        if not unfinished:
            break
        rows.take_turn()
    if failure is not None:
        raise failure


class _Rows:
    """The thinks that are under way: a record of each for the rule, and beside it whose it is."""

    def __init__(
        self, session: Session, embed: Callable[[list[Any]], Tensor], watch: Callable[[Progress], object] | None
    ) -> None:
        self.session, self.embed, self.watch = session, embed, watch
        tokens = (session.c.shape[1] - session.heads.skipped,)
        counts = [(name, np.int64) for name in ("source", "target", "turn", "stood")]
        outputs = [("given", np.int32, tokens), ("answer", np.int32, tokens)]
        self.records = np.empty(0, [*counts, ("doubt", float), ("until", float, (len(Until._fields),)), *outputs])
        self.thinks: list[_Think] = []  # those past the records have yet to begin

    def __len__(self) -> int:
        return len(self.thinks)

    def admit(self, puzzle: _Puzzle) -> None:
        puzzle.searcher.begin(self.session)
        self._add_requests_of(puzzle)

    def take_turn(self) -> None:
        self._begin_new_thinks()
        records, thinks = self.records, self.thinks
        readout = self.session.advance(records["source"], records["target"], thinks[0].puzzle.searcher.rounds)
        has_ended, is_confirmed = _judged(records, readout)
        if self.watch:
            self._show(self.watch, readout)
        if not has_ended.any():
            return
        self.records, self.thinks = records[~has_ended], [*itertools.compress(thinks, (~has_ended).tolist())]
        ended = has_ended.nonzero()[0]
        numbers = (
            each[ended].tolist() for each in (readout.dead_ends, readout.confidences, is_confirmed, records["turn"])
        )
        for row, *own in zip(ended.tolist(), *numbers, strict=True):
            puzzle, place, _, slot = thinks[row]
            puzzle.thoughts[place] = Thought(*(each[row] for each in readout[:4]), *own, slot)  # type: ignore[call-arg]
            if all(puzzle.thoughts):
                puzzle.searcher.receive(puzzle.thoughts)
                self._add_requests_of(puzzle)

    def _add_requests_of(self, puzzle: _Puzzle) -> None:
        requests = puzzle.searcher.requests
        puzzle.thoughts, puzzle.has_ended = [None] * len(requests), not requests
        self.thinks += [_Think(puzzle, place, each, self.session.take()) for place, each in enumerate(requests)]

    def _begin_new_thinks(self) -> None:
        if not (new := self.thinks[len(self.records) :]):
            return
        self.session.put([each.slot.index for each in new], self.embed([each.request.c for each in new]))
        records = np.empty(len(self.thinks), self.records.dtype)
        records[: -len(new)] = self.records
        records[-len(new) :] = [
            (request.state.index, slot.index, 0, 0, np.inf, request.until, request.given, -1)
            for _, _, request, slot in new
        ]
        self.records = records

    def _show(self, watch: Callable[[Progress], object], readout: Readout) -> None:
        for (puzzle, _, request, _), logits in zip(self.thinks, readout.logits, strict=True):
            puzzle.turns_watched += 1
            guessed = np.zeros(len(logits), bool) if request.guessed is None else request.guessed
            effort = (puzzle.searcher.steps_after(puzzle.turns_watched), puzzle.searcher.guesses)
            watch(Progress(puzzle.number, torch.from_numpy(logits.copy()), torch.from_numpy(guessed), *effort))


def _judged(records: np.ndarray, readout: Readout) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have met their `Until`, and which of those by its confidence. The records move on by this turn."""
    until, answers, dead_ends, given = Until(*records["until"].T), readout.answers, readout.dead_ends, records["given"]
    records["source"] = records["target"]
    records["turn"] += 1
    records["stood"] = (records["stood"] + 1) * (answers == records["answer"]).all(1)
    records["answer"] = answers

    is_sure, keeps_the_given = readout.confidences > until.confidence, ((given < 0) | (answers == given)).all(1)
    is_confirmed = is_sure & keeps_the_given & (records["stood"] >= until.repeats) & (dead_ends < 0)
    doubt = (1 - readout.likeliest).sum(1)
    has_stalled = ~is_sure & (records["turn"] >= until.stalls_from) & (doubt > PROGRESS * records["doubt"])
    records["doubt"] = np.where(is_sure, records["doubt"], doubt)

    is_decided = (dead_ends > until.alarm) | (dead_ends < until.cleared) | (readout.movements < until.tolerance)
    return is_confirmed | has_stalled | is_decided | (records["turn"] >= until.turns), is_confirmed
