"""Search for any Thinker: a few guesses in a row, and if it is not sure by then, all over again."""

import math
from collections.abc import Callable, Generator

import numpy as np
import torch
from torch import Tensor

from ..engine.session import Slot
from .guessing import merit_of_guess
from .searcher import Request, Searcher, Thought, Turns

ClueTokens = Callable[[tuple[int, ...]], Tensor]  # for these outputs, (outputs, tokens, hidden): c where each is a clue

OPENING_TURNS = 7  # before the first guess
CHECKING_TURNS = 3  # for an answer's confidence to recover once its guesses are withdrawn
FAIRLY_SURE = 0.85  # as the Thinker is of a clue after one turn, and of any grid that has stopped moving
DOUBTFUL = 0.75
JITTER = 0.2  # on the choice of token, so that rollouts differ
SHARPNESS = 1.5  # an output is drawn in proportion to this power of its probability


class Rollouts(Searcher):
    """`path_fast.Search` describes the limits. It decides after every turn, so its thinks are one turn long."""

    def __init__(
        self, c: Tensor, seed: int, clue_tokens: ClueTokens, budget: int, guesses: int = 6, confidence: float = 0.9
    ) -> None:
        super().__init__(budget)
        self.c, self.clue_tokens, self.dice = c, clue_tokens, torch.Generator().manual_seed(seed)
        self.guesses_a_rollout, self.confidence = guesses, confidence

    def _turns(self) -> Turns:
        first = thought = yield from self._turn(self.c, self.session.start())
        self.logits = first.logits
        while self.turns < OPENING_TURNS:
            before, thought = thought, (yield from self._turn(self.c, thought.state))
            is_confirmed = self._confirms(thought, before)
            if is_confirmed or self.steps <= self.session.thinker.n_sup:  # past the depth of its training it may drift
                self.logits = thought.logits
            if is_confirmed:
                return
        outputs = tuple(np.unique(thought.answer).tolist())

        # Led astray by a guess, the Thinker may rewrite a clue and be sure of the result. What it was sure of at first
        # sight stands for the clues. If one of those was misread, no answer keeps them all, and the closest is taken.
        given, best = first.likeliest > FAIRLY_SURE, (math.inf, 0.0)
        while True:
            thought = yield from self._rollout(first, outputs)  # a later thought has set on its mistakes
            # Guesses can also hold a contradiction in place, so an answer has to stand without them.
            for _ in range(CHECKING_TURNS):
                if thought.confidence <= FAIRLY_SURE:
                    break
                before, thought = thought, (yield from self._turn(self.c, thought.state))
                rewritten = int((given & (thought.answer != first.answer)).sum())
                if thought.confidence > FAIRLY_SURE and (flaws := (rewritten, -thought.confidence)) < best:
                    self.logits, best = thought.logits, flaws
                if rewritten:
                    break
                if self._confirms(thought, before):
                    return

    def _rollout(self, root: Thought, outputs: tuple[int, ...]) -> Generator[list[Request], list[Thought], Thought]:
        """A guess and a turn, over and over, and one turn more for the last guess to spread."""
        c, thought, guessed = self.c.clone(), root, np.zeros(len(root.answer), bool)
        for turn in range(self.guesses_a_rollout + 1):
            if turn < self.guesses_a_rollout and self.turns < self.most_turns:
                self._guess(c[self.session.heads.skipped :], guessed := guessed.copy(), thought, outputs)
            if (thought := (yield from self._turn(c, thought.state, guessed))).confidence > FAIRLY_SURE:
                break
        return thought

    def _guess(self, c: Tensor, guessed: np.ndarray, thought: Thought, outputs: tuple[int, ...]) -> None:
        jitter = JITTER * torch.rand(len(guessed), generator=self.dice).numpy()
        merits = merit_of_guess(thought.likeliest, thought.runner_up, ~guessed, jitter, DOUBTFUL)
        if merits[token := int(merits.argmax())] < 0:
            return
        belief = self.session.heads.beliefs(torch.from_numpy(thought.logits[token]))
        odds = belief[list(outputs)].clamp_min(1e-9) ** SHARPNESS
        c[token] = self.clue_tokens(outputs)[int(torch.multinomial(odds, 1, generator=self.dice)), token]
        guessed[token] = True
        self.guesses += 1

    def _turn(
        self, c: Tensor, state: Slot, guessed: np.ndarray | None = None
    ) -> Generator[list[Request], list[Thought], Thought]:
        return (yield [Request(c, state, guessed=guessed)])[0]

    def _confirms(self, later: Thought, earlier: Thought) -> bool:
        return later.confidence > self.confidence and np.array_equal(later.answer, earlier.answer)
