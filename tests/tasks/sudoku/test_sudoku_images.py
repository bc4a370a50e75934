import gzip
import struct

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

from path_fast.tasks.sudoku import (
    PuzzleError,
    generate,
    load_glyphs,
    load_judge,
    read_picture,
    render,
    write_picture,
)
from path_fast.tasks.sudoku._assets import load_asset
from path_fast.tasks.sudoku._glyphs import split_cells, to_cells

PUZZLES, SOLUTIONS = generate(3)
IMAGE = render(PUZZLES[:1], torch.Generator().manual_seed(0))
PIXELS = IMAGE[0, 0].mul(255).round().byte().numpy()
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture(scope="module")
def judge():
    return load_judge()


def test_render_tiles_resized_glyphs():
    glyphs = [group[:1] for group in load_glyphs()]
    expected = torch.zeros(3, 1, 144, 144)
    for index, cell in PUZZLES.nonzero().tolist():
        top, left = 16 * (cell // 9), 16 * (cell % 9)
        glyph = glyphs[PUZZLES[index, cell] - 1][None] / 255
        expected[index, :, top : top + 16, left : left + 16] = F.interpolate(glyph, 16, mode="bilinear")[0]
    torch.testing.assert_close(render(PUZZLES, glyphs=glyphs), expected)


def test_render_draws_a_glyph_for_each_cell_by_the_seed():
    sevens = torch.full((1, 81), 7)
    first, again, other = (render(sevens, torch.Generator().manual_seed(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert len(split_cells(first).unique(dim=0)) > 40


def test_empty_batches(judge):
    assert judge.read(render(PUZZLES[:0])).shape == (0, 81)


def test_every_shipped_glyph_reads_back_as_its_digit():
    read = [load_judge()(to_cells(group)).argmax(1).unique().tolist() for group in load_glyphs()]
    assert read == [[index] for index in range(9)]


def test_shipped_glyphs_are_among_the_first_of_the_test_set(shared):
    full = load_glyphs(shared / "data/mnist")
    assert sum(map(len, full)) == 9020
    for shipped, group in zip(load_glyphs(), full, strict=True):
        assert (shipped[:, None] == group[None, :135]).flatten(2).all(2).any(1).all()


def test_idx_folder(tmp_path):
    images = struct.pack(">4I", 0x803, 10, 28, 28) + bytes(value for value in range(10) for _ in range(784))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    labels = tmp_path / "train-labels-idx1-ubyte"
    labels.write_bytes(struct.pack(">2I", 0x801, 10) + bytes(range(10)))
    assert [group.unique().item() for group in load_glyphs(tmp_path, "train")] == list(range(1, 10))
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a complete"):
        load_glyphs(tmp_path, "train")
    with pytest.raises(ValueError, match="only test glyphs"):
        load_glyphs(split="train")


def test_unknown_asset_version(tmp_path):
    save_file({"glyphs": torch.zeros(1)}, tmp_path / "a", metadata={"format_version": "2"})
    with pytest.raises(ValueError, match="format version 2"):
        load_asset(tmp_path / "a")


def test_judge_matches_the_trained_one(shared, judge):
    expected = load_file(shared / "weights/sudoku/expected.safetensors")
    logits = judge(split_cells(expected["puzzle"]))
    # The logits reach 22, and fp16 weights move them by up to 0.008.
    torch.testing.assert_close(logits, expected["judge_logits_of_puzzle"], atol=0.02, rtol=0)
    assert torch.equal(judge.read(expected["puzzle"]) == 0, expected["clues"] == 0)
    assert torch.equal(judge.read(expected["x0_steered"]), expected["solution"])


def test_loading_the_judge_draws_no_random_numbers():
    state = torch.get_rng_state()
    judge = load_judge()
    assert torch.equal(torch.get_rng_state(), state)
    assert not judge.training
    assert {parameter.dtype for parameter in judge.parameters()} == {torch.float32}


@pytest.mark.parametrize("convert", [torch.Tensor.bfloat16, torch.Tensor.double, lambda x: x.mul(255).byte()])
def test_judge_reads_rendered_grids(judge, convert):
    grids = PUZZLES.repeat(6, 1)
    read = judge.read(convert(render(grids)))
    assert read.dtype == torch.int64
    assert torch.equal(read == 0, grids == 0)
    assert (read == grids)[grids > 0].float().mean() > 0.97


@pytest.mark.parametrize("fill", [0.0, 0.5, 1.0, torch.nan, torch.inf, torch.linspace(-0.1, 0.1, 16)])
def test_unpainted_cells_read_as_blank(judge, fill):
    image = render(SOLUTIONS[:1])
    image[..., :16, 16:32] = fill
    assert (judge.read(image)[0] == 0).nonzero().tolist() == [[1]]


def test_one_nan_spoils_its_cell(judge):
    image = render(SOLUTIONS[:1])
    image[..., 0, 0] = torch.nan
    assert (judge.read(image)[0] == 0).nonzero().tolist() == [[0]]


def test_written_picture_reads_back(tmp_path):
    write_picture(IMAGE[0], tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as picture:
        assert (picture.format, picture.mode) == ("PNG", "L")
    torch.testing.assert_close(read_picture(tmp_path / "a.png"), IMAGE, atol=0.002, rtol=0)


def test_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        write_picture(IMAGE[0], tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def ink_on_transparent(level):
    return Image.merge("LA", [Image.new("L", PICTURE.size, level), PICTURE])


READABLE = {
    "rgb.png": PICTURE.convert("RGB"),
    "rgba.png": PICTURE.convert("RGBA"),
    "palette.png": PICTURE.convert("P"),
    "transparent.png": ink_on_transparent(255),
    "16-bit.png": Image.fromarray(PIXELS.astype(np.uint16) * 257),
    "enlarged.png": PICTURE.resize((432, 432), Image.Resampling.NEAREST),
    "lossy.jpg": PICTURE.convert("RGB"),
    "cmyk.jpg": PICTURE.convert("CMYK"),
}


@pytest.mark.parametrize("name", READABLE)
def test_picture_modes(tmp_path, name):
    READABLE[name].save(tmp_path / name, quality=95)
    torch.testing.assert_close(read_picture(tmp_path / name), IMAGE, atol=0.06 if "jpg" in name else 0.003, rtol=0)


def painted(region):
    pixels = PIXELS.copy()
    pixels[region] = 255
    return Image.fromarray(pixels)


REFUSED = {
    "200 x 200": PICTURE.resize((200, 200)),
    "288 x 144": PICTURE.resize((288, 144)),
    "2448 x 2448": Image.new("1", (2448, 2448)),
    "background is light": ImageOps.invert(PICTURE),
    "dark on transparent": ink_on_transparent(0),
    "in colour": ImageOps.colorize(PICTURE, "black", "red"),
    "between the cells": painted(np.s_[48]),
    "filled in": painted(np.s_[1:15, 1:15]),
    "too faint": Image.fromarray(PIXELS // 5),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_pictures_are_refused(tmp_path, reason):
    REFUSED[reason].save(tmp_path / "a.png")
    with pytest.raises(PuzzleError, match=f"a.png: .*{reason}.*; expected a picture of 144 x 144"):
        read_picture(tmp_path / "a.png")


def test_damaged_missing_and_huge_pictures(tmp_path, monkeypatch):
    PICTURE.save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:500])
    (tmp_path / "text.png").write_text("123")
    for name, message in {"cut.png": "truncated", "text.png": "not a picture", "absent.png": "No such file"}.items():
        with pytest.raises(PuzzleError, match=message):
            read_picture(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    with pytest.raises(PuzzleError, match="far too large"):
        read_picture(tmp_path / "whole.png")
