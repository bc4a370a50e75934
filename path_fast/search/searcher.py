"""One puzzle's search, as a coroutine that asks for turns of thinking. Many of them can then share a batch."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

import torch
from torch import Tensor

from ..reference import State, Thinker

ROUNDS_A_TURN = 2  # after one, a guess has not spread far enough to choose the next


class Limits(NamedTuple):
    """`path_fast.Search` describes them."""

    budget: int
    guesses: int = 6
    confidence: float = 0.9
    solvable: bool = False


class Thought(NamedTuple):
    logits: Tensor  # (tokens, outputs)
    belief: Tensor  # as probabilities, on the CPU
    answer: Tensor  # its likeliest outputs
    confidence: float
    state: State
    dead_end: float  # in log-odds; −inf without a head for it


class Glimpse(NamedTuple):
    """A search in progress."""

    puzzle: int  # counted from 0 over all batches
    logits: Tensor  # (tokens, outputs): the latest belief
    guessed: Tensor  # (tokens,): which of them that belief takes on trust
    steps: int
    guesses: int


Request = tuple[Tensor, State]  # what to think about, and from where
Turns = Generator[Request, Thought, None]


def rounds_a_turn(thinker: Thinker) -> int:
    return min(ROUNDS_A_TURN, thinker.h_cycles)


class Searcher(ABC):
    """`request` is its next turn of thinking, or None when it has ended. `logits` is its best answer so far."""

    logits: Tensor
    skipped = 0  # tokens before the puzzle's own, which have no belief

    def __init__(self, thinker: Thinker, c: Tensor, limits: Limits, seed: int) -> None:
        self.c, self.limits, self.dice = c, limits, torch.Generator().manual_seed(seed)
        self.start = State(*(part[0] for part in thinker.initial_state(c[None])))
        self.guessed = torch.zeros(len(c) - self.skipped, dtype=torch.bool)
        self.turns = self.guesses = 0
        self._rounds, self._h_cycles = rounds_a_turn(thinker), thinker.h_cycles
        self.most_turns = limits.budget * self._h_cycles // self._rounds
        self._turns = self._search()
        self.request: Request | None = next(self._turns)

    @property
    def steps(self) -> int:
        return -(-self.turns * self._rounds // self._h_cycles)

    def receive(self, thought: Thought) -> None:
        self.turns += 1
        try:
            request = self._turns.send(thought)
        except StopIteration:
            request = None
        self.request = request if self.turns < self.most_turns else None
        if self.request is None:
            self._turns.close()  # it may wait long for an earlier puzzle, and need not keep its thoughts

    def confirms(self, later: Thought, earlier: Thought) -> bool:
        return later.confidence > self.limits.confidence and torch.equal(later.answer, earlier.answer)

    @abstractmethod
    def _search(self) -> Turns:
        """It is dropped at any `yield` once the budget is spent."""
