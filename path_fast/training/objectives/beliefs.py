"""The adapter learns by the pixel loss from made-up beliefs about the codes, so it needs no Thinker."""

import torch
import torch.nn.functional as F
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
    needs = ("adapter", "painter", "coder")
    noise: Noise = Noise()
    smoothing: Share = 0.1  # as the Thinker was trained with
    unconditional: Share = 0.15  # believe nothing and paint any hand, as the null branch of guidance does
    mistakes: Share = 0  # of the x_t have wrong cells, which the Painter must paint over

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Beliefs]):
    def __init__(self, settings: Beliefs, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.paint = setup.compiled(painter.paint)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, network, dice = self.settings, self.network, self.dice
        solutions, steered = draw_cells(self.setup, dice)[1], ~dice.chance(settings.unconditional)
        codes = network.coder(solutions)
        # Steered cells come from the gallery: a Painter that imitates every hand paints some that nobody can read.
        target = where(steered[:, None], network.coder.draw(codes, dice), solutions)
        draft, _ = with_mistakes(target, codes, steered & dice.chance(settings.mistakes), network.coder, dice)
        painted = self.paint(
            network.painter, network.adapter, self._logits(codes, steered), *self.noised(cells.join(draft))
        )
        return {"loss": F.mse_loss(painted.float(), cells.join(target))}

    def _logits(self, codes: Tensor, steered: Tensor) -> Tensor:
        """The posterior after seeing each code through Gaussian noise, so beliefs are as sure as they are right."""
        count, channels, smoothing = self.network.coder.codes, self.network.adapter.in_channels, self.settings.smoothing
        clarity = _SUREST * self.dice.uniform(1, 1) * steered.view(-1, 1, 1)
        truth = codes[:, :, None] == torch.arange(count, device=codes.device)
        beliefs = (clarity * (clarity * truth + self.dice.normal(*truth.shape[1:]))).softmax(2)
        return torch.log((1 - smoothing) * F.pad(beliefs, (0, channels - count)) + smoothing / channels + 1e-9)
