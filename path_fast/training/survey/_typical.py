"""Solutions in one clear hand. A Painter that imitates all hands at once paints their mean, which is a blur."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...tasks import cells
from ._clusters import means_by

_SAMPLE = 30_000  # cells
_VARIED = 0.15  # the share of the cells' variance that is left within a kind, from which it takes this


class Typical(NamedTuple):
    kinds: Tensor  # (pairs, cells): one for each symbol and ground
    glyphs: Tensor  # (kinds, channels, cell, cell), less the backdrop
    backdrop: Tensor  # (cells, channels, cell, cell): the mean at each place, with its lines

    @classmethod
    def of(cls, solutions: Tensor, codes: Tensor, grounds: Tensor) -> "Typical | None":
        """From bytes. None where each symbol is always drawn alike."""
        (given, solved), some = codes.unbind(1), slice(max(1, _SAMPLE // codes.shape[2]))
        used, kinds = (grounds * (solved.max() + 1) + solved).unique(return_inverse=True)
        pixels = cells.split(solutions[some], math.isqrt(codes.shape[2])) / 255
        backdrop, own = pixels.mean(0), kinds[some].flatten()
        rows, styles = (pixels - backdrop).flatten(2).flatten(0, 1), 2 * own + (given == solved)[some].flatten()
        # A clue may be drawn otherwise than an entry, and the puzzle tells the Painter which is which.
        if (rows - means_by(styles, rows, 2 * len(used))[styles]).square().sum() <= _VARIED * rows.square().sum():
            return None
        means = means_by(own, rows, len(used))
        likeness = (F.normalize(rows, dim=1) @ means.T).masked_fill(own[:, None] != torch.arange(len(used)).to(own), -1)
        return cls(kinds, rows[likeness.argmax(0)].view(-1, *backdrop.shape[1:]), backdrop)

    def draw(self, pairs: Tensor) -> Tensor:
        return cells.join((self.glyphs[self.kinds[pairs]] + self.backdrop).clamp(0, 1))
