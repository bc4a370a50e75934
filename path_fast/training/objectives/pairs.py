"""Purer codes: a classifier learns to give a clue the code of its partner in the solution.

That code is the partner's cluster, unless the classifier is sure of another. Its mistakes depend on the partner's
hand, which the classifier cannot see in the clue, so it does not learn them.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...tasks import Dice
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_cells, mean_over, warped

_CANDIDATES_PER_PLACE = 6  # in the gallery
_CLUSTERS_SAY = 1.5  # in logits. Left wholly to itself, a young classifier gives every cell the same code.


class Pairs(Objective):
    kind: str = "pairs"
    needs = ("coder",)
    warp: NonNegativeFloat = 0.1

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Pairs]):
    def forward(self, progress: Tensor, phase: int) -> Metrics:
        coder, (puzzles, solutions, clues) = self.network.coder, draw_cells(self.setup, self.dice)
        with torch.no_grad():
            clustered = coder.cluster(solutions)[:, :, None] == torch.arange(coder.codes, device=clues.device)
            partners = (coder.logits(solutions) + _CLUSTERS_SAY * clustered).argmax(2)
        logits = coder.logits(warped(puzzles, self.settings.warp, self.dice))
        losses = F.cross_entropy(logits.mT, partners, reduction="none")
        return {"loss": mean_over(clues, losses), "agreement": mean_over(clues, logits.argmax(2) == partners)}

    def finish(self) -> None:
        """Fill the gallery with the cells that lie most clearly nearest to their own code's centre."""
        coder = self.network.coder
        places = coder.gallery.shape[1]
        rows = 1 + _CANDIDATES_PER_PLACE * places * coder.codes // self.network.layout.grid**2
        picture = draw_cells(self.setup, Dice(rows, self.dice.device))[1]
        codes, candidates = coder(picture).flatten(), picture.flatten(2).flatten(0, 1)
        distances = torch.cdist(candidates, coder.centres)
        for code in range(coder.codes):
            rival = distances.index_fill(1, codes.new_full((1,), code), torch.inf).amin(1)
            clearness = (rival - distances[:, code]).masked_fill(codes != code, -torch.inf)
            coder.gallery[code] = candidates[clearness.topk(places).indices]
