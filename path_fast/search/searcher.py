"""One puzzle's policy, as a coroutine that asks for thinks. Each says when it is to end, so that many share a batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..engine.session import Session, Slot

ROUNDS_A_TURN = 2  # after one, a guess has not spread far enough to choose the next


class Until(NamedTuple):
    """A think ends with the first turn that meets any of these."""

    turns: float = 1
    alarm: float = math.inf  # the log-odds of a dead end are above it,
    cleared: float = -math.inf  # or below this
    tolerance: float = 0  # no token of y has moved by so much
    confidence: float = math.inf  # it is surer than this of an answer that keeps what is given, and sees no dead end
    repeats: float = 0  # for that, the answer must also have stood for so many turns before
    stalls_from: float = math.inf  # from this turn on: it is not sure, and the turn has hardly lessened its doubt


class Request(NamedTuple):
    c: Any  # (tokens, hidden), or what the batch's `embed` makes that of
    state: Slot
    until: Until = Until()
    given: Any = -1  # (tokens,) outputs that an answer has to keep, and −1 elsewhere
    guessed: np.ndarray | None = None  # which of them are guesses, for those who watch


class Thought(NamedTuple):
    """A row of the `Readout` with which a think has ended."""

    logits: np.ndarray
    answer: np.ndarray
    likeliest: np.ndarray
    runner_up: np.ndarray
    dead_end: float
    confidence: float
    is_confirmed: bool  # it has ended by `Until.confidence`
    turns: int
    state: Slot


Turns = Generator[list[Request], list[Thought], None]


class Searcher(ABC):
    """`requests` are its next thinks, which run side by side, and none when it has ended. `logits` is its answer."""

    logits: np.ndarray
    session: Session
    rounds_a_turn = ROUNDS_A_TURN  # or a supervision step, if that has fewer

    def __init__(self, budget: int) -> None:
        """`budget` is in supervision steps."""
        self.budget, self.turns, self.guesses = budget, 0, 0
        self.requests: list[Request] = []

    def begin(self, session: Session) -> None:
        self.session, self._h_cycles = session, session.thinker.h_cycles
        self.rounds = min(self.rounds_a_turn, self._h_cycles)
        self.most_turns, self._search = self.budget * self._h_cycles // self.rounds, self._turns()
        self._ask(next(self._search))

    @property
    def steps(self) -> int:
        return self.steps_after(self.turns)

    def steps_after(self, turns: int) -> int:
        return turns and -(-turns * self.rounds // self._h_cycles)

    def receive(self, thoughts: list[Thought]) -> None:
        self.turns += sum(thought.turns for thought in thoughts)
        try:
            self._ask(self._search.send(thoughts))
        except StopIteration:
            self.requests = []
        if not self.requests:  # it may wait long for an earlier puzzle, and need keep neither slots nor readouts
            self._search.close()
            self.logits = self.logits.copy()

    def _ask(self, requests: list[Request]) -> None:
        share = (self.most_turns - self.turns) // len(requests)
        self.requests = [
            each if each.until.turns <= share else each._replace(until=each.until._replace(turns=share))
            for each in (requests if share else ())
        ]

    @abstractmethod
    def _turns(self) -> Turns:
        """It is dropped at any `yield` once the budget is spent."""


class Settling(Searcher):
    """No search: one think, until its state has stopped moving."""

    rounds_a_turn = 2**31

    def __init__(self, c: Tensor, budget: int, tolerance: float) -> None:
        super().__init__(budget)
        self.c, self.until = c, Until(math.inf, tolerance=tolerance)

    def _turns(self) -> Turns:
        (thought,) = yield [Request(self.c, self.session.start(), self.until)]
        self.logits = thought.logits
