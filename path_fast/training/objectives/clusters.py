"""An encoder with codes sorts cells into kinds without labels, by the mutual information between a cell and its code.

It is to be sure of each cell, and to use all codes alike. That suits kinds that are about equally common, and far
apart, such as colours. Handwriting takes the objective "clues".
"""

import torch
from torch import Tensor

from . import Metrics, Objective, Setup, Trainer


class Clusters(Objective):
    kind: str = "clusters"
    needs = ("encoder", "dead_end_head")

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Clusters]):
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        beliefs = self.network.encoder.read(self.setup.examples(self.dice).puzzles).float().softmax(2).flatten(0, 1)
        doubt = -(beliefs * (beliefs + 1e-9).log()).sum(1).mean()
        # The last output is the blank, which no cell is. The logarithm keeps a code that falls out of use alive.
        shares = beliefs.mean(0)[:-1]
        imbalance = -torch.log(len(shares) * shares + 1e-9).mean()
        # Sureness comes late, or two kinds that start on one code would stay there.
        return {"loss": progress * doubt + imbalance, "doubt": doubt, "imbalance": imbalance}
