import json

import cv2
import manual
import numpy as np
import pytest
from commands import app
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps
from pillow_heif import register_heif_opener
from typer.testing import CliRunner

from path_fast.tasks import sudoku
from path_fast.tasks.sudoku.photo import read_puzzles_in

(PUZZLE,), (SOLUTION,) = sudoku.generate(1, clues=28, seed=3)


def printed(puzzle=PUZZLE, cell=60):
    """In Pillow's own font, which the reader has never seen."""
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


def in_an_app(puzzle=PUZZLE, paper="#fdfdfd", ink="#344861"):
    """Pale lines, a shaded row, a selected cell, blue entries, pencil marks in every other blank, and a keypad."""
    screen = Image.new("RGB", (640, 1100), paper)
    pen, large, small = ImageDraw.Draw(screen), ImageFont.load_default(42), ImageFont.load_default(16)
    pen.text((30, 70), "Difficulty: Hard      03:27", ink, large)
    for place, digit in enumerate(puzzle.tolist()):
        x, y = 14 + 68 * (place % 9), 160 + 68 * (place // 9)
        is_selected = place == puzzle.nonzero()[3]
        shade = "#3a62c8" if is_selected else "#88aadd30" if place // 9 == 4 else None
        ImageDraw.Draw(screen, "RGBA").rectangle((x, y, x + 68, y + 68), shade, "#88888830")
        if digit:
            colour = "white" if is_selected else "#2a7de1" if place % 3 else ink
            pen.text((x + 34, y + 34), str(digit), colour, large, anchor="mm")
        for mark in range(place % 5, 9, 1 + place % 7) if place % 2 and not digit else ():
            pen.text((x + 14 + 20 * (mark % 3), y + 14 + 20 * (mark // 3)), str(mark + 1), "grey", small, anchor="mm")
    for box in range(9):
        x, y = 14 + 204 * (box % 3), 160 + 204 * (box // 3)
        pen.rectangle((x, y, x + 204, y + 204), outline="grey")
        pen.text((48 + 68 * box, 820), str(box + 1), "#2a7de1", large, anchor="mm")
    return screen


def ruled(side):
    page = Image.new("L", (40 * side + 80,) * 2, "white")
    for row, column in np.ndindex(side, side):
        pen, x, y = ImageDraw.Draw(page), 40 + 40 * column, 40 + 40 * row
        pen.rectangle((x, y, x + 40, y + 40), outline="black")
        if (row * 7 + column * column) % 3 == 0:
            pen.text(
                (x + 20, y + 20), "123456789ABCDEFG"[(row + 5 * column) % side], "black", font_size=28, anchor="mm"
            )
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


LOOKS = {
    "print": printed,
    "dark mode": lambda: ImageOps.invert(printed()),
    "small": lambda: printed(cell=26),
    "cut at its border": lambda: printed().crop((60, 60, 600, 600)),
    "photo": photographed,
    "on its side": lambda: photographed().rotate(90, expand=True),
    "upside down": lambda: photographed().rotate(180),
    "on its other side": lambda: printed().rotate(250, Image.Resampling.BICUBIC, expand=True, fillcolor="white"),
    "app": in_an_app,
    "dark app": lambda: in_an_app(paper="#181a20", ink="#d0d0d0"),
}


@pytest.mark.parametrize("make", LOOKS.values(), ids=LOOKS)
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


def read(file):
    return [sudoku.to_text(reading.clues) for reading, _ in read_puzzles_in(file)]


def test_a_phones_64_megapixels_on_their_side_are_read(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photographed().rotate(90, expand=True).resize((6936, 9248), Image.NEAREST).save(tmp_path / "large.jpg", exif=exif)
    assert read(tmp_path / "large.jpg") == [sudoku.to_text(PUZZLE)]


def test_a_full_grid_is_read(tmp_path):
    in_an_app(SOLUTION).save(tmp_path / "full.png")
    assert read(tmp_path / "full.png") == [sudoku.to_text(SOLUTION)]


@pytest.mark.parametrize("gap", [10, 60, 150])
def test_every_grid_of_a_page_is_read_in_order(tmp_path, gap):
    puzzles, page = sudoku.generate(4, seed=1)[0], Image.new("RGB", (1200 + gap,) * 2, "white")
    for number, puzzle in enumerate(puzzles):
        corner = [40 + (540 + gap) * place for place in divmod(number, 2)[::-1]]
        page.paste(printed(puzzle).crop((58, 58, 603, 603)), corner)
    page.save(tmp_path / "page.png")
    assert read(tmp_path / "page.png") == [*map(sudoku.to_text, puzzles)]


def test_a_dotted_wallpaper_holds_no_puzzles(tmp_path):
    pen = ImageDraw.Draw(screen := Image.new("RGB", (1100, 1100), "#35629b"))
    for place in np.ndindex(60, 60):
        pen.circle([19 * each for each in place], 2, "#7fb0e8")
    screen.paste(in_an_app(), (200, 0))
    screen.save(tmp_path / "store.png")
    assert read(tmp_path / "store.png") == [sudoku.to_text(PUZZLE)]


def test_a_folder_of_any_formats_is_solved_past_a_bad_picture(tmp_path):
    register_heif_opener()
    for name, kind in (("a.heic", "HEIF"), ("b.avif", "AVIF"), ("d", "JPEG")):
        printed().save(tmp_path / name, kind)
    (tmp_path / "c.png").write_bytes((tmp_path / "d").read_bytes()[:2000])
    (tmp_path / "notes.txt").write_text("Monday")
    result = solve(tmp_path, "--json")
    answers = [(each["source"], each["solution"]) for each in map(json.loads, result.stdout.splitlines())]
    assert answers == [(str(tmp_path / name), sudoku.to_text(SOLUTION)) for name in ("a.heic", "b.avif", "d")]
    assert (result.exit_code, "c.png: " in result.stderr, "notes.txt is passed over" in result.stderr) == (
        2,
        True,
        True,
    )


def test_no_wrong_entry_is_read_away(tmp_path):
    for number, cell in enumerate((PUZZLE == 0).nonzero().flatten()[::9]):
        in_an_app(wrong := PUZZLE.index_fill(0, cell, SOLUTION[cell] % 9 + 1)).save(tmp_path / "game.png")
        record = json.loads(solve(tmp_path / "game.png", "--json", "--out", tmp_path / str(number)).stdout)
        assert (record["puzzle"], record["solution"], record["solved"]) == (*[sudoku.to_text(wrong)] * 2, False)
        with Image.open(record["photo"]) as drawn:
            red, green, _ = np.moveaxis(np.asarray(drawn, int), 2, 0)
        assert (red > green + 150).any() == (record["verdict"] == "clues clash")


def test_a_lost_clue_is_not_called_solved(tmp_path):
    printed(PUZZLE * ((PUZZLE > 0).cumsum(0) > 6)).save(tmp_path / "puzzle.png")
    assert "NOT solved, several solutions" in solve(tmp_path / "puzzle.png").stdout


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Image.effect_noise((640, 480), 60), "no 9 × 9 grid"),
        (lambda: printed().crop((0, 0, 400, 660)), "no 9 × 9 grid"),
        (lambda: Image.effect_noise((3000, 1), 60), "no 9 × 9 grid"),
        (lambda: Image.new("L", (144, 144)), "blank"),
        (lambda: Image.new("RGB", (800, 600), "ivory"), "blank"),
        (lambda: ruled(16), "16 × 16"),
        (lambda: ruled(6), "6 × 6"),
        (lambda: printed(0 * PUZZLE), "no digits"),
        (lambda: Image.new("1", (12000, 10000)), "110 megapixels"),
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
