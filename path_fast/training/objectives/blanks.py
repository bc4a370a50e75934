"""Cross-entropy on the blanks, as the autoregressive and the discrete diffusion baselines each hide them."""

import torch.nn.functional as F
from torch import Tensor

from . import Metrics, Objective, Setup, Trainer
from ._cells import mean_over


class Blanks(Objective):
    kind: str = "blanks"
    needs = ("clues", "drafts")

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Blanks]):
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, (puzzles, solutions) = self.network, self.setup.examples(self.dice)
        logits, counted = network.settings.training_logits(network, puzzles, solutions, self.dice)
        truth = (solutions - network.token(0)).clamp(min=0)
        losses = F.cross_entropy(logits.float().mT, truth, reduction="none")
        return {"loss": mean_over(counted, losses), "cells_right": mean_over(counted, logits.argmax(2) == truth)}
