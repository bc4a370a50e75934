"""App. B of the paper: from the objects found in a picture to how well it follows its scene."""

import itertools
from collections import defaultdict
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..data import DataError
from ._scenes import ATTRIBUTES, RADII, Scenes

_MOST_MISMATCHES = 2  # of the four attributes, in a pair that counts as a match
_WIDEST_SMALL = sum(RADII)  # halfway between the two widths
# Each share is one count over another.
SHARES = {
    "cell_accuracy": ("bound", "objects"),  # every task has this metric, and a scene's parts are its objects
    "spatial_accuracy": ("relations_kept", "relations_checked"),
    "recall": ("matched", "objects"),
    "precision": ("matched", "detected"),
    "binding_accuracy": ("bound", "matched"),
    **{f"{name}_accuracy": (f"{name}_right", "matched") for name in ATTRIBUTES},
}


class Detections(NamedTuple):
    boxes: Tensor  # (found, 4): left, top, right and bottom, as shares of the picture
    looks: Tensor  # (found, 3): colour, material and shape, as in `Scenes.kinds`


class Calibration(NamedTuple):
    homography: Tensor  # (3, 3), from the picture to the ground
    directions: Tensor  # (2, 2): left and front, as unit vectors on the ground

    @classmethod
    def fit(cls, scenes: Scenes) -> Self:
        seen, ground = (points[scenes.present].double() for points in (scenes.centres, scenes.ground))
        # ground × (h₃ · p) = (h₁ · p, h₂ · p) is linear in the homography, once its last entry is fixed at 1.
        p = torch.cat([seen, torch.ones_like(seen[:, :1])], dim=1)
        equations = torch.cat([torch.block_diag(p, p), -ground.T.reshape(-1, 1) * seen.repeat(2, 1)], dim=1)
        fitted = torch.linalg.lstsq(equations, ground.T.reshape(-1, 1), driver="gelsd")
        steps = scenes.ground[:, None] - scenes.ground[:, :, None]  # [n, i, j] leads from i to j
        directions = torch.einsum("naij,nijd->ad", scenes.relations.float(), steps)
        if fitted.rank < 8 or not directions.norm(dim=1).all():
            raise DataError(f"{len(seen)} objects are too few to calibrate the judge with: raise task.calibration_size")
        homography = torch.cat([fitted.solution[:, 0], p.new_ones(1)]).view(3, 3).float()
        return cls(homography, directions / directions.norm(dim=1, keepdim=True))

    def on_ground(self, x: Tensor, y: Tensor) -> Tensor:
        projected = torch.stack([x, y, torch.ones_like(x)], dim=1) @ self.homography.T
        return projected[:, :2] / projected[:, 2:]


def count(scene: Scenes, found: Detections, calibration: Calibration) -> dict[str, int]:
    """The counts of one scene, whose tensors have no batch axis."""
    from scipy.optimize import linear_sum_assignment  # type: ignore[import-untyped, unused-ignore]

    left, top, right, bottom = found.boxes.T
    places, *edges = (calibration.on_ground(x, (top + bottom) / 2) for x in ((left + right) / 2, left, right))
    large = (edges[1] - edges[0]).norm(dim=1) > _WIDEST_SMALL
    wanted = scene.kinds[scene.present]
    agree = (wanted[:, None] == torch.cat([large[:, None], found.looks], dim=1)).numpy()  # (objects, found, 4)
    mismatches = (~agree).sum(2)
    objects, partners = linear_sum_assignment(mismatches)
    accepted = mismatches[objects, partners] <= _MOST_MISMATCHES
    objects, partners = objects[accepted], partners[accepted]

    asked = scene.relations.numpy()[:, objects][:, :, objects]
    along = (calibration.directions @ places[partners].T).numpy()
    agree = agree[objects, partners]
    return {
        "objects": len(wanted),
        "detected": len(places),
        "matched": len(objects),
        "bound": int(agree.all(1).sum()),
        **{f"{name}_right": int(column.sum()) for name, column in zip(ATTRIBUTES, agree.T, strict=True)},
        "relations_checked": int(asked.sum()),
        "relations_kept": _most_kept(asked, along, wanted[objects].tolist()),
    }


def _most_kept(asked: np.ndarray, along: np.ndarray, kinds: list[list[int]]) -> int:
    """How many (2, n, n) relations hold at (2, n) places, once objects of one kind have traded places at best."""
    twins = defaultdict(list)
    for index, kind in enumerate(kinds):
        twins[tuple(kind)].append(index)
    order, holds = list(itertools.chain(*twins.values())), along[:, None, :] > along[:, :, None]
    asked = asked[:, order][:, :, order]
    trades = itertools.product(*map(itertools.permutations, twins.values()))
    orders = (list(itertools.chain(*trade)) for trade in trades)
    return max(int((asked & holds[:, traded][:, :, traded]).sum()) for traded in orders)


def scores(counts: list[dict[str, int]]) -> dict[str, Tensor]:
    """A scene is solved if just its objects are found, and all its relations hold. A share of nothing is NaN."""
    total = {name: torch.tensor([each[name] for each in counts]) for name in counts[0]}
    complete = (total["matched"] == total["objects"]) & (total["matched"] == total["detected"])
    shares = {name: total[part] / total[whole] for name, (part, whole) in SHARES.items()}
    return {"puzzle_accuracy": complete & (total["relations_kept"] == total["relations_checked"])} | shares | total
