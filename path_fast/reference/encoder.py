"""The condition encoder: a puzzle and the noisy picture become the Thinker's tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .timestep import TimestepMLP


class Encoder(nn.Module):
    """Three pooled convolutions, then one token for each cell of a `grid` × `grid` map.

    `positions` adds a learned table with a row a token, which the paper's encoder does not have. Without `sees_x_t` it
    reads the puzzle alone.
    """

    def __init__(
        self,
        image_channels: int = 1,
        hidden_size: int = 512,
        grid: int = 9,
        widths: tuple[int, ...] = (128, 256, 256),
        positions: bool = False,
        timestep: bool = False,
        sees_x_t: bool = True,
    ) -> None:
        super().__init__()
        self.grid, self.length, self.sees_x_t = grid, grid**2, sees_x_t
        inputs = ((1 + sees_x_t) * image_channels, *widths[:-1])
        self.pooled = nn.ModuleList(nn.Conv2d(i, o, 3, padding=1) for i, o in zip(inputs, widths, strict=True))
        self.narrow = nn.Conv2d(widths[-1], widths[0], 3, padding=1)
        self.norm = nn.GroupNorm(32, widths[0])
        self.proj = nn.Linear(widths[0], hidden_size)
        if not self.proj.weight.is_meta:  # there it would import torch.compile, which takes a second
            nn.init.normal_(self.proj.weight, std=(hidden_size * widths[0]) ** -0.5)
        nn.init.zeros_(self.proj.bias)
        self.positions = nn.Parameter(torch.zeros(grid * grid, hidden_size)) if positions else None
        self.timestep_mlp = TimestepMLP(hidden_size) if timestep else None

    def forward(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        """Two (batch, channels, height, width) pictures and (batch,) or (1,) steps to c, (batch, tokens, hidden)."""
        h = self.seen(puzzle, x_t)
        for conv in self.pooled:
            h = F.max_pool2d(F.silu(conv(h)), 2)
        return self.tokens(h, t)

    def seen(self, puzzle: Tensor, x_t: Tensor) -> Tensor:
        return torch.cat([puzzle, x_t], dim=1) if self.sees_x_t else puzzle

    def tokens(self, h: Tensor, t: Tensor) -> Tensor:
        """The part that follows the pooled convolutions."""
        h = F.adaptive_avg_pool2d(F.silu(self.norm(self.narrow(h))), self.grid)
        c = self.proj(h.flatten(2).transpose(1, 2))
        if self.positions is not None:
            c = c + self.positions
        if self.timestep_mlp is not None:
            c = c + self.timestep_mlp(t)[:, None]
        return math.sqrt(c.shape[-1]) * c
