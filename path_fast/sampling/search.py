"""Search: where the Thinker stalls, it guesses at doubtful tokens and thinks again.

All of it is the model's own work. A guess is drawn from the Thinker's belief and enters as the token of a clue, and
only the Thinker's confidence ends the search. Nothing here knows a rule of the puzzle.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..reference import State, Thinker
from .schedule import Search
from .settle import Settled, think_padded

Tag = TypeVar("Tag")
ClueTokens = Callable[[tuple[int, ...]], Tensor]  # for these outputs, (outputs, tokens, hidden): c where each is a clue

ROUNDS_A_TURN = 2  # after one, a guess has not spread far enough to choose the next
OPENING_TURNS = 7  # before the first guess
CHECKING_TURNS = 3  # for an answer's confidence to recover once its guesses are withdrawn
FAIRLY_SURE = 0.85  # as the Thinker is of a clue after one turn, and of any grid that has stopped moving
DOUBTFUL = 0.75  # a token is guessed at only while its likeliest output is below this
JITTER = 0.2  # on the choice of token, so that rollouts differ
SHARPNESS = 1.5  # an output is drawn in proportion to this power of its probability


class Thought(NamedTuple):
    logits: Tensor  # (tokens, outputs)
    belief: Tensor  # their softmax, on the CPU
    state: State

    @property
    def answer(self) -> Tensor:
        return self.belief.argmax(1)

    @property
    def confidence(self) -> float:
        """That of its least sure token."""
        return float(self.belief.amax(1).min())


Request = tuple[Tensor, State]  # a plan yields what to think about and from where, and is sent the thought


class Searcher:
    """One puzzle's search. `request` is its next turn of thinking, or None when it has ended."""

    def __init__(
        self, c: Tensor, start: State, seed: int, schedule: Search, turns: int, clue_tokens: ClueTokens
    ) -> None:
        self.c, self.schedule, self.most_turns, self.clue_tokens = c, schedule, turns, clue_tokens
        self.dice = torch.Generator().manual_seed(seed)
        self.turns = self.guesses = 0
        self._plan = self._search(start)
        self.request: Request | None = next(self._plan)

    def receive(self, thought: Thought) -> None:
        self.turns += 1
        try:
            self.request = self._plan.send(thought)
        except StopIteration:
            self.request = None

    def _search(self, start: State) -> Generator[Request, Thought, None]:
        """`logits` always holds the best answer so far."""
        first = thought = yield self.c, start
        self.logits = first.logits
        while self.turns < min(OPENING_TURNS, self.most_turns):
            before, thought = thought, (yield self.c, thought.state)
            self.logits = thought.logits
            if self._confirms(thought, before):
                return
        outputs = tuple(thought.answer.unique().tolist())

        # Led astray by a guess, the Thinker may rewrite a clue and be sure of the result. What it was sure of at first
        # sight stands for the clues. If one of those was misread, no answer keeps them all, and the closest is taken.
        given, best = first.belief.amax(1) > FAIRLY_SURE, (math.inf, 0.0)
        while self.turns < self.most_turns:
            thought = yield from self._rollout(first, outputs)  # a later thought has set on its mistakes
            # Guesses can also hold a contradiction in place, so an answer has to stand without them.
            for _ in range(CHECKING_TURNS):
                if thought.confidence <= FAIRLY_SURE or self.turns >= self.most_turns:
                    break
                before, thought = thought, (yield self.c, thought.state)
                rewritten = int((given & (thought.answer != first.answer)).sum())
                if thought.confidence > FAIRLY_SURE and (flaws := (rewritten, -thought.confidence)) < best:
                    self.logits, best = thought.logits, flaws
                if rewritten:
                    break
                if self._confirms(thought, before):
                    return

    def _rollout(self, root: Thought, outputs: tuple[int, ...]) -> Generator[Request, Thought, Thought]:
        """A guess and a turn, over and over, and one turn more for the last guess to spread."""
        c, thought, guessed = self.c.clone(), root, torch.zeros(len(self.c), dtype=torch.bool)
        for turn in range(min(self.schedule.guesses + 1, self.most_turns - self.turns)):
            if turn < self.schedule.guesses:
                self._guess(c, guessed, thought.belief, outputs)
            if (thought := (yield c, thought.state)).confidence > FAIRLY_SURE:
                break
        return thought

    def _guess(self, c: Tensor, guessed: Tensor, belief: Tensor, outputs: tuple[int, ...]) -> None:
        """At the token that is most nearly a toss of a coin: two outputs hold its mass, and evenly."""
        likeliest, runner_up = belief.topk(2).values.unbind(1)
        if not (open_tokens := (likeliest < DOUBTFUL) & ~guessed).any():
            return
        merit = likeliest + 2 * runner_up + JITTER * torch.rand(len(belief), generator=self.dice)
        token = int(merit.masked_fill(~open_tokens, -1).argmax())
        odds = belief[token, list(outputs)].clamp_min(1e-9) ** SHARPNESS
        c[token] = self.clue_tokens(outputs)[int(torch.multinomial(odds, 1, generator=self.dice)), token]
        guessed[token] = True
        self.guesses += 1

    def _confirms(self, later: Thought, earlier: Thought) -> bool:
        return later.confidence > self.schedule.confidence and torch.equal(later.answer, earlier.answer)


