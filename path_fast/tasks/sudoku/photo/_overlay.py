"""An answer, drawn onto the photo that its puzzle came from."""

from collections.abc import Collection

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ._patches import axes_of, pitch_of

_ANSWER, _READING, _DOUBT, _HALO = (0, 70, 220), (0, 140, 60), (230, 0, 0), (255, 255, 255)


def overlay(
    photo: Image.Image, centres: np.ndarray, clues: list[int], grid: list[int], marked: Collection[int]
) -> Image.Image:
    drawn, side = photo.copy(), max(16, round(pitch_of(centres)))
    large, small = (ImageFont.load_default(share * side) for share in (0.7, 0.33))
    for cell, (centre, axes) in enumerate(zip(centres.reshape(81, 2), axes_of(centres).reshape(81, 2, 2), strict=True)):
        pen = ImageDraw.Draw(patch := Image.new("RGBA", (side, side), (*_HALO, 0)))
        halo = {"stroke_width": 1 + side // 60, "stroke_fill": _HALO}  # for dark themes
        if cell in marked:
            pen.rectangle((1, 1, side - 2, side - 2), outline=_DOUBT, width=1 + side // 16)
        if clues[cell]:
            pen.text((0.8 * side, 0.22 * side), str(clues[cell]), _READING, small, "mm", **halo)  # type: ignore[arg-type]
        elif grid[cell]:
            pen.text((side / 2, side / 2), str(grid[cell]), _ANSWER, large, "mm", **halo)  # type: ignore[arg-type]
        _paste(drawn, patch, centre, axes)
    return drawn


def _paste(photo: Image.Image, patch: Image.Image, centre: np.ndarray, axes: np.ndarray) -> None:
    """Within one cell a perspective is as good as affine."""
    reach = np.abs(axes).sum(0) / 2
    corner, size = np.floor(centre - reach).astype(int), np.ceil(2 * reach + 1).astype(int)
    affine = np.column_stack([axes.T / patch.width, centre - axes.sum(0) / 2 - corner])
    placed = Image.fromarray(cv2.warpAffine(np.asarray(patch), affine, size.tolist()))
    photo.paste(placed, tuple(corner.tolist()), placed)
