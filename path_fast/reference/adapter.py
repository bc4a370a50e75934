"""The ControlNet adapter: the Thinker's logits become one residual for each skip of the Painter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .timestep import TimestepMLP


class Controls(NamedTuple):
    """What steers the Painter, less the timestep term, so it stays valid for as long as the logits do."""

    skips: list[Tensor]  # (batch, channels, height, width), in the order of the Painter's down path
    mid: Tensor


class Refine(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.GroupNorm(math.gcd(32, channels), channels)

    def forward(self, h: Tensor) -> Tensor:
        return h + F.silu(self.norm(self.conv(h)))


class Adapter(nn.Module):
    """A pyramid with the Painter's shapes. Each of its `stages` feeds one of the `zero_convs`, the last the mid.

    The first `skipped` tokens have no place in the picture, and are not read. The Painter takes squares of `patch`
    pixels as one, so `image_size` counts those. With a `puzzle_in`, the last of the `in_channels` come from the puzzle.
    With `pixels`, a token's side and the picture's channels, the puzzle itself follows them at full resolution.
    """

    def __init__(
        self,
        in_channels: int = 11,
        image_size: int = 144,
        widths: tuple[int, ...] = (32, 64, 64),
        layers_per_block: int | Sequence[int] = 2,
        bridge: str = "softmax",
        skipped: int = 0,
        patch: int = 1,
        puzzle_in: nn.Conv2d | None = None,
        pixels: tuple[int, int] = (1, 0),
    ) -> None:
        super().__init__()
        if bridge not in ("softmax", "normalized", "logits"):
            raise ValueError(f"bridge must be 'softmax', 'normalized' or 'logits', got {bridge!r}")
        self.in_channels, self.image_size, self.bridge, self.skipped = in_channels, image_size, bridge, skipped
        self.patch, self.puzzle_in, (self.cell, picture_channels) = patch, puzzle_in, pixels
        self.sees_pixels = picture_channels > 0
        self.cue_channels = in_channels + picture_channels * self.cell**2
        self.code_channels = in_channels + picture_channels * patch**2
        self.bridge_norm = nn.BatchNorm2d(in_channels) if bridge == "normalized" else None
        self.stages, self.zero_convs = nn.ModuleList(), nn.ModuleList()

        channels = widths[0]
        self._add_stage(channels, nn.Conv2d(self.code_channels, channels, 3, padding=1))
        layers = [layers_per_block] * len(widths) if isinstance(layers_per_block, int) else layers_per_block
        for level, width in enumerate(widths):
            if level > 0:
                self._add_stage(channels, nn.Conv2d(channels, channels, 3, stride=2, padding=1))
            for _ in range(layers[level]):
                widen = [nn.Conv2d(channels, width, 1)] if channels != width else []
                self._add_stage(width, *widen, Refine(width))
                channels = width
        self._add_stage(channels, Refine(channels))
        self.timestep_mlp = TimestepMLP(channels)  # added to the mid control by whoever paints

    def _add_stage(self, channels: int, *layers: nn.Module) -> None:
        zero_conv = nn.Conv2d(channels, channels, 1)
        for parameter in zero_conv.parameters():
            nn.init.zeros_(parameter)
        self.stages.append(nn.Sequential(*layers))
        self.zero_convs.append(zero_conv)

    def cue(self, logits: Tensor, puzzles: Tensor) -> Tensor:
        """What `forward` takes: the logits, and after them what it sees of each token's part of the puzzle."""
        seen = [] if self.puzzle_in is None else [self.puzzle_in(2 * puzzles.to(self.puzzle_in.weight.dtype) - 1)]
        seen += [F.pixel_unshuffle(2 * puzzles - 1, self.cell)] if self.sees_pixels else []
        if not seen:
            return logits
        return torch.cat([logits.expand(len(puzzles), -1, -1), *(s.flatten(2).mT.to(logits.dtype) for s in seen)], 2)

    def forward(self, logits: Tensor) -> Controls:
        """(batch, tokens, channels) logits of a square token grid to the Painter's residuals."""
        h = F.interpolate(self.code(logits), self.image_size, mode="bilinear", align_corners=False)
        controls = []
        for stage, zero_conv in zip(self.stages, self.zero_convs, strict=True):
            h = stage(h)
            controls.append(zero_conv(h))
        return Controls(controls[:-1], controls[-1])

    def code(self, logits: Tensor) -> Tensor:
        """The bridged logits as a (batch, channels, grid, grid) map, or beside the puzzle's pixels at their size."""
        grid = math.isqrt(logits.shape[1] - self.skipped)
        code, pixels = logits[:, self.skipped :, : self.in_channels], logits[:, :, self.in_channels :]
        if self.bridge == "softmax":  # along the last dimension, where it rounds alike in any batch
            own = self.in_channels - (0 if self.puzzle_in is None else self.puzzle_in.out_channels)
            beliefs = code[:, :, :own].softmax(2, dtype=torch.promote_types(code.dtype, torch.float32))
            code = torch.cat([beliefs, code[:, :, own:]], dim=2)
        code = code.transpose(1, 2).unflatten(2, (grid, grid)).to(self.timestep_mlp.mix.weight.dtype)
        code = code if self.bridge_norm is None else self.bridge_norm(code)
        if not self.sees_pixels:
            return code
        puzzle = F.pixel_unshuffle(F.pixel_shuffle(pixels.mT.unflatten(2, (grid, grid)), self.cell), self.patch)
        return torch.cat([F.interpolate(code, self.image_size, mode="bilinear"), puzzle.to(code.dtype)], dim=1)
