"""What is written in each cell of a straightened grid, without the lines and the paper."""

import cv2
import numpy as np
import torch
from torch import Tensor

from .._glyphs import framed
from ._lattice import Lattice, ink_of

_CELL = 48  # pixels
_MIDDLE = slice(12, 36)  # a digit has ink here, and a line has none
_BORDER = 4
_BLUR, _SHARPENING, _CUT = 3.0, 0.55, 0.3  # pixels, and two shares
_LEAST_HEIGHT = 0.28  # of a cell. Pencil marks and specks are lower
_FAINTEST = 0.35  # of the ink of the grid's clear digits. Print on the other side of the page is fainter


def glyphs_in(photo: np.ndarray, lattice: Lattice, is_dark_mode: bool) -> Tensor:
    """From RGB to (81, 28, 28) uint8 glyphs, framed as MNIST's are. A blank cell is all zero."""
    # A remap takes single samples, so a large photo is sampled finely and then averaged.
    straight = cv2.resize(lattice.straightened(photo, 2 * _CELL), (9 * _CELL,) * 2, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(straight, cv2.COLOR_RGB2GRAY)
    ink = ink_of(cv2.bitwise_not(grey) if is_dark_mode else grey, reach=_CELL // 2 + 1, blur=0.7)
    cells = ink.reshape(9, _CELL, 9, _CELL).transpose(0, 2, 1, 3).reshape(81, _CELL, _CELL)
    strengths = np.quantile(cells[:, _MIDDLE, _MIDDLE], 0.95, axis=(1, 2))
    least = max(0.04, _FAINTEST * np.sort(strengths)[-10])
    blank = torch.zeros(28, 28, dtype=torch.uint8)
    found = (
        _glyph(cell, strength) if strength > least else None for cell, strength in zip(cells, strengths, strict=True)
    )
    return torch.stack([blank if glyph is None else framed(glyph) for glyph in found])


def _glyph(ink: np.ndarray, strength: float) -> np.ndarray | None:
    floor = float(np.quantile(ink, 0.25))
    ink = (ink - floor) / (strength - floor)
    dark = (ink > 0.45).astype(np.uint8)
    for kernel in (np.ones((1, 44), np.uint8), np.ones((44, 1), np.uint8)):  # what is left of the lines
        dark[cv2.dilate(cv2.morphologyEx(dark, cv2.MORPH_OPEN, kernel, borderValue=0), np.ones((3, 3))) > 0] = 0
    dark[:_BORDER] = dark[-_BORDER:] = dark[:, :_BORDER] = dark[:, -_BORDER:] = 0
    _, labels, _, centres = cv2.connectedComponentsWithStats(dark)
    central = [
        label
        for label in np.unique(labels[_MIDDLE, _MIDDLE])
        if label and np.abs(centres[label] - _CELL / 2).max() < 0.32 * _CELL
    ]
    glyph = np.isin(labels, central).astype(np.uint8)
    if cv2.boundingRect(glyph)[3] < _LEAST_HEIGHT * _CELL:
        return None
    # Blur has widened the strokes and filled the loops, and an unsharp mask opens them again.
    sharp = (ink - _SHARPENING * cv2.GaussianBlur(ink, (0, 0), _BLUR)) * glyph
    sharp /= np.quantile(sharp[glyph > 0], 0.9)
    return (255 * ((sharp - _CUT) / (1 - _CUT)).clip(0, 1)).astype(np.uint8)
