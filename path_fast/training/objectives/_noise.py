"""How much of the picture shows through x_t."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ...settings import Settings, Share
from ...tasks import Dice

_MOST_WEIGHT = 300


class Noise(Settings):
    """The defaults are the paper's: every timestep is as likely as any other."""

    skew: PositiveFloat = 1  # t = T (1 − u^skew) for a uniform u, so above 1 it favours heavy noise
    pure: Share = 0  # this share gets the last timestep, where x_t gives nothing away


class Noiser:
    def __init__(self, noise: Noise, scheduler: Any, dice: Dice) -> None:
        self.noise, self.dice, self.predicts = noise, dice, scheduler.config.prediction_type
        self.signal = scheduler.alphas_cumprod.to(dice.device)

    def __call__(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """x_t and t."""
        last = len(self.signal) - 1
        t = last - (len(self.signal) * self.dice.uniform() ** self.noise.skew).long().clamp(max=last)
        t = t.masked_fill(self.dice.chance(self.noise.pure), last)
        signal = self.signal[t].view(-1, 1, 1, 1)
        return torch.addcmul(signal.sqrt() * pictures, (1 - signal).sqrt(), self.dice.normal(*pictures.shape[1:])), t

    def errors(self, prediction: Tensor, pictures: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        """Each row's mean squared error, whatever the Painter predicts. A variance beside that is ignored.

        Steering has to act while the noise is heavy, where an error in the noise hardly counts. So that one is weighted
        as the velocity's would be, up to a bound.
        """
        prediction, signal = prediction[:, : pictures.shape[1]], self.signal[t].view(-1, 1, 1, 1)
        if self.predicts == "sample":
            return (prediction - pictures).square().mean((1, 2, 3))
        noise = (x_t - signal.sqrt() * pictures) / (1 - signal).sqrt()
        if self.predicts == "epsilon":
            return ((prediction - noise).square() * (1 / signal).clamp(max=_MOST_WEIGHT)).mean((1, 2, 3))
        return (prediction - (signal.sqrt() * noise - (1 - signal).sqrt() * pictures)).square().mean((1, 2, 3))
