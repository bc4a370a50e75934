"""The paper's other ways from the Thinker's logits to a picture, beside the ControlNet adapter."""

import math
from abc import abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .timestep import TimestepMLP


class Coupling(nn.Module):
    """Its forward takes (batch, tokens, channels) logits to a code, which stays valid for as long as they do."""

    patch = 1

    def cue(self, logits: Tensor, puzzles: Tensor) -> Tensor:
        return logits

    @abstractmethod
    def paint(self, painter: Any, code: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        """The clean picture. `code` and `t` have a row for each picture, or one for all."""


class TokenAdapter(Coupling):
    """App. F. After each block of a DiT, a projection of each token's logits is added to the patch in its place."""

    def __init__(self, in_channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.proj, self.timestep_mlp = nn.Linear(in_channels, width), TimestepMLP(width)
        self.values = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layers))
        self.outputs = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layers))
        for weight in self.outputs.parameters():
            nn.init.zeros_(weight)

    def forward(self, logits: Tensor) -> Tensor:
        return self.proj(logits)

    def paint(self, painter: Any, code: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        """The forward of diffusers' `PixArtTransformer2DModel`, which has no way in between its blocks."""
        code, h = code + self.timestep_mlp(t)[:, None], painter.pos_embed(x_t)
        modulation, time = painter.adaln_single(t.expand(len(h)), None, batch_size=len(h), hidden_dtype=h.dtype)
        for block, value, output in zip(painter.transformer_blocks, self.values, self.outputs, strict=True):
            h = block(h, timestep=modulation) + output(value(code))
        shift, scale = (painter.scale_shift_table + time[:, None]).chunk(2, dim=1)
        return unpatched(painter.proj_out(painter.norm_out(h) * (1 + scale) + shift), painter.out_channels)


class ChannelAdapter(Coupling):
    """App. I. The logits are enlarged to the picture, and follow x_t as further channels of a UNet's input."""

    WIDTH = 16

    def __init__(self, in_channels: int, image_size: int) -> None:
        super().__init__()
        self.in_channels, self.image_size = in_channels, image_size
        self.first = nn.Conv2d(in_channels, self.WIDTH, 3, padding=1)
        self.second = nn.Conv2d(self.WIDTH, self.WIDTH, 3, padding=1)

    def forward(self, logits: Tensor) -> Tensor:
        code = logits.mT.unflatten(2, (math.isqrt(logits.shape[1]), -1))
        return self.second(F.silu(self.first(F.interpolate(code, self.image_size, mode="bilinear"))))

    def paint(self, painter: Any, code: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return painter(torch.cat([x_t, code.expand(len(x_t), -1, -1, -1)], dim=1), t).sample


class PatchHead(Coupling):
    """Table 1's TRM. There is no Painter: each token's logits give the pixels of its patch."""

    def __init__(self, in_channels: int, image_channels: int, patch: int) -> None:
        super().__init__()
        self.image_channels, self.proj = image_channels, nn.Linear(in_channels, image_channels * patch**2)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, logits: Tensor) -> Tensor:
        return unpatched(self.proj(logits), self.image_channels)

    def paint(self, painter: None, code: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return code.expand_as(x_t)


def unpatched(patches: Tensor, channels: int) -> Tensor:
    """(batch, grid², patch² × channels) to (batch, channels, size, size)."""
    grid, patch = math.isqrt(patches.shape[1]), math.isqrt(patches.shape[2] // channels)
    pixels = patches.reshape(-1, grid, grid, patch, patch, channels).permute(0, 5, 1, 3, 2, 4)
    return pixels.reshape(-1, channels, grid * patch, grid * patch)
