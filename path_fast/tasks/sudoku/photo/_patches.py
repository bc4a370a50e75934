"""Cells cut out of a picture, straight and of one size. A grid is given by its cells' centres, (9, 9, 2) x and y."""

import cv2
import numpy as np

from ._networks import PATCH

_SPAN = 1.1  # cells


def axes_of(centres: np.ndarray) -> np.ndarray:
    """(9, 9, 2, 2): at each cell, the step to the right and the step down. Within its box, as boxes may stand apart."""
    across, down = centres[:, 2::3] - centres[:, ::3], centres[2::3] - centres[::3]
    return np.stack([across.repeat(3, axis=1), down.repeat(3, axis=0)], axis=2) / 2


def pitch_of(centres: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(np.diff(centres, axis=1), axis=2)))


def rescaled(points: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """OpenCV puts a pixel's centre at its whole number."""
    return (points + 0.5) * factor - 0.5


def patches_of(picture: np.ndarray, centres: np.ndarray, zoom: float = 1) -> np.ndarray:
    """(81, PATCH, PATCH, 3), row by row."""
    if (scale := zoom * PATCH / pitch_of(centres)) < 1:  # a remap takes single samples, and would drop thin strokes
        picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        centres = rescaled(centres, scale)
    steps = _SPAN / zoom * ((np.arange(PATCH) + 0.5) / PATCH - 0.5)
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    sources = (centres[:, :, None] + offsets @ axes_of(centres)).reshape(-1, PATCH, 2).astype(np.float32)
    strip = cv2.remap(picture, sources[..., 0], sources[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return strip.reshape(81, PATCH, PATCH, 3)
