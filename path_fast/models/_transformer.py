"""The plain transformer of the baselines that fill in blanks. It has no recursion."""

import copy
from abc import abstractmethod
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ..evaluation import Answerer
from ..reference.blocks import Linear, rms_norm
from ..tasks import Dice, Task
from . import Effort, Model
from ._symbols import symbols_of

Cache = list[tuple[Tensor, Tensor]]  # each layer's keys and values so far


class Filler(Model):
    """A kind of these says how it is trained, and how it answers. Logits are over the tokens that may fill a blank."""

    hidden_size: PositiveInt = 256
    num_heads: PositiveInt = 8
    num_layers: PositiveInt = 6
    # With "regions", a cell's position is the sum of a learned vector for each of its row, its column and its box.
    # With "heads" it has no position: the heads take turns at attending within its row, its column and its box.
    positions: Literal["random", "regions", "heads"] = "regions"

    @abstractmethod
    def training_logits(
        self, net: "Transformer", puzzles: Tensor, solutions: Tensor, dice: Dice
    ) -> tuple[Tensor, Tensor]:
        """Logits for every cell, and which of them count."""

    @abstractmethod
    def fill(self, net: "Transformer", puzzles: Tensor, effort: Effort, noise: list[torch.Generator]) -> Tensor: ...

    def build(self, task: Task) -> "Transformer":
        return Transformer(self, task)

    def answerer(self, network: Any, effort: Effort, dtype: torch.dtype) -> Answerer:
        net = copy.deepcopy(network).to(dtype).requires_grad_(False)
        return Answerer(lambda puzzles, noise: self.fill(net, puzzles.to(net.regions.device), effort, noise))


class Transformer(nn.Module):
    regions: Tensor
    within: Tensor | None

    def __init__(self, settings: Filler, task: Task) -> None:
        super().__init__()
        task, width = symbols_of(task), settings.hidden_size
        if task.blank is None:
            raise ValueError(f"this model fills in blanks, and the task {task.kind!r} has none")
        if width % settings.num_heads:
            raise ValueError(f"hidden_size {width} does not split into {settings.num_heads} heads")
        self.settings, self.blank, self.fillers = settings, task.blank, task.vocabulary - task.blank - 1
        regions, within = torch.arange(task.tokens)[None] if settings.positions == "random" else task.regions(), None
        if settings.positions == "heads":
            turns = torch.arange(settings.num_layers * settings.num_heads).view(-1, settings.num_heads)
            of_heads = regions[turns % len(regions)]  # (layers, heads, tokens)
            regions, within = torch.zeros_like(regions[:1]), of_heads[..., None] == of_heads[..., None, :]
        self.register_buffer("within", within, persistent=False)
        self.register_buffer("regions", regions + task.tokens * torch.arange(len(regions))[:, None], persistent=False)
        self.places = nn.Embedding(regions.numel(), width)
        self.clues, self.drafts = nn.Embedding(task.vocabulary, width), nn.Embedding(task.vocabulary, width)
        self.layers = nn.ModuleList(_Layer(width, settings.num_heads) for _ in range(settings.num_layers))
        self.head = Linear(width, self.fillers)

    def positions(self) -> Tensor:
        return self.places(self.regions).sum(0)

    def forward(self, h: Tensor, mask: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        """With a `cache`, `h` continues the tokens that it holds, and is added to them."""
        earlier = [*cache] if cache else [None for _ in self.layers]
        kept = []
        for number, (layer, past) in enumerate(zip(self.layers, earlier, strict=True)):
            h, present = layer(h, mask if self.within is None else self.within[number, None], past)
            kept.append(present)
        if cache is not None:
            cache[:] = kept
        return self.head(rms_norm(h))

    def token(self, choice: Tensor) -> Tensor:
        return choice + self.blank + 1


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.out = heads, Linear(width, 3 * width), Linear(width, width)
        self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, h: Tensor, mask: Tensor | None, past: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Any]:
        q, k, v = self.qkv(rms_norm(h)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if past is not None:
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        h = h + self.out(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
        return h + self.down(F.gelu(self.up(rms_norm(h)))), (k, v)
