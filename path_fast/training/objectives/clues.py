"""A code encoder learns to read without labels, in the codes that a trained adapter and Painter already paint.

A clue and its cell in the solution show one symbol in two handwritings, so each is taught what both together suggest.
At first a cell suggests the code whose drawing by the Painter is nearest, which settles which code is which.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ...reference import painter
from ...reference.code_encoder import CodeEncoder
from ...settings import Share
from ...tasks import cells
from . import Metrics, Objective, Setup, Trainer
from ._cells import draw_cells, mean_over, roughened, warped

_PAINTERS_SAY = 3.0  # in logits
_MOST_SAY = 6.0  # of one handwriting, so that its partner can outvote a confident mistake
_PAINTED_AT = 0.8  # of the timesteps: late enough for an average glyph, and early enough to obey the adapter


class Clues(Objective):
    kind: str = "clues"
    needs = ("encoder", "adapter", "painter")
    pairs: PositiveInt = 16  # clues taken from each puzzle
    warp: NonNegativeFloat = 0.15
    rough: Share = 0.3  # of the cells are blurred and made bolder or fainter, as in a photo
    guided_until: Share = 0.2  # of the stage

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Clues]):
    centres: Tensor  # (codes, pixels)

    def __init__(self, settings: Clues, setup: Setup) -> None:
        super().__init__(settings, setup)
        if not isinstance(self.network.encoder, CodeEncoder):
            raise ValueError("the objective 'clues' needs model.encoder_codes")
        self.register_buffer("centres", self._painted_codes(), persistent=False)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, encoder, dice = self.settings, self.network.encoder, self.dice
        puzzles, solutions, clues = draw_cells(self.setup, dice)
        chosen = (clues + dice.uniform(clues.shape[1])).topk(min(settings.pairs, clues.shape[1])).indices
        rows = torch.arange(len(clues), device=clues.device)[:, None]
        pairs, counted = torch.cat([puzzles[rows, chosen], solutions[rows, chosen]], dim=1), clues[rows, chosen]
        seen = roughened(warped(pairs, settings.warp, dice), settings.rough, dice)
        logits = encoder.classify(F.pad(seen, (0, 0, 0, 0, 0, 0, 0, 1)).flatten(0, 1)).float()
        logits, blank = logits.unflatten(0, (len(seen), -1)).log_softmax(2).split(seen.shape[1], dim=1)

        with torch.no_grad():
            nearest = F.one_hot(torch.cdist(pairs.flatten(2), self.centres[None]).argmin(2), encoder.codes)
            # Any two cells agree if all get the same code, so a code counts for less the more often it is given.
            own = logits[:, :, :-1].log_softmax(2)
            own = own.clamp(min=-_MOST_SAY) - (own.exp().mean(1, keepdim=True) + 1 / own.shape[1]).log()
            votes = torch.lerp(_PAINTERS_SAY * nearest, own, (progress / settings.guided_until).clamp(max=1) ** 2)
            target = votes.unflatten(1, (2, -1)).sum(1).softmax(2)
        clue, solution = logits[:, :, :-1].chunk(2, dim=1)
        loss = mean_over(counted, -(target * (clue + solution)).sum(2) / 2) - blank[:, 0, -1].mean() / settings.pairs
        return {"loss": loss, "agreement": mean_over(counted, clue.argmax(2) == solution.argmax(2))}

    @torch.no_grad()
    def _painted_codes(self) -> Tensor:
        network, device, (size, channels, grid) = self.network, self.dice.device, self.network.layout
        codes, outputs = network.encoder.codes, network.adapter.in_channels
        dice = torch.Generator().manual_seed(0)
        shown = F.one_hot(torch.randperm(2 * grid**2, generator=dice) % codes, outputs).float().to(device)
        noise = torch.randn(2, channels, size, size, generator=dice).to(device)
        t = torch.tensor([int(_PAINTED_AT * network.timesteps)], device=device)
        logits = (0.9 * shown + 0.1 / outputs).log().view(2, grid**2, outputs)
        painted = cells.split(painter.paint(network.painter, network.adapter, logits, noise, t).clamp(0, 1), grid)
        return (shown / shown.sum(0)).T[:codes] @ painted.flatten(2).flatten(0, 1)
