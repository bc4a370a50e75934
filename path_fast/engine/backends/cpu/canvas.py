"""The canvas on the CPU's fused kernels."""

import functools

import torch
from torch import Tensor

from ....reference.code_encoder import CodeEncoder
from ... import fused_steering, fused_unet
from ...canvas import Canvas, require_one_dtype
from ...painter_limits import Limits, fuses_encoder, obstacles
from .classifiers import classify_codes

PIXELS_A_THREAD = 21_000  # in one pass. More pictures at a time would only push each other out of the caches


class CpuCanvas(Canvas):
    def __init__(self, plain: Canvas, kernels: fused_unet.Kernels, limits: Limits) -> None:
        require_one_dtype(plain)
        super().__init__(plain.encoder, plain.adapter, plain.unet, hint=plain.hint)
        self._kernels, self._obstacles = kernels, obstacles(plain, limits)
        self._unet = fused_unet.FusedUNet(plain.unet, kernels, limits)

    @torch.autocast("cpu", enabled=False)
    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        if isinstance(self.encoder, CodeEncoder):
            return self.encoder(puzzle, x_t, t, functools.partial(classify_codes, self.encoder))
        if not fuses_encoder(self._obstacles):
            return super().encode(puzzle, x_t, t)
        passes = self._passes(len(x_t))
        return torch.cat(
            [fused_steering.encode(self._kernels, self.encoder, puzzle[rows], x_t[rows], t) for rows in passes]
        )

    def read(self, puzzles: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", enabled=False):
            return self.encoder.read(puzzles, functools.partial(classify_codes, self.encoder))

    @torch.autocast("cpu", enabled=False)
    def steer(self, branch: int, logits: Tensor) -> None:
        self._controls[branch] = controls = fused_steering.empty_controls(
            self.adapter, len(logits), self.unet.conv_in.weight
        )
        for rows in self._passes(len(logits)):
            if self._obstacles["adapter"]:
                fused_steering.steer_as_it_is(self.adapter, logits[rows], fused_steering.of_rows(controls, rows))
            else:
                fused_steering.steer(self._kernels, self.adapter, logits[rows], fused_steering.of_rows(controls, rows))

    @torch.autocast("cpu", enabled=False)
    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        mid_shift, pictures = (
            self.adapter.timestep_mlp(t),
            {branch: torch.empty_like(x_t) for branch in sorted(self._controls)},
        )
        for rows in self._passes(len(x_t)):
            trunk = self._unet.descend(x_t[rows].contiguous(), t)
            for branch, out in pictures.items():
                out[rows] = self._unet.ascend(trunk, fused_steering.of_rows(self._controls[branch], rows), mid_shift)
        return list(pictures.values())

    def _passes(self, batch: int) -> list[slice]:
        size = max(1, torch.get_num_threads() * PIXELS_A_THREAD // self.adapter.image_size**2 // self.adapter.patch)
        return [slice(first, first + size) for first in range(0, batch, size)]
