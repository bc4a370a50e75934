"""The baseline whose blanks hold random digits, so that it must first tell which are wrong."""

import torch
from torch import Tensor

from ..tasks import Dice
from . import Effort
from ._transformer import Filler, Transformer

_STEPS = 10


class UniformDiffusion(Filler):
    """It is told which cells are clues, but not how noisy the others are."""

    kind: str = "uniform-diffusion"

    def training_logits(
        self, net: Transformer, puzzles: Tensor, solutions: Tensor, dice: Dice
    ) -> tuple[Tensor, Tensor]:
        cells = puzzles.shape[1]
        drafts = torch.where(dice.chance(dice.uniform(1), cells), net.token(dice.below(net.fillers, cells)), solutions)
        return _denoise(net, puzzles, drafts), puzzles == net.blank

    def lever(self, effort: Effort) -> tuple[str, int]:
        return "steps", effort.steps or _STEPS

    def fill(self, net: Transformer, puzzles: Tensor, effort: Effort, noise: list[torch.Generator]) -> Tensor:
        """Each step redraws a smaller share of the best guess so far, and guesses again."""
        steps, guesses = effort.steps or _STEPS, puzzles
        draws = torch.stack([torch.rand(steps, 2, puzzles.shape[1], generator=one) for one in noise], dim=2)
        for step, (chance, digit) in enumerate(draws.to(puzzles.device)):
            drafts = torch.where(chance < 1 - step / steps, net.token((digit * net.fillers).long()), guesses)
            guesses = net.token(_denoise(net, puzzles, drafts).argmax(2))
        return torch.where(puzzles == net.blank, guesses, puzzles)


def _denoise(net: Transformer, puzzles: Tensor, drafts: Tensor) -> Tensor:
    return net(net.clues(puzzles) + net.drafts(torch.where(puzzles == net.blank, drafts, puzzles)) + net.positions())
