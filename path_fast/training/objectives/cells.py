"""A reader of cells learns the codes that the survey has found, so it needs no labels.

The reader is the encoder, if that reads codes, and otherwise the coder.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ...reference.code_encoder import CodeEncoder
from ..survey import cells_at, means_by
from . import Metrics, Objective, Setup, Trainer
from ._cells import warped

_CANDIDATES_PER_PLACE = 6  # in the gallery
_NOISE = 0.03  # the largest deviation of a pixel's, as from JPEG


class Cells(Objective):
    kind: str = "cells"
    cells: PositiveInt = 16  # for each row of the batch
    warp: NonNegativeFloat = 0.1

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Cells]):
    def __init__(self, settings: Cells, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.is_encoder = isinstance(getattr(self.network, "encoder", None), CodeEncoder)
        if not (self.is_encoder or getattr(self.network, "coder", None)):
            raise ValueError("the objective 'cells' needs model.codes or model.encoder_codes")
        survey = self.survey = setup.survey()
        codes, grounds = survey.roles.codes, survey.roles.grounds[:, None].expand(-1, 2, -1)
        is_taught = F.pad(survey.roles.is_visible, (0, 2), value=self.is_encoder)[codes]  # the last two: fixed, blank
        is_taught[: survey.held_out] = is_taught[:, :, list(survey.roles.margin)] = False
        self.codes, self.grounds, numbers = codes.flatten(), grounds.flatten(), is_taught.flatten().nonzero()[:, 0]
        kinds, order = (self.grounds * (survey.blank + 1) + self.codes)[numbers].sort(stable=True)
        self.numbers, self.counts = numbers[order], kinds.unique_consecutive(return_counts=True)[1]
        self.starts = self.counts.cumsum(0) - self.counts

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, dice, count = self.network, self.dice, self.settings.cells
        kinds = dice.below(len(self.counts), count)  # a rare kind gets as many turns as a common one
        numbers = self.numbers[self.starts[kinds] + dice.below(2**31, count) % self.counts[kinds]]
        seen = warped(cells_at(self.survey.pictures, network.layout.grid, numbers) / 255, self.settings.warp, dice)
        blur, noise = dice.uniform(2, count, 1, 1, 1).unbind(1)
        blurred = F.avg_pool2d(seen.flatten(0, 1), 3, 1, 1, count_include_pad=False).view_as(seen)
        seen = (torch.lerp(seen, blurred, blur**3) + _NOISE * noise * dice.normal(*seen.shape[1:])).flatten(0, 1)

        logits = (network.encoder.classify if self.is_encoder else network.coder.classifier)(seen).float()
        logits, of_grounds = logits.tensor_split([self.survey.blank + 1], dim=1)
        codes, grounds = self.codes[numbers].flatten(), self.grounds[numbers].flatten()
        loss = F.cross_entropy(logits, codes) + (F.cross_entropy(of_grounds, grounds) if of_grounds.shape[1] else 0)
        return {"loss": loss, "cells_read": logits.argmax(1) == codes}

    def finish(self) -> None:
        """Fill the coder's gallery with the cells that lie most clearly nearest to their own code's mean."""
        if self.is_encoder:
            return
        coder, numbers = self.network.coder, self.numbers[torch.randperm(len(self.numbers))]
        numbers = numbers[: _CANDIDATES_PER_PLACE * coder.gallery.shape[:2].numel()]
        pixels, codes = (
            cells_at(self.survey.pictures, self.network.layout.grid, numbers).flatten(1) / 255,
            self.codes[numbers],
        )
        distances = torch.cdist(pixels, means_by(codes, pixels, coder.codes))
        for code, places in enumerate(coder.gallery):
            rival = distances.index_fill(1, codes.new_full((1,), code), torch.inf).amin(1)
            clearest = (rival - distances[:, code]).masked_fill(codes != code, -torch.inf).argsort(descending=True)
            places.copy_(pixels[clearest[torch.arange(len(places)) % max(1, int((codes == code).sum()))]])
