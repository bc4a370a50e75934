"""Square boards of tokens."""

import torch
from torch import Tensor


def turned(boards: Tensor) -> Tensor:
    """(n, ..., side, side) boards in all eight turns and reflections, as (8 n, ..., side, side)."""
    return torch.cat([side.rot90(turns, (-2, -1)) for side in (boards, boards.mT) for turns in range(4)])
