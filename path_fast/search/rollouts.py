"""Search for any Thinker: a few guesses in a row, and if it is not sure by then, all over again."""

import math
from collections.abc import Callable, Generator

import torch
from torch import Tensor

from ..reference import Thinker
from .guessing import merit_of_guess
from .searcher import Limits, Request, Searcher, Thought, Turns

ClueTokens = Callable[[tuple[int, ...]], Tensor]  # for these outputs, (outputs, tokens, hidden): c where each is a clue

OPENING_TURNS = 7  # before the first guess
CHECKING_TURNS = 3  # for an answer's confidence to recover once its guesses are withdrawn
FAIRLY_SURE = 0.85  # as the Thinker is of a clue after one turn, and of any grid that has stopped moving
DOUBTFUL = 0.75
JITTER = 0.2  # on the choice of token, so that rollouts differ
SHARPNESS = 1.5  # an output is drawn in proportion to this power of its probability


class Rollouts(Searcher):
    def __init__(
        self, thinker: Thinker, c: Tensor, limits: Limits, seed: int, clue_tokens: ClueTokens, skipped: int = 0
    ) -> None:
        self.clue_tokens, self.skipped, self.usual_steps = clue_tokens, skipped, thinker.n_sup
        super().__init__(thinker, c, limits, seed)

    def _search(self) -> Turns:
        first = thought = yield self.c, self.start
        self.logits = first.logits
        while self.turns < OPENING_TURNS:
            before, thought = thought, (yield self.c, thought.state)
            is_confirmed = self.confirms(thought, before)
            if is_confirmed or self.steps <= self.usual_steps:  # past the depth of its training it may drift
                self.logits = thought.logits
            if is_confirmed:
                return
        outputs = tuple(thought.answer.unique().tolist())

        # Led astray by a guess, the Thinker may rewrite a clue and be sure of the result. What it was sure of at first
        # sight stands for the clues. If one of those was misread, no answer keeps them all, and the closest is taken.
        given, best = first.belief.amax(1) > FAIRLY_SURE, (math.inf, 0.0)
        while True:
            thought = yield from self._rollout(first, outputs)  # a later thought has set on its mistakes
            # Guesses can also hold a contradiction in place, so an answer has to stand without them.
            self.guessed = torch.zeros_like(self.guessed)
            for _ in range(CHECKING_TURNS):
                if thought.confidence <= FAIRLY_SURE:
                    break
                before, thought = thought, (yield self.c, thought.state)
                rewritten = int((given & (thought.answer != first.answer)).sum())
                if thought.confidence > FAIRLY_SURE and (flaws := (rewritten, -thought.confidence)) < best:
                    self.logits, best = thought.logits, flaws
                if rewritten:
                    break
                if self.confirms(thought, before):
                    return

    def _rollout(self, root: Thought, outputs: tuple[int, ...]) -> Generator[Request, Thought, Thought]:
        """A guess and a turn, over and over, and one turn more for the last guess to spread."""
        c, thought = self.c.clone(), root
        for turn in range(self.limits.guesses + 1):
            if turn < self.limits.guesses and self.turns < self.most_turns:
                self._guess(c[self.skipped :], thought.belief, outputs)
            if (thought := (yield c, thought.state)).confidence > FAIRLY_SURE:
                break
        return thought

    def _guess(self, c: Tensor, belief: Tensor, outputs: tuple[int, ...]) -> None:
        jitter = JITTER * torch.rand(len(belief), generator=self.dice)
        merit, token = merit_of_guess(belief, ~self.guessed, jitter, DOUBTFUL).max(0)
        if merit < 0:
            return
        odds = belief[token, list(outputs)].clamp_min(1e-9) ** SHARPNESS
        c[token] = self.clue_tokens(outputs)[int(torch.multinomial(odds, 1, generator=self.dice)), token]
        self.guessed = self.guessed.index_fill(0, token, True)
        self.guesses += 1
