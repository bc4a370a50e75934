import json

import cv2
import manual
import numpy as np
import pytest
import torch
from commands import app
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps
from typer.testing import CliRunner

from path_fast.tasks import sudoku
from path_fast.tasks.sudoku._classical import has_another_solution
from path_fast.tasks.sudoku.photo import read_photo

(PUZZLE,), (SOLUTION,) = sudoku.generate(1, clues=28, seed=3)


def printed(puzzle=PUZZLE, cell=60):
    """In Pillow's own font, which the encoder has never seen."""
    page = Image.new("RGB", (11 * cell, 11 * cell), "white")
    pen = ImageDraw.Draw(page)
    for line in range(10):
        at, width = (line + 1) * cell, 3 if line % 3 == 0 else 1
        pen.line((cell, at, 10 * cell, at), "black", width)
        pen.line((at, cell, at, 10 * cell), "black", width)
    for place in puzzle.nonzero().flatten().tolist():
        middle = ((place % 9 + 1.5) * cell, (place // 9 + 1.5) * cell)
        pen.text(middle, str(int(puzzle[place])), "black", ImageFont.load_default(0.7 * cell), anchor="mm")
    return page


def photographed():
    square, askew = (
        np.float32([[0, 0], [660, 0], [660, 660], [0, 660]]),
        np.float32([[260, 60], [900, 130], [870, 760], [130, 700]]),
    )
    page = cv2.warpPerspective(
        np.asarray(printed()), cv2.getPerspectiveTransform(square, askew), (1100, 820), borderValue=(90, 70, 50)
    )
    lit = cv2.GaussianBlur(page, (0, 0), 1.2) * np.linspace(0.4, 0.9, 1100)[:, None]
    return Image.fromarray((lit + np.random.default_rng(0).normal(0, 3, lit.shape)).clip(0, 255).astype(np.uint8))


def solve(*arguments):
    return CliRunner().invoke(app, ["solve", *map(str, arguments), "--device=cpu"])


@pytest.mark.parametrize(
    "make",
    [printed, lambda: ImageOps.invert(printed()), lambda: printed(cell=26), photographed],
    ids=["print", "dark mode", "small", "photo"],
)
def test_a_printed_puzzle_is_read_solved_and_drawn_onto(tmp_path, make):
    (picture := make()).save(tmp_path / "puzzle.png")
    record = json.loads(solve(tmp_path / "puzzle.png", "--json", "--out", tmp_path / "out").stdout)
    assert (record["puzzle"], record["solution"]) == (sudoku.to_text(PUZZLE), sudoku.to_text(SOLUTION))
    assert (record["solved"], record["doubts"]) == (True, [])
    with Image.open(record["photo"]) as drawn:
        red, _, blue = np.moveaxis(np.asarray(drawn, int), 2, 0)
    assert red.shape == picture.size[::-1]
    assert 0.005 < (blue > red + 100).mean() < 0.1


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photographed().save("photo.jpg")
    assert "puzzle 1: solved" in manual.follow("solve.md", "A photo")[0]
    assert len([*tmp_path.glob("solutions/*-photo.jpg")]) == 1


def test_a_phones_50_megapixels_on_their_side_are_read(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photographed().rotate(90, expand=True).resize((6120, 8200)).save(tmp_path / "large.jpg", exif=exif)
    assert torch.equal(read_photo(tmp_path / "large.jpg").is_clue, PUZZLE > 0)


def test_a_lost_clue_is_not_called_solved(tmp_path):
    fewer = PUZZLE * ((PUZZLE > 0).cumsum(0) > 6)
    assert (has_another_solution(fewer, SOLUTION), has_another_solution(PUZZLE, SOLUTION)) == (True, False)
    printed(fewer).save(tmp_path / "puzzle.png")
    text = solve(tmp_path / "puzzle.png").stdout
    assert ("NOT solved" in text, "several solutions" in text) == (True, True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Image.effect_noise((640, 480), 60), "no 9 × 9 grid"),
        (lambda: printed().crop((0, 0, 400, 660)), "no 9 × 9 grid"),
        (lambda: Image.new("L", (3000, 1)), "no 9 × 9 grid"),
        (lambda: printed(0 * PUZZLE), "no digits"),
        (lambda: Image.new("1", (9000, 8000)), "64 megapixels"),
    ],
)
def test_what_shows_no_puzzle_is_refused_plainly(tmp_path, make, message):
    make().save(tmp_path / "picture.png")
    result = solve(tmp_path / "picture.png")
    assert (result.exit_code, message in result.stderr, result.stderr.count("\n")) == (2, True, 1)


@pytest.mark.parametrize("name", ["image1", "image11", "image101"])
def test_newspaper_photos_are_solved(shared, name):
    photo = shared / "data" / "sudoku-photos" / f"{name}.jpg"
    record, clues = json.loads(solve(photo, "--json").stdout), photo.with_suffix(".dat").read_text().split()[-81:]
    assert (record["puzzle"], record["solved"]) == ("".join(clues), True)
