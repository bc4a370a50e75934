"""Pictures read as they look, through every way in."""

import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from small_model import small_model

from path_fast.sampling.inputs import puzzles_for
from path_fast.tasks import sudoku
from path_fast.tasks._images import open_picture, to_picture

LOOKS = to_picture(sudoku.render(sudoku.generate(1)[0], torch.Generator().manual_seed(0))[0])
GREY = np.asarray(LOOKS)


def turned(file):
    exif = Image.Exif()
    exif[274] = 6
    LOOKS.transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)


def with_an_odd_tag(file):
    """A resolution as text, which Pillow reads and cannot write."""
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    LOOKS.transpose(Image.Transpose.ROTATE_90).save(file, exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))


def with_a_palette(file):
    picture = Image.fromarray(255 - GREY).convert("P")
    picture.putpalette([255 - index for index in range(256) for _ in "rgb"])
    picture.save(file)


SAVED = {
    "turned.png": turned,
    "turned.tiff": turned,
    "odd tag.png": with_an_odd_tag,
    "palette.png": with_a_palette,
    "16 bits.png": lambda file: Image.fromarray(GREY.astype(np.uint16) * 257).save(file),
    "16 bits.tiff": lambda file: Image.fromarray(GREY.astype(np.uint16) * 257).save(file),
    "white is zero.tiff": lambda file: Image.fromarray(~GREY * np.uint16(257)).save(file, tiffinfo={262: 0}),
    "white ink on nothing.png": lambda file: Image.fromarray(np.dstack([GREY | 255, GREY])).save(file),
}


@pytest.mark.parametrize("name", SAVED)
def test_as_it_looks(tmp_path, name):
    SAVED[name](file := tmp_path / name)
    with Image.open(file) as picture:
        in_a_pipeline = puzzles_for(small_model(image_size=144).steering, picture)
    assert np.array_equal(open_picture(file, name).convert("L"), GREY)
    for read in (in_a_pipeline, sudoku.read_picture(file)):
        assert np.array_equal(to_picture(read[0]), GREY)


def test_dark_ink_on_nothing_lies_on_white():
    ink = Image.fromarray(np.dstack([GREY & 0, GREY]))
    assert np.array_equal(to_picture(puzzles_for(small_model(image_size=144).steering, ink)[0]), 255 - GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does(tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    LOOKS.save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as picture:
        assert np.array_equal(open_picture(tmp_path / "a.png", "a").convert("L"), ImageOps.exif_transpose(picture))
