"""A picture as a viewer shows it."""

import os
import warnings
from typing import IO

import numpy as np
from PIL import ExifTags, Image

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".heif")
PDF_MARK, PDF_ADVICE = "%PDF-", "a PDF is not read; export its page as a PNG or JPEG, or take a screenshot of it"
DAMAGED = (OSError, EOFError, RuntimeError, SyntaxError, ValueError)  # as the decoders say it
_TO_UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_lazily(source: str | os.PathLike[str] | IO[bytes] | Image.Image) -> Image.Image:
    """Only its header is read. The caller has a limit of size of its own."""
    if isinstance(source, Image.Image):
        return source.copy()  # which the caller may close or shrink
    from pillow_heif import register_heif_opener

    register_heif_opener()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(source, formats=FORMATS)


def upright_rgba(picture: Image.Image) -> Image.Image:
    """Turned as its EXIF says, with 8 bits a channel."""
    if getattr(picture, "is_animated", False) and picture.format not in ("MPO", "HEIF"):  # these have a main picture
        raise ValueError("it has several frames")
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
    white_is_zero = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    # Not `exif_transpose`, which writes all other tags anew, and fails on one of an unusual type.
    picture.load()  # a TIFF turns itself
    if (turn := _TO_UPRIGHT.get(picture.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        picture = picture.transpose(turn)
    if not picture.mode.startswith("I;16"):
        return picture.convert("RGBA")
    # Pillow clips 16-bit grey when it converts it, and heeds neither its transparent value nor a TIFF's polarity.
    values = np.asarray(picture)
    grey = ((65535 - values if white_is_zero else values) >> 8).astype(np.uint8)
    alpha = np.where(values == picture.info.get("transparency", -1), 0, 255).astype(np.uint8)
    return Image.fromarray(np.dstack([grey, grey, grey, alpha]))


def as_shown(picture: Image.Image) -> Image.Image:
    """In RGB, on white where it is transparent. White ink would vanish there, and gets black."""
    rgba = upright_rgba(picture)
    if rgba.getchannel("A").getextrema()[0] == 255:
        return rgba.convert("RGB")
    on_white, on_black = (
        Image.alpha_composite(Image.new("RGBA", rgba.size, paper), rgba) for paper in ("white", "black")
    )
    is_blank = np.asarray(on_white).min() > 230 and rgba.getchannel("A").getbbox() is not None
    return (on_black if is_blank else on_white).convert("RGB")
