"""The Thinker learns inside a denoising solve, where x_t holds the noise and all that it has believed so far.

An episode is one solve by DDPM, in which the mean cell of each code stands in for the Painter. So x_t has the Thinker's
own mistakes. The loss is the cross-entropy of the survey's codes, in an episode's first steps and once it is solved.
In between there is none. A Thinker that is stuck wanders until it hits on the solution, and a loss there would teach it
to settle on the odds instead.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from ...reference import State
from ...settings import Share
from ...tasks import cells
from ..episodes import Episodes, Rows, pick
from ..survey import means_by
from . import Metrics, Setup, Trainer
from ._cells import spoilt_cells, where
from ._noise import Noise, Noiser
from ._recursion import Recursive, advanced, initial_rows

_LEAVE = 0.065  # the chance that an episode ends. It is small, so that the Thinker learns to keep a solution for long
_PAIRS_FOR_THE_MEANS = 200


class Drafts(Recursive):
    kind: str = "drafts"
    needs = ("encoder", "thinker")
    steps: PositiveInt = 20  # of denoising, in a whole solve
    longest_think: PositiveInt = 24  # each episode has so many supervision steps in a denoising step, or fewer
    taught_steps: PositiveInt = 6  # the first of an episode, which have a loss even if they do not solve it
    carried: Share = 0.7  # of the episodes keep their state from one denoising step to the next
    noise: Noise = Noise(pure=0.7)  # where an episode starts
    mistakes: Share = 0.5  # of the first x_t have wrong cells
    random_clues: Share = 0.1  # have any number of random cells in place of the puzzle's clues
    smoothing: Share = 0.01

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Drafts]):
    def __init__(self, settings: Drafts, setup: Setup) -> None:
        super().__init__(settings, setup)
        if getattr(self.network.encoder, "draft", None) is None:
            raise ValueError("the objective 'drafts' needs model.encoder_codes and model.draft_width")
        self.survey, self.blank = setup.survey(), self.network.encoder.codes
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.stride = max(1, self.network.timesteps // settings.steps)
        pairs = torch.arange(len(self.survey.pictures), device=self.dice.device)[:_PAIRS_FOR_THE_MEANS]
        clear = cells.split(self.survey.examples(pairs).solutions, self.network.layout.grid)
        self.means = means_by(self.survey.roles.codes[pairs, 1], clear.flatten(2), self.blank)
        self.cell_shape = clear.shape[2:]
        self.episodes = Episodes(self._fresh()[0], settings.count_banks(setup))

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, encoder, (fresh, drafted) = self.settings, self.network.encoder, self._fresh()
        reading_loss = F.cross_entropy(encoder.draft.classify(self._cells(fresh["x_t"])).float().mT, drafted)

        rows = self.episodes.resume(fresh)
        c = encoder.with_draft(encoder.embed(rows["given"], rows["grounds"]), rows["x_t"]).to(self.setup.dtype)
        thought = self.network.thinker(c, State(rows["y"], rows["z"]), **settings.one_step(phase))
        logits = thought.logits.float()
        belief = logits.detach()[:, :, : self.blank].softmax(2)
        solved = (belief.argmax(2) == rows["solution"]).all(1)
        errors = F.cross_entropy(logits.mT, rows["solution"], reduction="none", label_smoothing=settings.smoothing)
        cell_loss = (errors.mean(1) * (solved | (rows["age"] < settings.taught_steps))).mean()

        rows = advanced(rows, thought.state)
        has_thought = rows["age"] % rows["think"] == 0
        rows = pick(has_thought, self._denoised(rows["x_t"], rows["t"], belief), rows)
        rows = pick(has_thought & ~rows["carried"], {name: fresh[name] for name in State._fields}, rows)
        self.episodes.suspend(rows, over := self.dice.chance(_LEAVE) | (rows["t"] < 0))
        losses = {"loss": cell_loss + reading_loss, "cell_loss": cell_loss}
        return losses | {"solved": over & solved, "failed": over & ~solved}

    def _denoised(self, x_t: Tensor, t: Tensor, belief: Tensor) -> Rows:
        """One step of DDPM. x_t √ᾱ / (1 − ᾱ) is a sum of clean pictures and of noise, and a step adds one of each."""
        before, after = (self.noised.signal[each.clamp(min=0)].view(-1, 1, 1, 1) for each in (t, t - self.stride))
        gain = after / (1 - after) - before / (1 - before)
        added = gain * self._painted(belief) + gain.sqrt() * self.dice.normal(*x_t.shape[1:])
        return {"x_t": (1 - after) / after.sqrt() * (before.sqrt() / (1 - before) * x_t + added), "t": t - self.stride}

    def _painted(self, belief: Tensor) -> Tensor:
        return cells.join((belief @ self.means).float().unflatten(2, self.cell_shape))

    def _fresh(self) -> tuple[Rows, Tensor]:
        """With the codes that their x_t were drawn from."""
        settings, survey, dice = self.settings, self.survey, self.dice
        pairs = survey.numbers(dice)
        (given, solution), tokens = survey.roles.codes[pairs].unbind(1), self.network.encoder.length
        picked = dice.chance(dice.uniform(1).sqrt(), tokens) | (solution == survey.symbols)
        given = torch.where(dice.chance(settings.random_clues, 1), solution.masked_fill(~picked, self.blank), given)

        is_wrong, others = spoilt_cells(dice.chance(settings.mistakes), tokens, dice), survey.numbers(dice)
        drafted = torch.where(is_wrong, survey.roles.codes[others, 1], solution)
        own, other = (cells.split(survey.pictures[each, 1], self.network.layout.grid) for each in (pairs, others))
        by_hand, clear = (
            cells.join(where(is_wrong, other, own)) / 255,
            self._painted(F.one_hot(drafted, self.blank).float()),
        )
        x_t, t = self.noised(torch.where(dice.chance(0.5, 1, 1, 1), by_hand, clear))

        rows = initial_rows(self.network.thinker, tokens, dice, self.setup.dtype)
        rows |= {"given": given, "solution": solution, "grounds": survey.roles.grounds[pairs], "x_t": x_t, "t": t}
        rows["think"] = (math.log(settings.longest_think + 1) * dice.uniform()).exp().long()
        return rows | {"carried": dice.chance(settings.carried)}, drafted

    def _cells(self, pictures: Tensor) -> Tensor:
        return cells.split(pictures, self.network.layout.grid).flatten(2)
