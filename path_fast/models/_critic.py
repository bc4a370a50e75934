"""DART's critic. It serves training alone, and has no part in an answer."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ..settings import Settings


class CriticSettings(Settings):
    """A recurrent critic applies one block `critic_depth` times, and a feed-forward one has that many."""

    critic: Literal["recurrent", "feed-forward"] | None = None
    critic_depth: PositiveInt = 5

    def make_critic(self, vocabulary: int, outputs: int, width: int, block: Callable[[], nn.Module]) -> "Critic | None":
        """The blocks mirror the model's own. Each takes a state and the input, both (rows, tokens, width)."""
        if self.critic is None:
            return None
        blocks = [block() for _ in range(1 if self.critic == "recurrent" else self.critic_depth)]
        return Critic(vocabulary, outputs, width, blocks, self.critic_depth)


class Critic(nn.Module):
    def __init__(self, vocabulary: int, outputs: int, width: int, blocks: list[nn.Module], depth: int) -> None:
        super().__init__()
        self.vocabulary, self.depth = vocabulary, depth
        self.read = nn.Linear(vocabulary + outputs, width, bias=False)
        self.blocks = nn.ModuleList(blocks)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, puzzles: Tensor, beliefs: Tensor) -> Tensor:
        """A score for each puzzle and its (tokens, outputs) probabilities: high if they look like a solution."""
        clues = puzzles[:, :, None] == torch.arange(self.vocabulary, device=puzzles.device)
        h = seen = self.read(torch.cat([clues, beliefs], dim=2))
        for step in range(self.depth):
            h = self.blocks[step % len(self.blocks)](h, seen)
        return self.score(h).float().mean((1, 2))
