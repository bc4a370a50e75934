"""What a model's logits are compared with: a label, a softened one, or DART's critic."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ...settings import Settings, Share
from ...tasks import Dice
from ...tasks.protocol import IGNORED
from . import Metrics, Setup
from ._cells import mean_over


class Targets(Settings):
    """The defaults are plain cross-entropy. A model with a critic is also trained against that, which is DART."""

    smoothing: Share = 0
    gaussian: bool = False  # the cross-entropy is taken against the softened targets
    sigma: PositiveFloat = 0.3  # of the noise that softens them
    adversarial: NonNegativeFloat = 0.2  # the critic's weight in the model's loss

    def losses(self, logits: Tensor, puzzles: Tensor, solutions: Tensor, setup: Setup) -> Metrics:
        logits, critic = logits.float(), getattr(setup.network, "critic", None)
        counted, solutions = solutions != IGNORED, solutions.clamp(min=0)
        soft = softened(solutions, logits.shape[2], self.sigma, setup.dice) if self.gaussian or critic else solutions
        target = soft.mT if self.gaussian else solutions
        loss = mean_over(counted, F.cross_entropy(logits.mT, target, reduction="none", label_smoothing=self.smoothing))
        if critic is None:
            return {"loss": loss}
        # One backward pass trains both players: the critic widens the gap, and the model gets the opposite gradient.
        beliefs = torch.cat([soft, _Opposed.apply(logits.softmax(2), self.adversarial)])
        real, made = critic(puzzles.repeat(2, 1), beliefs).chunk(2)
        return {"loss": loss - (real - made).mean(), "cross_entropy": loss, "wasserstein": real - made}


def softened(solutions: Tensor, outputs: int, sigma: float, dice: Dice) -> Tensor:
    """The softmax of a one-hot row plus noise. Where another entry has overtaken the true one, the two swap."""
    truth = solutions[:, :, None]
    noisy = (truth == torch.arange(outputs, device=truth.device)) + sigma * dice.normal(truth.shape[1], outputs)
    highest, place = noisy.max(2, keepdim=True)
    return noisy.scatter(2, place, noisy.gather(2, truth)).scatter(2, truth, highest).softmax(2)


class _Opposed(torch.autograd.Function):
    """Turns the critic's gradient round, and holds its slope to 1 a token, as the Wasserstein distance asks.

    Clipped weights bound that slope only loosely: once they line up, each iteration multiplies it.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, weight: float) -> Tensor:
        context.weight = weight
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, tokens, _ = gradient.shape  # the score is a mean over both
        slope = rows * tokens * gradient.square().sum(2, keepdim=True).mean(1, keepdim=True).sqrt()
        return -context.weight * gradient / slope.clamp(min=1), None
