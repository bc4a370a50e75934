"""What an encoder with codes makes of x_t. It is not from the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FIRST_STRENGTH = 0.35  # of a clue's. At 1, a wrong cell of the draft would count as much as the puzzle


class DraftReader(nn.Module):
    """Reads a cell of the noisy picture as a faint clue."""

    def __init__(self, pixels: int, width: int, codes: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(pixels, width), nn.Linear(width, codes)
        self.strength = nn.Parameter(torch.full((1,), _FIRST_STRENGTH))

    def forward(self, cells: Tensor) -> Tensor:
        """(..., pixels) to a weight for each code. All are 0 for a cell that shows nothing, as they are without x_t."""
        return self.strength * (self.classify(cells).softmax(-1) - 1 / self.head.out_features)

    def classify(self, cells: Tensor) -> Tensor:
        return self.head(F.relu(self.hidden(cells)))
