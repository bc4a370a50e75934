"""The adapter learns by the pixel loss from made-up beliefs about the codes, so it needs no Thinker."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...reference import painter
from ...settings import Share
from ...tasks import cells
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_cells, where, with_mistakes
from ._noise import Noise, Noiser

_SUREST = 10  # in deviations of the evidence; from about 6 on, a belief is as good as certain


class Beliefs(Objective):
    kind: str = "beliefs"
    needs = ("adapter", "painter")
    noise: Noise = Noise()
    smoothing: Share = 0.1  # as the Thinker was trained with
    unconditional: Share = 0.15  # believe nothing and paint any hand, as the null branch of guidance does
    doubt: NonNegativeFloat = 1  # beliefs are u^doubt of the way to certain, for a uniform u
    mistakes: Share = 0  # of the x_t have wrong cells, which the Painter must paint over

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Beliefs]):
    def __init__(self, settings: Beliefs, setup: Setup) -> None:
        super().__init__(settings, setup)
        if self.network.coder is None and not hasattr(self.network.encoder, "codes"):
            raise ValueError("the objective 'beliefs' needs model.codes or model.encoder_codes")
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.paint = setup.compiled(painter.paint)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, network, dice = self.settings, self.network, self.dice
        steered = ~dice.chance(settings.unconditional)
        draw = self._by_coder if network.coder else self._by_survey
        puzzles, codes, target, draft = draw(steered, steered & dice.chance(settings.mistakes))
        cue = network.adapter.cue(self._logits(codes, steered), puzzles * steered.view(-1, 1, 1, 1))
        painted = self.paint(network.painter, network.adapter, cue, *self.noised(draft))
        return {"loss": F.mse_loss(painted.float(), target)}

    def _by_coder(self, steered: Tensor, spoilt: Tensor) -> tuple[Tensor, ...]:
        """Steered cells come from the gallery: a Painter that imitates every hand paints some that nobody can read."""
        coder, (puzzles, solutions, _) = self.network.coder, draw_cells(self.setup, self.dice)
        codes = coder(solutions)
        target = where(steered[:, None], coder.draw(codes, self.dice), solutions)
        draft, _ = with_mistakes(target, codes, spoilt, coder, self.dice)
        return cells.join(puzzles), codes, cells.join(target), cells.join(draft)

    def _by_survey(self, steered: Tensor, spoilt: Tensor) -> tuple[Tensor, ...]:
        """A spoilt draft is another puzzle's solution."""
        survey = self.setup.survey()
        pairs, others = survey.numbers(self.dice), survey.numbers(self.dice)
        (puzzles, target), draft = survey.examples(pairs), survey.examples(torch.where(spoilt, others, pairs)).solutions
        return puzzles, survey.roles.codes[pairs, 1], target, draft

    def _logits(self, codes: Tensor, steered: Tensor) -> Tensor:
        """The posterior after seeing each code through Gaussian noise, so beliefs are as sure as they are right."""
        count, smoothing = (self.network.coder or self.network.encoder).codes, self.settings.smoothing
        channels = len(self.network.thinker.lm_head.weight)
        clarity = _SUREST * self.dice.uniform(1, 1) ** self.settings.doubt * steered.view(-1, 1, 1)
        truth = codes[:, :, None] == torch.arange(count, device=codes.device)
        beliefs = (clarity * (clarity * truth + self.dice.normal(*truth.shape[1:]))).softmax(2)
        return torch.log((1 - smoothing) * F.pad(beliefs, (0, channels - count)) + smoothing / channels + 1e-9)
