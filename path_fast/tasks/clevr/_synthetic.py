"""Flat stand-ins for CLEVR's scenes, seen from above, for runs that have no data."""

import math

import torch
from PIL import Image, ImageDraw

from ._scenes import ATTRIBUTES, RADII, SLOTS, Scenes

_FEWEST, _PLACES, _SPACING = 3, 4, 2.0  # objects stand near the points of a 4 × 4 lattice
_SIDE = _PLACES * _SPACING
_MARGIN = 0.2  # as in CLEVR, two objects this close along an axis have no relation on it
_LEFT_AND_FRONT = ((-1.0, 0.0), (0.0, 1.0))


def scenes(count: int, seed: int) -> Scenes:
    source = torch.Generator().manual_seed(seed)
    present = torch.arange(SLOTS) < torch.randint(_FEWEST, SLOTS + 1, (count, 1), generator=source)
    kinds = [torch.randint(len(words), (count, SLOTS), generator=source) for words in ATTRIBUTES.values()]
    points = torch.rand(count, _PLACES**2, generator=source).argsort(1)[:, :SLOTS]
    jitter = (_SPACING - 2 * RADII[1]) * (torch.rand(count, SLOTS, 2, generator=source) - 0.5)
    ground = _SPACING * (torch.stack([points % _PLACES, points // _PLACES], dim=2) + 0.5) + jitter
    along = (ground @ torch.tensor(_LEFT_AND_FRONT).T).mT
    both = present[:, None, :, None] & present[:, None, None]
    rotations, there = 2 * math.pi * torch.rand(count, SLOTS, generator=source), present[..., None]
    fields = (torch.stack(kinds, dim=2) * there, rotations * present, ground / _SIDE * there, ground * there)
    return Scenes(present, *fields, both & (along[:, :, None] - along[..., None] > _MARGIN))


def draw(scene: Scenes, pixels: int) -> Image.Image:
    picture = Image.new("RGB", (pixels, pixels), "darkgray")
    pen = ImageDraw.Draw(picture)
    for kind, (x, y) in zip(scene.kinds[scene.present].tolist(), (pixels * scene.centres).tolist(), strict=False):
        size, color, material, shape = kind
        circle = (x, y, RADII[size] / _SIDE * pixels)
        pen.regular_polygon(
            circle, (4, 24, 6)[shape], fill=ATTRIBUTES["color"][color], outline=(None, "white")[material]
        )
    return picture
