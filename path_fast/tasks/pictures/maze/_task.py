"""Mazes as a task. The judge finds the cells that hold blue."""

import random
from typing import Annotated, Any, Literal

import numpy as np
import scipy
from PIL import Image
from pydantic import Field, PositiveInt

from ...data import Data
from ...generated import GeneratedTask, split_of
from ...pairs import Facts, Pairs, Scores
from ...protocol import Split
from .. import _amaze
from ._carving import CARVERS, backtracker, hardest_path
from ._drawing import sheet
from ._lattice import Shape, lattice

Size = Annotated[int, Field(ge=5, le=16)]  # cells along a side, or rings


class Maze(GeneratedTask):
    judged_by_rules = True
    kind: str = "maze"
    channels: Literal[3] = 3
    shapes: Annotated[tuple[Shape, ...], Field(min_length=1)] = ("square", "hexagon", "triangle", "circle")
    sizes: Annotated[tuple[Size, ...], Field(min_length=1)] = (5, 7, 8, 9, 11, 13, 16)
    test_size: PositiveInt = 2800

    def make(self, split: Split, number: int, rng: random.Random) -> Facts:
        turn, which = divmod(number, len(self.shapes))
        shape, size = self.shapes[which], self.sizes[turn % len(self.sizes)]
        cells, carve = lattice(shape, size), rng.choice(CARVERS) if split == "train" else backtracker
        while split_of(passages := sorted(map(sorted, carve(cells.neighbours, rng)))) != split:
            pass
        path = hardest_path(cells, passages)
        return {"shape": shape, "size": size, "passages": passages, "path": path}

    def draw(self, facts: Facts) -> tuple[Image.Image, Image.Image]:
        return sheet(facts["shape"], facts["size"], self.pixels).draw(facts["passages"], facts["path"])

    def stored(self, data: Data, split: Split) -> Pairs:
        assert data.folder is not None
        schema = _amaze.Schema("metadata", _stored_facts, ("cell_map",))
        return _amaze.read(self, data.folder, split, schema, shape=self.shapes, size=self.sizes)

    def judge(self, facts: Facts, answer: Image.Image) -> Scores:
        if "cell_map" in facts:
            cell_map = np.asarray(_amaze.picture(facts, "cell_map")) @ np.array([1, 2**8, 2**16], np.int32)
        else:
            cell_map = sheet(facts["shape"], facts["size"], self.pixels).cell_map
        found = set(np.unique(cell_map[_blue(answer, cell_map.shape)]).tolist()) - {0}
        cells = np.count_nonzero(np.bincount(cell_map.ravel())[1:])
        return _amaze.scores(found, {cell + 1 for cell in facts["path"]}, int(cells))

    def groups(self, facts: Facts) -> dict[str, str]:
        shape, size = facts["shape"], str(facts["size"])
        return {"shape": shape, "size": size, "shape and size": f"{shape} {size}"}


def _blue(answer: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """AMAZE's detector: hues of 200° to 260° that are neither pale nor dark, in patches of 3 × 3 or more."""
    enlarged = answer.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    hue, saturation, value = map(np.asarray, enlarged.convert("HSV").split())
    blue = (hue >= 200 * 255 // 360) & (hue <= 260 * 255 // 360) & (saturation >= 50) & (value >= 50)
    return scipy.ndimage.binary_opening(blue, np.ones((3, 3)))


def _stored_facts(metadata: Any) -> Facts:
    config, path = metadata["maze_config"], [int(number) - 1 for number in metadata["path_cell_ids"]]
    if not path:
        raise ValueError("its path is empty")
    shape = str(config["shape"])
    return {"shape": shape, "size": int(config["layers" if shape == "circle" else "width"]), "path": path}
