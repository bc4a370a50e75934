"""The x0 hint. In place of x_t the encoder sees the Painter's own guess, which is too vague to copy an answer from."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .painter import unsteered


class Hint(NamedTuple):
    painter: Any
    threshold: int  # a picture that is cleaner than this timestep is noised again first
    signal: float  # the scheduler's ᾱ there
    bounds: tuple[float, ...] | None  # pixels are clamped, and latents are not
    text: Tensor | None = None  # for a conditional Painter, with batch 1

    @torch.no_grad()
    def __call__(self, x_t: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        noised = (math.sqrt(self.signal) * x_t + math.sqrt(1 - self.signal) * noise).to(x_t.dtype)
        x = torch.where((t < self.threshold).view(-1, 1, 1, 1), noised, x_t)
        text = None if self.text is None else self.text.expand(len(x), -1, -1)
        guess = unsteered(self.painter, x, t.clamp(min=self.threshold), text)[:, : x_t.shape[1]]
        return guess if self.bounds is None else guess.clamp(*self.bounds)
