"""A block for puzzles on a grid, in which cells talk through groups that it learns. It is not from the paper.

A cell has a head for each symbol, and all cells and all heads share their weights. Only the table knows one cell from
another: row g says how much each cell belongs to group g. Trained on Sudoku, its rows become rows, columns and boxes.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import Linear, rms_norm, truncated_normal

FEATURE_MULTIPLE = 16  # a vector of the widest CPU
# Some puzzles bring regions of their own, as Queens does. The first number of a token says which of them its cell lies
# in, counted from 1 in these steps, which bf16 holds exactly.
REGION_STEP, MOST_REGIONS = 1 / 128, 128


def regions_of(c: Tensor, regions: int) -> Tensor:
    """(batch, regions, tokens), like the table."""
    numbers = torch.arange(1, regions + 1, device=c.device)[:, None]
    return ((c[:, None, :, 0].detach() / REGION_STEP).round() == numbers).to(c.dtype)


class HeadMLP(nn.Module):
    """A ReGLU on each head, which also sees the mean over all heads."""

    def __init__(self, features: int, inner_size: int) -> None:
        super().__init__()
        self.gate_up_proj, self.mean_proj = (Linear(features, 2 * inner_size) for _ in range(2))
        self.down_proj = Linear(inner_size, features)

    def forward(self, h: Tensor) -> Tensor:
        """(..., heads, features)."""
        gate, up = (self.gate_up_proj(h) + self.mean_proj(h.mean(-2, keepdim=True))).chunk(2, dim=-1)
        return self.down_proj(F.relu(gate) * up)


class GroupBlock(nn.Module):
    """Cells are summed into groups, and each group answers its cells. On a `board`, so do a cell's neighbours."""

    def __init__(
        self, heads: int, features: int, inner_size: int, groups: int, board: tuple[int, int] | None, norm_eps: float
    ) -> None:
        super().__init__()
        self.heads, self.board, self.norm_eps = heads, board, norm_eps
        self.group_bias = nn.Parameter(truncated_normal(groups + 1, features, std=0.1))  # all regions share the last
        self.group_mlp, self.cell_mlp = HeadMLP(features, inner_size), HeadMLP(features, inner_size)
        self.neighbours = Linear(9 * features, features) if board else None
        for layer in filter(None, (self.group_mlp.down_proj, self.cell_mlp.down_proj, self.neighbours)):
            if not layer.weight.is_meta:
                layer.weight.data /= 2  # a new block then passes on more of its input than it adds

    def forward(self, h: Tensor, table: Tensor) -> Tensor:
        """`h` is (batch, tokens, hidden), and `table` (batch, groups and regions, tokens)."""
        own = torch.arange(table.shape[1], device=h.device).clamp(max=len(self.group_bias) - 1)
        sums = rms_norm(table @ h + self.group_bias[own].repeat(1, self.heads).to(h.dtype), self.norm_eps)
        heard = table.mT @ self._by_head(self.group_mlp, sums)
        h = rms_norm(h + heard + self._from_neighbours(h), self.norm_eps)
        return rms_norm(h + self._by_head(self.cell_mlp, h), self.norm_eps)

    def _by_head(self, mlp: HeadMLP, h: Tensor) -> Tensor:
        return mlp(h.unflatten(2, (self.heads, -1))).flatten(2)

    def _from_neighbours(self, h: Tensor) -> Tensor | float:
        """A 3 × 3 convolution of each head."""
        if self.board is None or self.neighbours is None:
            return 0
        (rows, columns), padded = self.board, F.pad(h.unflatten(1, self.board), (0, 0, 1, 1, 1, 1))
        taps = [padded[:, down : down + rows, right : right + columns] for down in range(3) for right in range(3)]
        return self.neighbours(torch.cat([tap.unflatten(3, (self.heads, -1)) for tap in taps], dim=4)).reshape(h.shape)


class GroupNetwork(nn.Module):
    """One update of a state, as `Network` is. Its blocks share the table."""

    def __init__(
        self,
        hidden_size: int,
        heads: int,
        num_layers: int,
        expansion: float,
        groups: int,
        board: tuple[int, int],
        neighbours: bool,
        norm_eps: float,
    ) -> None:
        super().__init__()
        features = hidden_size // heads
        inner_size = FEATURE_MULTIPLE * math.ceil(expansion * features / 2 / FEATURE_MULTIPLE)
        self.table = nn.Parameter(torch.empty(groups, board[0] * board[1]))
        if not self.table.is_meta:
            self.table.data.uniform_().pow_(4)  # each group starts with a few cells of its own
        sizes = (heads, features, inner_size, groups, board if neighbours else None, norm_eps)
        self.layers = nn.ModuleList(GroupBlock(*sizes) for _ in range(num_layers))

    def forward(self, state: Tensor, injection: Tensor, regions: Tensor) -> Tensor:
        h = state + injection
        table = torch.cat([self.table.to(h.dtype).expand(h.shape[0], -1, -1), regions], dim=1)
        for block in self.layers:
            h = block(h, table)
        return h
