"""What the objectives that work cell by cell share. Cells are (rows, tokens, channels, cell, cell)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models._coder import Coder
from ...tasks import Dice, Examples, cells
from . import Setup

_MOST_MISTAKES = 0.5


def draw_pairs(setup: Setup, surveyed: bool) -> Examples:
    """Puzzles, and what the Painter is to paint for them."""
    pairs = setup.survey().examples(setup.survey().numbers(setup.dice)) if surveyed else setup.examples(setup.dice)
    return Examples(pairs[0], pairs[1] - pairs[0]) if getattr(setup.network, "paints_changes", False) else pairs


def draw_cells(setup: Setup, dice: Dice) -> tuple[Tensor, Tensor, Tensor]:
    """Puzzles, solutions, and which of the puzzles' cells hold a clue."""
    puzzles, solutions = (cells.split(pictures, setup.network.layout.grid) for pictures in setup.examples(dice))
    return puzzles, solutions, puzzles.flatten(2).amax(2) > 0


def where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    return torch.where(chosen[:, :, None, None, None], these, others)


def spoilt_cells(spoilt: Tensor, tokens: int, dice: Dice) -> Tensor:
    """Up to half of each `spoilt` row."""
    return spoilt[:, None] & dice.chance(_MOST_MISTAKES * dice.uniform(1), tokens)


def with_mistakes(picture: Tensor, codes: Tensor, spoilt: Tensor, coder: Coder, dice: Dice) -> tuple[Tensor, Tensor]:
    """The cells and their codes, where some of each `spoilt` row have been drawn again at random."""
    tokens = codes.shape[1]
    redrawn = spoilt_cells(spoilt, tokens, dice)
    codes = torch.where(redrawn, dice.below(coder.codes, tokens), codes)
    return where(redrawn, coder.draw(codes, dice), picture), codes


def warped(picture: Tensor, strength: float, dice: Dice) -> Tensor:
    """Each cell under an affine map of its own, whose six entries are moved by up to `strength`."""
    if not strength:
        return picture
    line = (2 * torch.arange(picture.shape[-1], device=picture.device) + 1) / picture.shape[-1] - 1
    points = torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1)  # (cell, cell, 2)
    entries = strength * (2 * dice.uniform(picture.shape[1], 1, 1, 3, 2).flatten(0, 1) - 1)
    moved = points + (F.pad(points, (0, 1), value=1)[..., None] * entries).sum(-2)
    return F.grid_sample(picture.flatten(0, 1), moved, padding_mode="border", align_corners=False).view_as(picture)


def mean_over(chosen: Tensor, values: Tensor) -> Tensor:
    """Each row counts alike, so the mean does not depend on how rows are shared between processes."""
    return ((values * chosen).sum(1) / chosen.sum(1).clamp(min=1)).mean()
