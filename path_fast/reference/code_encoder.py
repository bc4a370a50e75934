"""An encoder for puzzles that are grids of symbols. It is not from the paper."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import truncated_normal

_SHIFTS = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))


class CodeEncoder(nn.Module):
    """Reads each cell by itself as one of `codes` codes, or as blank, and gives that code's embedding as its token.

    Code k means what the Thinker's output k does, and the blank comes last. It sees neither x_t nor the timestep.
    """

    positions = timestep_mlp = None
    sees_x_t = False

    def __init__(
        self, image_channels: int, image_size: int, hidden_size: int, grid: int, widths: tuple[int, ...], codes: int
    ) -> None:
        super().__init__()
        side = image_size // grid >> len(widths) - 1
        if image_size % grid or side == 0:
            raise ValueError(f"{image_size} pixels do not make {grid} cells that {len(widths)} layers can halve")
        self.grid, self.length, self.codes = grid, grid**2, codes
        self.first = nn.Conv2d(image_channels, widths[0], 5, padding=2)
        self.later = nn.ModuleList(nn.Conv2d(i, o, 3, padding=1) for i, o in itertools.pairwise(widths))
        self.hidden = nn.Linear(widths[-1] * side**2, 2 * widths[-1])
        self.head = nn.Linear(2 * widths[-1], codes + 1)
        self.embedding = nn.Parameter(truncated_normal(codes + 1, hidden_size, std=1.0))

    def forward(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return self.read(puzzle).softmax(2) @ self.embedding

    def read(self, puzzle: Tensor) -> Tensor:
        """(batch, channels, size, size) to logits, (batch, tokens, codes + 1)."""
        return self.classify(self._cells(puzzle)).unflatten(0, (len(puzzle), self.length))

    def read_again(self, puzzle: Tensor) -> Tensor:
        """The same, averaged over each cell as it is and moved by a pixel each way. All empty cells are read as one."""
        inked = (cells := self._cells(puzzle)).flatten(1).any(1)
        distinct = F.pad(cells[inked], (0, 0, 0, 0, 0, 0, 1, 0))
        moved = torch.cat([F.pad(distinct, (right, -right, down, -down)) for right, down in _SHIFTS])
        logits = self.classify(moved).unflatten(0, (len(_SHIFTS), -1)).mean(0)
        return logits[inked.cumsum(0) * inked].unflatten(0, (len(puzzle), self.length))

    def classify(self, cells: Tensor) -> Tensor:
        h = self.first(cells.contiguous(memory_format=torch.channels_last))
        for conv in self.later:
            h = conv(F.relu(F.max_pool2d(h, 2)))
        return self.head(F.relu(self.hidden(F.relu(h).flatten(1))))

    def _cells(self, puzzle: Tensor) -> Tensor:
        return (
            puzzle.unflatten(3, (self.grid, -1)).unflatten(2, (self.grid, -1)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        )
