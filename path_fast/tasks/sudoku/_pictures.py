"""Picture files of grids, as the renderer draws them."""

import os

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from ..._files import writing
from ..._pictures import DAMAGED, open_lazily, upright_rgba
from .._images import to_picture
from ._glyphs import CELL_SIZE, IMAGE_SIZE, split_cells
from ._rules import PuzzleError

_MAX_SIZE = 16 * IMAGE_SIZE
_EXPECTED = (
    f"expected a picture of {IMAGE_SIZE} x {IMAGE_SIZE} pixels (or a whole multiple, up to {_MAX_SIZE}) "
    "with white digits on black and no grid lines"
)


def read_picture(path: str | os.PathLike[str]) -> Tensor:
    """A picture of a grid as (1, 1, 144, 144) float32 in [0, 1]. Anything else raises PuzzleError."""
    try:
        with open_lazily(path) as picture:
            image = _to_image(picture)
        _check_drawing(image)
    except Image.DecompressionBombError:
        raise PuzzleError(f"{path}: far too large; {_EXPECTED}") from None
    except UnidentifiedImageError:
        raise PuzzleError(f"{path}: not a picture that can be read; {_EXPECTED}") from None
    except DAMAGED as error:
        raise PuzzleError(f"{path}: {getattr(error, 'strerror', None) or error}; {_EXPECTED}") from None
    return image


def write_picture(image: Tensor, path: str | os.PathLike[str]) -> None:
    """Writes a (1, 144, 144) image in [0, 1] as an 8-bit PNG. A failed write leaves `path` as it was."""
    if image.shape != (1, IMAGE_SIZE, IMAGE_SIZE) or not image.is_floating_point():
        raise ValueError(
            f"expected a float image of shape (1, {IMAGE_SIZE}, {IMAGE_SIZE}), got {image.dtype} {tuple(image.shape)}"
        )
    with writing(path) as staged:
        to_picture(image).save(staged, format="PNG")


def _to_image(picture: Image.Image) -> Tensor:
    width, height = picture.size
    if width != height or width % IMAGE_SIZE or width > _MAX_SIZE:
        raise ValueError(f"{width} x {height} pixels")
    rgba = np.asarray(upright_rgba(picture), dtype=np.float32) / 255
    colours, alpha = rgba[..., :3] * rgba[..., 3:], rgba[..., 3]
    if np.ptp(colours, axis=2).max() > 0.25:
        raise ValueError("in colour")
    if alpha.min() < 0.5 < alpha.max() and colours.max() < 0.5:
        raise ValueError("dark on transparent")
    grey = colours.mean(axis=2)
    scale = width // IMAGE_SIZE
    return torch.from_numpy(grey).reshape(1, 1, IMAGE_SIZE, scale, IMAGE_SIZE, scale).mean(dim=(3, 5))


def _check_drawing(image: Tensor) -> None:
    if image.mean() > 0.5:
        raise ValueError("the background is light")
    # MNIST leaves a margin around each glyph, so the pixel rows and columns at the cells' edges are nearly black.
    line_means = torch.cat([image.mean(dim=2), image.mean(dim=3)]).view(18, CELL_SIZE)
    if line_means[:, [0, -1]].max() > 0.1:
        raise ValueError("there is ink between the cells")
    if split_cells(image).mean(dim=(2, 3)).max() > 0.5:
        raise ValueError("a cell is filled in")
    if 0.05 < image.max() < 0.5:
        raise ValueError("too faint")
