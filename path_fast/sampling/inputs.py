"""What a caller hands to the pipeline, checked and turned into tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from .._pictures import as_shown
from .denoise import Generators
from .modules import SteeringModules

Pictures = Tensor | Image | Sequence[Image]


def puzzles_for(steering: SteeringModules, given: Pictures) -> Tensor:
    shape = steering.puzzle_shape
    if steering.config.objects:
        if not (isinstance(given, Tensor) and given.shape[1:] == shape and given.isfinite().all()):
            raise ValueError(f"this model's puzzles are scenes: finite tensors (batch, {shape[0]}, {shape[1]})")
        return given
    puzzles = given if isinstance(given, Tensor) else _from_pil(given, shape)
    if puzzles.shape[1:] != shape or not puzzles.is_floating_point():
        raise ValueError(
            f"puzzles must be float pictures of shape (batch, {', '.join(map(str, shape))}), "
            f"got {puzzles.dtype} {tuple(puzzles.shape)}"
        )
    if not ((puzzles >= 0) & (puzzles <= 1)).all():
        raise ValueError(f"pixels must lie in [0, 1], got {puzzles.min():.3g} to {puzzles.max():.3g}")
    return puzzles


def _from_pil(given: Image | Sequence[Image], shape: tuple[int, ...]) -> Tensor:
    pictures = list(given) if isinstance(given, Sequence) else [given]
    for picture in pictures:
        if not isinstance(picture, Image):
            raise TypeError(f"puzzles are one tensor, or PIL pictures; got {type(picture).__name__}")
        if picture.size != shape[1:]:
            raise ValueError(f"pictures must be {shape[1]} × {shape[2]}, got {picture.width} × {picture.height}")
    mode = "L" if shape[0] == 1 else "RGB"
    pixels = [np.atleast_3d(np.asarray(as_shown(picture).convert(mode))) for picture in pictures]
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 255 if pictures else torch.empty(0, *shape)


def check_generators(generator: Generators, puzzles: int) -> None:
    each = generator if isinstance(generator, list) else [] if generator is None else [generator]
    if others := [type(one).__name__ for one in each if not isinstance(one, torch.Generator)]:
        raise TypeError(f"generator must be a torch.Generator or a list of them, got {others[0]}")
    if isinstance(generator, list) and len(generator) != puzzles:
        raise ValueError(f"got {len(generator)} generators for {puzzles} puzzles")
