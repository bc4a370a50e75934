"""First codes, without labels. A clue and its cell in the solution show one thing in two hands.

Regressing one from the other averages the hand away, and leaves sketches that fall into clusters.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...tasks import Dice
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_cells, mean_over, warped

_BATCHES, _STARTS, _ROUNDS = 8, 12, 15


class Sketches(Objective):
    kind: str = "sketches"
    needs = ("coder",)
    warp: NonNegativeFloat = 0.1

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Sketches]):
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        puzzles, solutions, clues = draw_cells(self.setup, self.dice)
        sketches = self.network.coder.sketch(warped(puzzles, self.settings.warp, self.dice))
        return {"loss": mean_over(clues, (sketches - solutions.flatten(2)).square().mean(2))}

    def finish(self) -> None:
        coder, dice = self.network.coder, Dice(_BATCHES * self.dice.batch, self.dice.device)
        points = coder.sketch(draw_cells(self.setup, dice)[1]).flatten(0, 1)
        coder.centres.copy_(min((k_means(points, coder.codes) for _ in range(_STARTS)), key=lambda fit: fit[1])[0])


def k_means(points: Tensor, clusters: int) -> tuple[Tensor, float]:
    """Centres from a k-means++ start, and the mean squared distance to them."""
    centres = points[torch.randint(len(points), (1,), device=points.device)]
    while len(centres) < clusters:
        distances = torch.cdist(points, centres).amin(1).square()
        centres = torch.cat([centres, points[torch.multinomial(distances + 1e-12, 1)]])
    for _ in range(_ROUNDS):
        members = F.one_hot(torch.cdist(points, centres).argmin(1), clusters).T.to(points.dtype)
        centres = members @ points / members.sum(1, keepdim=True).clamp(min=1)
    return centres, torch.cdist(points, centres).amin(1).square().mean().item()
