"""The encoder learns to turn each cell into fixed vectors for its codes in the puzzle and in x_t.

The Thinker then gets something close to clean symbols, with no trace of the hand to tell one sample from another.
"""

import math

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...settings import Share
from ...tasks import cells
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_cells, mean_over, warped, where, with_mistakes
from ._noise import Noise, Noiser


class Reading(Objective):
    kind: str = "reading"
    needs = ("encoder", "coder")
    noise: Noise = Noise()
    warp: NonNegativeFloat = 0.1
    mistakes: Share = 0.5  # of the x_t have wrong cells, so that a clue cannot be read from there

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Reading]):
    def __init__(self, settings: Reading, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.noised = Noiser(settings.noise, self.network.scheduler, self.dice)
        self.encode = setup.compiled(self.network.encoder.forward)
        codes, width = self.network.coder.codes, self.network.thinker.hidden_size
        vectors = math.sqrt(width) * torch.nn.init.orthogonal_(
            torch.empty(2 * codes + 1, width, device=self.dice.device)
        )
        self.clue_vectors, drafts = vectors.split([codes + 1, codes])  # the last clue is the blank
        self.draft_vectors = (drafts - drafts.mean(0)) / 2  # centred, so that pure noise adds nothing

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        coder, encoder, dice = self.network.coder, self.network.encoder, self.dice
        puzzles, solutions, clues = draw_cells(self.setup, dice)
        codes = coder(solutions)
        added = ~clues & dice.chance(dice.uniform(1) ** 3, clues.shape[1])  # the Thinker starts on fuller puzzles
        puzzles, clues = warped(where(added, solutions, puzzles), self.settings.warp, dice), clues | added
        draft, draft_codes = with_mistakes(solutions, codes, dice.chance(self.settings.mistakes), coder, dice)
        c = self.encode(cells.join(puzzles), *self.noised(cells.join(draft))).float()
        if encoder.positions is not None:
            c = c - math.sqrt(c.shape[2]) * encoder.positions
        target = self.clue_vectors[codes.masked_fill(~clues, coder.codes)] + self.draft_vectors[draft_codes]
        read = (c.detach() @ self.clue_vectors.T).argmax(2) == codes
        return {"loss": (c - target).square().mean(), "clues_read": mean_over(clues, read)}
