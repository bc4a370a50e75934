"""CLEVR v1.0 as it is published, in a folder of the user's."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from ..data import Data, DataError
from ..protocol import Split
from . import _synthetic
from ._scenes import Scenes, read_scenes

_SPLITS = {"train": "train", "test": "val"}  # CLEVR's own test split has no scene files


class Source(NamedTuple):
    name: str
    scenes: Scenes
    picture: Callable[[int], Image.Image]  # square
    files: tuple[Path, ...] = ()  # of the pictures


def synthetic(split: Split, count: int, pixels: int) -> Source:
    scenes = _synthetic.scenes(count, seed=int(split == "test"))
    return Source(f"made-up scenes ({split})", scenes, lambda n: _synthetic.draw(scenes.select(n), pixels))


def published(data: Data, split: Split, count: int, pixels: int) -> Source:
    """The first `count` scenes, or all if there are fewer."""
    if data.folder is None:
        raise DataError("unpack CLEVR_v1.0.zip from cs.stanford.edu/people/jcjohns/clevr, and give it with --data")
    listing = Path("scenes", f"CLEVR_{_SPLITS[split]}_scenes.json")
    roots = [
        root for root in (data.folder / name for name in (".", "CLEVR_v1.0", "clevr")) if (root / listing).exists()
    ]
    if not roots:
        raise DataError(f"{data.folder} has no {listing}, nor has a folder CLEVR_v1.0 or clevr in it")
    scenes, names = read_scenes(roots[0] / listing, picture_size=(1, 1))
    files = tuple(roots[0] / "images" / _SPLITS[split] / Path(name).name for name in names[:count])
    size, scenes = _open(files[0]).size, scenes.select(slice(count))

    def picture(n: int) -> Image.Image:
        if (whole := _open(files[n])).size != size:
            raise DataError(f"{files[n]} is {whole.size} pixels, and {files[0].name} is {size}")
        return whole.resize((pixels, pixels), Image.Resampling.BICUBIC)

    scenes = scenes._replace(centres=scenes.centres / torch.tensor(size))
    return Source(f"{listing.name} ({split})", scenes, picture, files)


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as picture:
            return picture.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
