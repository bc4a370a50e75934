"""A judge for these pictures, which is stricter about symbols than a comparison of pixels, and kinder to a blur."""

import numpy as np
from PIL import Image

from path_fast.tasks.pairs import Facts, Marks
from path_fast.tasks.pictures.folder import Pictures

from .pictures import CELL, MARGIN


class Judged(Pictures):
    def judge(self, facts: Facts, answer: Image.Image) -> Marks:
        """Of all that the puzzle and its solution show, each painted cell has to lie nearest to the right thing."""
        painted, given, true = map(_cells, (answer, facts["puzzle"], facts["solution"]))
        shown = np.unique(np.concatenate([given, true]), axis=0)
        nearest = shown[np.square(painted[:, None] - shown).sum(2).argmin(1)]
        return {"read_right": bool((nearest == true).all())}


def _cells(picture: Image.Image) -> np.ndarray:
    """Without their lines."""
    pixels = np.asarray(picture.convert("RGB"), np.float32)[MARGIN:-MARGIN, MARGIN:-MARGIN]
    side = len(pixels) // CELL
    return pixels.reshape(side, CELL, side, CELL, 3)[:, 3:-3, :, 3:-3].swapaxes(1, 2).reshape(side**2, -1)
