"""Picture files, as cameras and editors save them."""

import math
import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from .._pictures import DAMAGED, FORMATS, PDF_ADVICE, PDF_MARK, SUFFIXES, as_shown, open_lazily
from .data import DataError

MAX_SIDE = 8192
Frame = tuple[float, float, float, float]  # left, top, right and bottom, in shares of a picture
WHOLE: Frame = (0, 0, 1, 1)


def is_picture(path: str | os.PathLike[str]) -> bool:
    """By its name, or else by its first bytes. A pipe is not looked into, as that would use them up."""
    if Path(path).suffix.lower() in SUFFIXES:
        return not os.path.isdir(path)  # noqa: PTH112
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with suppress(Image.DecompressionBombError):
            open_lazily(path).close()
    except DAMAGED:
        return False
    return True


def pictures_in(folder: Path) -> list[Path]:
    """By name. What else it holds is told of."""
    entries = sorted(folder.iterdir())
    found = [file for file in entries if file.name[0] != "." and is_picture(file)]
    if not found:
        raise DataError(f"{folder} has no pictures")
    for entry in sorted({*entries} - {*found}):
        cause = "a folder" if entry.is_dir() else "hidden" if entry.name[0] == "." else "not a picture"
        print(f"{entry} is passed over: it is {cause}", file=sys.stderr)
    return found


def open_picture(
    source: Any,
    name: object,
    most_pixels: int | None = None,
    shrink_to: int | None = None,
) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it was transparent. `most_pixels` replaces the limit on a side."""
    try:
        with open_lazily(source) as picture:
            if most_pixels is None and max(picture.size) > MAX_SIDE:
                raise ValueError(f"{picture.width} × {picture.height} pixels, and a side may have {MAX_SIDE}")
            if most_pixels and picture.width * picture.height > most_pixels:
                raise ValueError(
                    f"{picture.width} × {picture.height} pixels, and the limit is {most_pixels // 10**6} megapixels"
                )
            if shrink_to is None:
                return as_shown(picture)
            picture.draft(None, (shrink_to, shrink_to))  # a JPEG then decodes at a fraction of its size
            if max(picture.size) > shrink_to * min(picture.size):  # `thumbnail` may round such a side down to nothing
                return as_shown(picture).resize((min(picture.width, shrink_to), min(picture.height, shrink_to)))
            if picture.mode in ("L", "RGB", "RGBA"):  # before the copies that transparency takes
                picture.thumbnail((shrink_to, shrink_to))
            (shown := as_shown(picture)).thumbnail((shrink_to, shrink_to))
            return shown
    except UnidentifiedImageError:
        with Path(source).open("rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as file:
            file.seek(0)
            if file.read(len(PDF_MARK)) == PDF_MARK.encode():
                raise DataError(f"{name}: {PDF_ADVICE}") from None
        raise DataError(f"{name} is not a picture in one of the formats {', '.join(FORMATS)}") from None
    except (*DAMAGED, Image.DecompressionBombError) as error:
        raise DataError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def to_bytes(picture: Image.Image, size: int, channels: int, frame: Frame = WHOLE) -> np.ndarray:
    """What lies in the frame, stretched to (channels, size, size). Beyond the picture is the colour of its corner."""
    picture, box = picture.convert("L" if channels == 1 else "RGB"), _box(frame, picture)
    if beyond := math.ceil(max(0, -box[0], -box[1], box[2] - picture.width, box[3] - picture.height)):
        picture = ImageOps.expand(picture, beyond, picture.getpixel((0, 0)))  # type: ignore[arg-type]
    bands = picture.resize((size, size), Image.Resampling.BICUBIC, tuple(edge + beyond for edge in box)).split()  # type: ignore[arg-type]
    return np.stack([*map(np.asarray, bands)])


def pasted(part: Image.Image, whole: Image.Image, frame: Frame) -> Image.Image:
    """The other way: a copy of `whole`, with `part` stretched into the frame."""
    left, top, right, bottom = map(round, _box(frame, whole))
    copy = whole.convert(part.mode)
    copy.paste(part.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BICUBIC), (left, top))
    return copy


def _box(frame: Frame, picture: Image.Image) -> list[float]:
    return [share * side for share, side in zip(frame, 2 * picture.size, strict=True)]


def to_picture(image: Tensor) -> Image.Image:
    """From (channels, height, width) in [0, 1]."""
    pixels = image.detach().cpu().float().nan_to_num().clamp(0, 1).mul(255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def to_pictures(images: Tensor) -> list[Image.Image]:
    """From a user's (..., channels, height, width)."""
    if not ((images >= 0) & (images <= 1)).all():
        raise DataError(f"pixels must lie in [0, 1], got {images.min():.3g} to {images.max():.3g}")
    return [*map(to_picture, images.reshape(-1, *images.shape[-3:]))]
