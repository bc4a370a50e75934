"""How much of the picture shows through x_t."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ...settings import Settings, Share
from ...tasks import Dice


class Noise(Settings):
    """The defaults are the paper's: every timestep is as likely as any other."""

    skew: PositiveFloat = 1  # t = T (1 − u^skew) for a uniform u, so above 1 it favours heavy noise
    pure: Share = 0  # this share gets the last timestep, where x_t gives nothing away


class Noiser:
    def __init__(self, noise: Noise, scheduler: Any, dice: Dice) -> None:
        self.noise, self.dice = noise, dice
        self.signal = scheduler.alphas_cumprod.to(dice.device)

    def __call__(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """x_t and t."""
        last = len(self.signal) - 1
        t = last - (len(self.signal) * self.dice.uniform() ** self.noise.skew).long().clamp(max=last)
        t = t.masked_fill(self.dice.chance(self.noise.pure), last)
        signal = self.signal[t].view(-1, 1, 1, 1)
        return torch.addcmul(signal.sqrt() * pictures, (1 - signal).sqrt(), self.dice.normal(*pictures.shape[1:])), t
