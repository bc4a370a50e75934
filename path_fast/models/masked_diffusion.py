"""The baseline that sees all cells at once, and fills in the blanks that it is surest of first."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..tasks import Dice
from . import Effort
from ._transformer import Filler, Transformer

_REVEAL = 5


class MaskedDiffusion(Filler):
    offers = ("reveal",)
    kind: str = "masked-diffusion"
    skew: PositiveFloat = 1  # above 1, training favours grids with many masks, where the mistakes are made

    def training_logits(
        self, net: Transformer, puzzles: Tensor, solutions: Tensor, dice: Dice
    ) -> tuple[Tensor, Tensor]:
        masked = (puzzles == net.blank) & dice.chance(dice.uniform(1) ** (1 / self.skew), puzzles.shape[1])
        return net(net.clues(solutions.masked_fill(masked, net.blank)) + net.positions()), masked

    def lever(self, effort: Effort) -> tuple[str, int]:
        return "reveal", 64

    def fill(self, net: Transformer, puzzles: Tensor, effort: Effort, noise: list[torch.Generator]) -> Tensor:
        grids, places, reveal = puzzles, net.positions(), min(effort.reveal or _REVEAL, puzzles.shape[1])
        for _ in range(math.ceil(int((puzzles == net.blank).sum(1).max()) / reveal)):
            sureness, choice = net(net.clues(grids) + places).float().log_softmax(2).max(2)
            masked = grids == net.blank
            surest = sureness.masked_fill(~masked, -torch.inf).topk(reveal).indices
            grids = torch.where(masked & torch.zeros_like(masked).scatter(1, surest, True), net.token(choice), grids)
        return grids
