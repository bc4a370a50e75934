"""A picture as a viewer shows it."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def upright_rgba(picture: Image.Image) -> Image.Image:
    """Turned as its EXIF says, with 8 bits a channel."""
    if getattr(picture, "is_animated", False) and picture.format != "MPO":  # a camera's JPEG with a preview
        raise ValueError("it has several frames")
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
    white_is_zero = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    picture = ImageOps.exif_transpose(picture)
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
    on_white, on_black = (
        Image.alpha_composite(Image.new("RGBA", rgba.size, paper), rgba) for paper in ("white", "black")
    )
    is_blank = np.asarray(on_white).min() > 230 and rgba.getchannel("A").getbbox() is not None
    return (on_black if is_blank else on_white).convert("RGB")
