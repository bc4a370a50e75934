"""Deep Thinking's objective: a loss on the last iteration, with gradients through all of them."""

import torch
from torch import Tensor

from ...settings import Share
from . import Metrics, Objective, Setup, Trainer
from ._targets import Targets


class Unrolled(Objective, Targets):
    kind: str = "unrolled"
    needs = ("recall",)
    # Progressive training: this share of the samples runs a random number of iterations, and only a random last
    # stretch of those carries a gradient. A choice by sample has the mean of a weighted sum, for one pass.
    progressive: Share = 0

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Unrolled]):
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, dice, (puzzles, solutions) = self.network, self.dice, self.setup.examples(self.dice)
        most, brief = network.iterations, dice.chance(self.settings.progressive)
        first = dice.below(most) * brief
        last = torch.where(brief, first + (dice.uniform() * (most - first)).long(), most - 1)

        h, seen = network.begin(puzzles)
        for step in range(most):
            if self.settings.progressive:
                h = torch.where((first == step).view(-1, 1, 1) & (step > 0), h.detach(), h)
                h = torch.where((step <= last).view(-1, 1, 1), network.recall(h, seen), h)
            else:
                h = network.recall(h, seen)
        logits = network.head(h)
        metrics = self.settings.losses(logits, puzzles, solutions, self.setup)
        solved = (logits.argmax(2) == solutions).all(1)
        return metrics | {"solved": solved, "failed": ~solved}
