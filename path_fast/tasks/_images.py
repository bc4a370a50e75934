"""Picture files, as cameras and editors save them."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from .._pictures import FORMATS, as_shown
from .data import DataError
from .protocol import Layout

MAX_SIDE = 8192


def open_picture(source: Path | IO[bytes], name: object) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it was transparent."""
    try:
        with Image.open(source, formats=FORMATS) as picture:
            if max(picture.size) > MAX_SIDE:
                raise ValueError(f"{picture.width} × {picture.height} pixels, and a side may have {MAX_SIDE}")
            return as_shown(picture)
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
