"""A code for each cell of a picture, found without labels. It serves training alone, and has no part in an answer."""

import torch
from torch import Tensor, nn

from ..tasks import Dice, Layout


class Coder(nn.Module):
    """Cells are (rows, tokens, channels, cell, cell). The objective "cells" trains it."""

    gallery: Tensor  # (codes, examples, pixels): the clearest cells of each code

    def __init__(self, layout: Layout, codes: int, width: int, examples: int) -> None:
        super().__init__()
        self.codes, cell = codes, layout.size // layout.grid
        self.cell_shape = (layout.channels, cell, cell)
        self.classifier = nn.Sequential(
            *(nn.Conv2d(layout.channels, width, 3, padding=1), nn.MaxPool2d(2), nn.SiLU()),
            *(nn.Conv2d(width, 2 * width, 3, padding=1), nn.MaxPool2d(2), nn.SiLU(), nn.Flatten()),
            *(nn.Linear(2 * width * (cell // 4) ** 2, 8 * width), nn.SiLU(), nn.Linear(8 * width, codes)),
        )
        self.register_buffer("gallery", torch.zeros(codes, examples, layout.channels * cell**2))

    def forward(self, cells: Tensor) -> Tensor:
        return self.classifier(cells.flatten(0, 1)).argmax(1).view(cells.shape[:2])

    def draw(self, codes: Tensor, dice: Dice) -> Tensor:
        return self.gallery[codes, dice.below(self.gallery.shape[1], codes.shape[1])].unflatten(2, self.cell_shape)