class Arrival(NamedTuple, Generic[Tag]):
    tag: Tag
    c: Tensor
    seeds: Sequence[int]  # for each puzzle's guesses


def search(
    thinker: Thinker,
    arrivals: Iterable[Arrival[Tag]],
    schedule: Search,
    clue_tokens: ClueTokens,
    on_turn: Callable[[], object],
) -> Iterator[Settled[Tag]]:
    """Yield the batches in order. As many puzzles think at a time as the largest has, and one that ends makes room."""
    rounds = min(ROUNDS_A_TURN, thinker.h_cycles)
    turns, source, width = schedule.budget * thinker.h_cycles // rounds, iter(arrivals), 1
    unfinished = deque[tuple[Tag, list[Searcher]]]()
    queue: list[Searcher] = []  # the thinking ones first, then the waiting ones
    while True:
        while len(queue) < width and (arrival := next(source, None)):
            rows = zip(arrival.c, *thinker.initial_state(arrival.c), arrival.seeds, strict=True)
            batch = [Searcher(c, State(y, z), seed, schedule, turns, clue_tokens) for c, y, z, seed in rows]
            unfinished.append((arrival.tag, batch))
            queue, width = queue + batch, max(width, len(batch))
        while unfinished and not any(searcher.request for searcher in unfinished[0][1]):
            tag, batch = unfinished.popleft()
            steps = torch.tensor([-(-each.turns * rounds // thinker.h_cycles) for each in batch], dtype=torch.int64)
            guesses = torch.tensor([each.guesses for each in batch], dtype=torch.int64)
            yield Settled(tag, torch.stack([each.logits for each in batch]) if batch else steps, steps, guesses)
        if not unfinished:
            return
        _take_turn(thinker, queue[:width], width, rounds)
        queue = [searcher for searcher in queue if searcher.request]
        on_turn()


def _take_turn(thinker: Thinker, searchers: list[Searcher], width: int, rounds: int) -> None:
    requests = (searcher.request for searcher in searchers)
    c, y, z = map(torch.stack, zip(*((c, *state) for c, state in filter(None, requests)), strict=True))
    logits, state = think_padded(thinker, c, State(y, z), width, rounds)
    for searcher, own, belief, y, z in zip(searchers, logits, logits.float().softmax(2).cpu(), *state, strict=True):
        # Copies: a search keeps some thoughts for long, and a view would keep its whole batch.
        searcher.receive(Thought(own.clone(), belief, State(y.clone(), z.clone())))
