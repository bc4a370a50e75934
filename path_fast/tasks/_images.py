"""Picture files, as cameras and editors save them."""

import os
import warnings
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from .._pictures import FORMATS, as_shown
from .data import DataError
from .protocol import Layout

MAX_SIDE = 8192


def open_picture(
    source: str | os.PathLike[str] | IO[bytes],
    name: object,
    most_pixels: int | None = None,
    shrink_to: int | None = None,
) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it was transparent. `most_pixels` replaces the limit on a side."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # ours is stricter
            picture = Image.open(source, formats=FORMATS)
        with picture:
            if most_pixels is None and max(picture.size) > MAX_SIDE:
                raise ValueError(f"{picture.width} × {picture.height} pixels, and a side may have {MAX_SIDE}")
            if most_pixels and picture.width * picture.height > most_pixels:
                raise ValueError(
                    f"{picture.width} × {picture.height} pixels, and the limit is {most_pixels // 10**6} megapixels"
                )
            if shrink_to is None:
                return as_shown(picture)
            picture.draft(None, (shrink_to, shrink_to))  # a JPEG then decodes at a fraction of its size
            (shown := as_shown(picture)).thumbnail((shrink_to, shrink_to))
            return shown
    except UnidentifiedImageError:
        raise DataError(f"{name} is not a picture in one of the formats {', '.join(FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def to_bytes(picture: Image.Image, layout: Layout) -> np.ndarray:
    """Stretched to (channels, size, size)."""
    picture = picture.convert("L" if layout.channels == 1 else "RGB")
    bands = picture.resize((layout.size, layout.size), Image.Resampling.BICUBIC).split()
    return np.stack([*map(np.asarray, bands)])


def to_picture(image: Tensor) -> Image.Image:
    """From (channels, height, width) in [0, 1]."""
    pixels = image.detach().cpu().float().nan_to_num().clamp(0, 1).mul(255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
