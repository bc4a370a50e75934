"""A judge for these pictures, which is stricter about symbols than a comparison of pixels, and kinder to a blur."""

import numpy as np
import torch
from PIL import Image

from path_fast.tasks._images import to_picture
from path_fast.tasks.pairs import Facts, Scores
from path_fast.tasks.pictures.folder import Pictures

from .pictures import CELL, MARGIN


class Judged(Pictures):
    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        """Of all that the pair shows, at the model's resolution, each painted cell must lie nearest to its own."""
        pair = (facts["solution"], facts["puzzle"])
        kinds = np.unique(np.concatenate([*map(_cells, pair)]), axis=0, return_inverse=True)[1]
        blurred = (self.put_back(to_picture(torch.from_numpy(self.taken(each)) / 255), each) for each in pair)
        nearest = torch.cdist(*map(torch.from_numpy, (_cells(answer), np.concatenate([*map(_cells, blurred)])))).argmin(
            1
        )
        return {"read_right": bool((kinds[nearest.numpy()] == kinds[: len(nearest)]).all())}


def _cells(picture: Image.Image) -> np.ndarray:
    """Without their lines."""
    pixels = np.asarray(picture.convert("RGB"), np.float32)[MARGIN:-MARGIN, MARGIN:-MARGIN]
    side = len(pixels) // CELL
    return pixels.reshape(side, CELL, side, CELL, 3)[:, 3:-3, :, 3:-3].swapaxes(1, 2).reshape(side**2, -1)
