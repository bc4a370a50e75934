"""ARC's grids as TRM and HRM write them on a square canvas, and their augmentations."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

PAD, END, FIRST_COLOUR = 0, 1, 2  # END lies to the right of a grid and below it, as far as the canvas goes
COLOURS, LARGEST_SIDE = 10, 30
SYMMETRIES: tuple[Callable[..., np.ndarray], ...] = (
    *(lambda grid, turns=turns: np.rot90(grid, turns) for turns in range(4)),
    np.fliplr,
    np.flipud,
    np.transpose,
    lambda grid: np.rot90(grid, 2).T,
)
_INVERSES = (0, 3, 2, 1, 4, 5, 6, 7)


def recolourings(task: str, count: int) -> np.ndarray:
    """(count, 10): each colour's new one. The first changes nothing, and black always stays.

    A stored model has an embedding for each. So they come from a hash, which no release of NumPy can change.
    """
    lots = np.frombuffer(hashlib.shake_128(task.encode()).digest(count * (COLOURS - 1) * 4), "<u4").reshape(count, -1)
    colours = np.pad(1 + lots.argsort(1, kind="stable"), ((0, 0), (1, 0))).astype(np.uint8)
    colours[0] = np.arange(COLOURS)
    return colours


def canvas_of(grid: np.ndarray, side: int) -> np.ndarray:
    canvas, (height, width) = np.full((side + 1, side + 1), PAD, np.uint8), grid.shape
    canvas[:height, :width] = grid + FIRST_COLOUR
    canvas[height, :width] = canvas[:height, width] = END
    return canvas[:side, :side]


def corner_of(tokens: np.ndarray) -> tuple[int, int]:
    """A training example's input and label are moved together to a random place."""
    return divmod(int((tokens >= FIRST_COLOUR).argmax()), math.isqrt(len(tokens)))


def original(tokens: np.ndarray, corner: tuple[int, int], symmetry: int, colours: str) -> np.ndarray:
    """The largest rectangle of colours that begins at the corner, as it was before its augmentation."""
    canvas = tokens.reshape(math.isqrt(len(tokens)), -1)[corner[0] :, corner[1] :] - FIRST_COLOUR
    widths = np.minimum.accumulate((canvas >= 0).cumprod(1).sum(1))
    height = int((widths * np.arange(1, len(canvas) + 1)).argmax()) + 1
    grid = canvas[: height * (widths[0] > 0), : widths[height - 1]]
    return np.argsort([*colours]).astype(np.uint8)[SYMMETRIES[_INVERSES[symmetry]](grid)]
