"""MNIST glyphs, and grids drawn with them."""

import gzip
import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from .. import cells
from ._assets import ASSETS, GLYPHS_FILE, load_asset
from ._rules import check_grids

CELL_SIZE = 16
IMAGE_SIZE = 9 * CELL_SIZE
_MARGIN = 4  # MNIST centres a glyph of 20 pixels in 28
_MNIST_PREFIXES = {"train": "train", "test": "t10k"}


def load_glyphs(mnist_folder: str | os.PathLike[str] | None = None, split: str = "test") -> tuple[Tensor, ...]:
    """The glyphs of the digits 1 to 9: nine uint8 tensors (count, 28, 28).

    Without a folder these are the shipped ones, the first 128 of each digit in MNIST's test set that the judge reads
    rightly. A folder holds MNIST's idx files under their usual names, gzipped or not.
    """
    if split not in _MNIST_PREFIXES:
        raise ValueError(f"split must be 'train' or 'test', got {split!r}")
    if mnist_folder is None:
        if split != "test":
            raise ValueError("only test glyphs are shipped; pass mnist_folder for the training set")
        return load_asset(ASSETS / GLYPHS_FILE)["glyphs"].unbind()
    prefix = _MNIST_PREFIXES[split]
    images = _read_idx(Path(mnist_folder, f"{prefix}-images-idx3-ubyte"), ndim=3)
    labels = _read_idx(Path(mnist_folder, f"{prefix}-labels-idx1-ubyte"), ndim=1)
    if len(images) != len(labels):
        raise ValueError(f"{mnist_folder}: {len(images)} images but {len(labels)} labels")
    return tuple(images[labels == digit] for digit in range(1, 10))


def typical_glyphs() -> tuple[Tensor, ...]:
    """For typed puzzles, which no odd handwriting should cost: of each digit, the shipped glyph nearest to its mean."""
    glyphs = torch.stack(load_glyphs())
    ink = glyphs.flatten(2).float()
    nearest = torch.cosine_similarity(ink, ink.mean(1, keepdim=True), dim=2).argmax(1)
    return glyphs[torch.arange(9), nearest, None].unbind()


def render(grids: Tensor, generator: torch.Generator | None = None, glyphs: Sequence[Tensor] | None = None) -> Tensor:
    """Draws grids with a random glyph in each cell: (n, 1, 144, 144) float32 in [0, 1] on the CPU, white on black."""
    check_grids(grids)
    if glyphs is None:
        glyphs = load_glyphs()
    if len(glyphs) != 9 or any(len(group) == 0 or group.dtype != torch.uint8 for group in glyphs):
        raise ValueError("expected uint8 glyphs for each of the digits 1 to 9, as load_glyphs returns them")
    grids = grids.cpu().long()
    groups = [torch.zeros_like(glyphs[0][:1]), *glyphs]
    counts = torch.tensor([len(group) for group in groups])
    starts = counts.cumsum(0) - counts
    draws = torch.randint(2**31, grids.shape, generator=generator, device=generator.device if generator else "cpu")
    used, position = (starts[grids] + draws.cpu() % counts[grids]).unique(return_inverse=True)
    return cells.join(to_cells(torch.cat(groups)[used])[position]).clamp_(0, 1)


def to_cells(glyphs: Tensor, size: int = CELL_SIZE) -> Tensor:
    """(n, 28, 28) uint8 to (n, 1, size, size) in [0, 1].

    The paper neither crops nor antialiases. Smaller cells than its own need both to stay legible.
    """
    if small := size < CELL_SIZE:
        glyphs = glyphs[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return F.interpolate(glyphs[:, None] / 255, size, mode="bilinear", antialias=small)


def framed(ink: np.ndarray) -> Tensor:
    """Any uint8 picture of one glyph as MNIST would have it: 20 pixels long, with its centre of mass in the middle."""
    glyph = Image.fromarray(ink)
    glyph = ImageOps.contain(glyph.crop(glyph.getbbox()), (28 - 2 * _MARGIN,) * 2, Image.Resampling.LANCZOS)
    mass, page = np.asarray(glyph, float), Image.new("L", (28, 28))
    left, top = (round(14 - np.average(np.arange(glyph.size[axis]), weights=mass.sum(axis))) for axis in (0, 1))
    page.paste(glyph, (left, top))
    return torch.from_numpy(np.array(page))


def to_usual_size(drawn: Tensor) -> Tensor:
    """Cells that `to_cells` made at any size, as it would have made them at the paper's."""
    if drawn.shape[-1] < CELL_SIZE:
        drawn = F.pad(F.interpolate(drawn, 28 - 2 * _MARGIN, mode="bicubic"), [_MARGIN] * 4)
    return F.interpolate(drawn, CELL_SIZE, mode="bilinear")


def split_cells(images: Tensor) -> Tensor:
    """(n, 1, 144, 144) to (n * 81, 1, 16, 16), row by row."""
    return cells.split(images, 9).flatten(0, 1)


def _read_idx(path: Path, ndim: int) -> Tensor:
    data = path.read_bytes() if path.is_file() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    header_size = 4 * (1 + ndim)
    if len(data) >= header_size:
        magic, *shape = struct.unpack_from(f">{1 + ndim}I", data)
        if magic == 0x800 + ndim and len(data) == header_size + math.prod(shape):
            return torch.tensor(np.frombuffer(data, np.uint8, offset=header_size).reshape(shape))
    raise ValueError(f"{path}: not a complete MNIST idx file")
