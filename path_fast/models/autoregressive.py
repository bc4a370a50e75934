"""The baseline that reads the whole puzzle, and then writes the solution cell by cell with no way back."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tasks import Dice
from . import Effort
from ._transformer import Cache, Filler, Transformer


class Autoregressive(Filler):
    """The sequence is the puzzle, then a token for each cell to be written, which carries the cell before it."""

    kind: str = "autoregressive"
    positions: Literal["random", "regions"] = "regions"  # its mask is the causal one, which leaves none for "heads"

    def training_logits(
        self, net: Transformer, puzzles: Tensor, solutions: Tensor, dice: Dice
    ) -> tuple[Tensor, Tensor]:
        cells, places = puzzles.shape[1], net.positions()
        previous = F.pad(solutions, (1, -1), value=net.blank)
        h = torch.cat([net.clues(puzzles) + places, _asking(net, places, slice(None), previous)], dim=1)
        order = torch.arange(2 * cells, device=h.device).clamp(min=cells - 1)  # the puzzle's cells all see each other
        return net(h, order[:, None] >= order)[:, cells:], puzzles == net.blank

    def fill(self, net: Transformer, puzzles: Tensor, effort: Effort, noise: list[torch.Generator]) -> Tensor:
        places, cache = net.positions(), Cache()
        net(net.clues(puzzles) + places, cache=cache)
        written = [torch.full_like(puzzles[:, :1], net.blank)]
        for cell, clue in enumerate(puzzles.split(1, dim=1)):
            logits = net(_asking(net, places, slice(cell, cell + 1), written[-1]), cache=cache)
            written.append(torch.where(clue == net.blank, net.token(logits.argmax(2)), clue))
        return torch.cat(written[1:], dim=1)


def _asking(net: Transformer, places: Tensor, cells: slice, previous: Tensor) -> Tensor:
    """The digit belongs to the cell before, so the token has both places. Turning one keeps the two apart."""
    return net.drafts(previous) + (places.roll(1, dims=0) + places.flip(1))[cells]
