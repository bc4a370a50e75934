"""The Thinker learns on the states that a search will bring it to: a guess now and then, and the state carried on.

In most episodes every guess is made true, and the loss is the solution's cross-entropy. In the others the Thinker's
own guesses stand. Once one is wrong there is no solution left, and all there is to learn is to notice that.

A task's puzzles have few clues and one solution, and what users bring need have neither. So some episodes start from
cells that are picked at random, from none to all.

It works on the survey's codes through the encoder's embedding, with no picture in between.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...reference import State
from ...search.guessing import merit_of_guess
from ...settings import Share
from ..episodes import Episodes, Rows
from . import Metrics, Setup, Trainer
from ._recursion import Recursive, advanced, initial_rows

_LEAVE = 0.6  # the chance that a finished episode ends, so that the Thinker also learns to stay finished
_JITTER = 0.1  # on the choice of token
_SWAPPED = 0.4  # of the mistakes to be checked
_FULL_WEIGHT = 3  # added to that of a dead end, where the Thinker is sure of every cell
_SURE = 2.0  # log-odds of a dead end


class Guesses(Recursive):
    kind: str = "guesses"
    needs = ("encoder", "thinker", "dead_end_head")
    # Each episode has a chance of a guess between these, at every step from the second after its last guess.
    eagerness: tuple[Share, Share] = (0.3, 1)
    unaided: Share = 0.45  # of the episodes keep the Thinker's own guesses
    dead_end_weight: NonNegativeFloat = 0.04
    smoothing: Share = 0.01
    extra_clues: tuple[Share, Share] = (1, 0.3)  # at most this share of the blanks, at the start and after warm-up
    random_clues: Share = 0.3  # of the episodes have any number of random cells in place of the puzzle's clues
    checks: Share = 0.25  # start from a board that is nearly full, and often wrong
    warm_up: Share = 0.3  # of the stage

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Guesses]):
    def __init__(self, settings: Guesses, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.survey, self.blank = setup.survey(), self.network.encoder.codes
        self.has_grounds = self.network.encoder.ground_embedding is not None
        self.episodes = Episodes(self._fresh(torch.zeros((), device=self.dice.device)), settings.count_banks(setup))

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, network, dice = self.settings, self.network, self.dice
        rows = self.episodes.resume(self._fresh(progress))
        c = network.encoder.embed(rows["given"], rows.get("grounds")).to(self.setup.dtype)
        state, _ = network.thinker.think(c, State(rows["y"], rows["z"]), **settings.one_step(phase))
        logits, dead_end = network.thinker.lm_head(state.y).float(), network.dead_end_head(state.y)

        is_dead = ((rows["given"] != self.blank) & (rows["given"] != rows["solution"])).any(1)
        errors = F.cross_entropy(logits.mT, rows["solution"], reduction="none", label_smoothing=settings.smoothing)
        cell_loss = (errors.mean(1) * ~is_dead).mean()
        belief = logits.detach()[:, :, : self.blank].softmax(2)
        # Far from the end, a wrong guess is mostly beyond noticing, and that noise would drown what the cells teach.
        weights = 1 + _FULL_WEIGHT * belief.amax(2).mean(1) ** 16
        dead_end_loss = F.binary_cross_entropy_with_logits(dead_end, is_dead.float(), weights)

        rows = advanced(rows, state.detach())
        solved, noticed = (belief.argmax(2) == rows["solution"]).all(1) & ~is_dead, is_dead & (dead_end > _SURE)
        # In a long episode the state is mostly one that has stalled, from which a new Thinker cannot learn the rule.
        longest = (math.log(network.thinker.n_sup) * self._warmed(progress)).exp().round()
        over = ((solved | noticed) & dice.chance(_LEAVE)) | (rows["age"] >= longest)
        self.episodes.suspend(rows | self._guess(rows, belief), over)
        losses = {"loss": cell_loss + settings.dead_end_weight * dead_end_loss, "dead_end_loss": dead_end_loss}
        ends = {"solved": over & solved, "failed": over & ~solved & ~is_dead, "dead_ends_noticed": over & noticed}
        return losses | ends

    def _guess(self, rows: Rows, belief: Tensor) -> Rows:
        dice, given = self.dice, rows["given"]
        (likeliest, runner_up), jitter = belief.topk(2).values.unbind(2), _JITTER * dice.uniform(given.shape[1])
        merit, token = merit_of_guess(likeliest, runner_up, given == self.blank, jitter).max(1, keepdim=True)
        odds = belief.take_along_dim(token[:, :, None], dim=1)[:, 0].square()
        own = (odds / -dice.uniform(self.blank).log()).argmax(1, keepdim=True)  # a draw in proportion to the odds
        value = torch.where(rows["unaided"][:, None], own, rows["solution"].gather(1, token))
        now = (merit[:, 0] > 0) & (rows["age"] > rows["guessed_at"] + 1) & dice.chance(rows["eagerness"])
        return {
            "given": torch.where(now[:, None], given.scatter(1, token, value), given),
            "guessed_at": torch.where(now, rows["age"], rows["guessed_at"]),
        }

    def _to_check(self, puzzles: Tensor, solutions: Tensor) -> Tensor:
        """A board that is full or nearly so. Most have a mistake or two, or two cells that have changed places."""
        dice, tokens, symbols = self.dice, puzzles.shape[1], self.survey.symbols
        is_open = puzzles == self.blank
        spoilt = (is_open + dice.uniform(tokens)).topk(2).indices
        right = solutions.gather(1, spoilt)
        wrong = torch.where(
            dice.chance(_SWAPPED, 1), right.flip(1), (right + 1 + dice.below(max(1, symbols - 1), 2)) % symbols
        )
        wrong = torch.where(torch.arange(2, device=dice.device) < dice.below(3, 1), wrong, right)
        is_hidden = is_open & dice.chance(dice.uniform(1) - 0.4, tokens)
        return solutions.masked_fill(is_hidden, self.blank).scatter(1, spoilt, wrong).where(is_open, puzzles)

    def _warmed(self, progress: Tensor) -> Tensor:
        return (progress / self.settings.warm_up).nan_to_num(1).clamp(max=1).square()

    def _fresh(self, progress: Tensor) -> Rows:
        settings, dice, pairs = self.settings, self.dice, self.survey.numbers(self.dice)
        puzzles, solutions = self.survey.roles.codes[pairs].unbind(1)
        warmed, (first, last) = self._warmed(progress), settings.extra_clues
        added = dice.chance((first + (last - first) * warmed) * dice.uniform(1) ** 2, puzzles.shape[1])
        # The root makes few clues rare, as their episodes are the longest.
        is_random, picked = dice.chance(settings.random_clues), dice.chance(dice.uniform(1).sqrt(), puzzles.shape[1])
        is_fixed = solutions == self.survey.symbols
        is_given = torch.where(is_random[:, None], picked | is_fixed, (puzzles != self.blank) | added)
        given = torch.where(is_given, solutions, self.blank)
        given = torch.where(dice.chance(settings.checks, 1), self._to_check(puzzles, solutions), given)
        rows = initial_rows(self.network.thinker, puzzles.shape[1], dice, self.setup.dtype)
        rows |= {"given": given, "solution": solutions}
        rows |= {"grounds": self.survey.roles.grounds[pairs]} if self.has_grounds else {}
        rows["eagerness"] = settings.eagerness[0] + (settings.eagerness[1] - settings.eagerness[0]) * dice.uniform()
        # Where there may be several solutions, a guess that departs from the one at hand is no dead end.
        return rows | {"unaided": dice.chance(settings.unaided * warmed) & ~is_random, "guessed_at": rows["age"]}
