"""A painted answer, drawn onto the photo that its puzzle came from."""

import cv2
import numpy as np
from PIL import Image
from torch import Tensor

from ... import cells
from ._lattice import Lattice

_CELL = 64  # pixels, before the drawing is laid onto the photo
_ANSWER, _READING, _DOUBT = (0, 70, 220), (0, 140, 60), (230, 0, 0)


def overlay(photo: Image.Image, lattice: Lattice, painted: Tensor, is_clue: Tensor, doubtful: Tensor) -> Image.Image:
    layer, glyphs = Image.new("RGBA", photo.size), cells.split(painted[None].float().cpu(), 9)[0, :, 0]
    for cell, glyph in enumerate(glyphs.nan_to_num().numpy()):
        row, column = divmod(cell, 9)
        left, top, side = (column + 0.6, row + 0.02, 0.42) if is_clue[cell] else (column + 0.04, row + 0.04, 0.92)
        colour = _DOUBT if doubtful[cell] else _READING if is_clue[cell] else _ANSWER
        _paste(layer, glyph, lattice(np.array([[left, top], [left + side, top], [left, top + side]])), colour)
    return Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")


def _paste(layer: Image.Image, glyph: np.ndarray, corners: np.ndarray, colour: tuple[int, int, int]) -> None:
    """`corners` are the top left, top right and bottom left. Within one cell a perspective is as good as affine."""
    smooth = cv2.resize(glyph, (_CELL, _CELL), interpolation=cv2.INTER_CUBIC)
    alpha = (255 * (3 * (smooth - 0.25)).clip(0, 1)).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(
        np.vstack([corners, corners[1] + corners[2] - corners[0]]).astype(np.float32)
    )
    square = np.array([[0, 0], [_CELL, 0], [0, _CELL]], np.float32)
    placed = cv2.warpAffine(
        alpha, cv2.getAffineTransform(square, (corners - (left, top)).astype(np.float32)), (width, height)
    )
    patch = Image.new("RGBA", (width, height), colour)
    patch.putalpha(Image.fromarray(placed))
    layer.paste(patch, (left, top), patch.getchannel("A").point(lambda value: 255 * (value > 0)))
