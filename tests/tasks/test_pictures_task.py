import numpy as np
import pytest
import torch
from PIL import Image

from path_fast.tasks import Data, DataError, Dice
from path_fast.tasks.pictures.folder import Pictures

TASK, CPU = Pictures(pixels=16, grid=4), torch.device("cpu")


def save(folder, name, shade=0, size=(20, 20)):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, shade).save(folder / name)


def shades(folder, split):
    pairs = TASK.pairs(Data(folder), split)
    return sorted(tuple(pair.pictures[:, 0, 0, 0].tolist()) for pair in pairs.read(range(pairs.size)))


@pytest.mark.parametrize(
    ("puzzle", "solution"),
    [
        ("puzzles/{}.png", "solutions/{}.png"),
        ("Puzzles/puzzle {}.PNG", "SOLUTIONS/puzzle 00{}.JPG"),
        ("before/{}.png", "After/{}.png"),
        ("maze{}.bmp", "maze{}-solved.tiff"),
        ("Puzzles and Solutions/mazeInput_{}.png", "Puzzles and Solutions/mazeOutput_{}.png"),
        ("train/easy/images/{}.gif", "train/easy/masks/{}_mask.png"),
    ],
)
def test_folders_as_people_save_them(tmp_path, puzzle, solution, caplog):
    for number in range(5):
        save(tmp_path, puzzle.format(number), number)
        save(tmp_path, solution.format(number), 100 + number)
    save(tmp_path, "__MACOSX/1.png")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    train, test = shades(tmp_path, "train"), shades(tmp_path, "test")
    assert sorted(train + test) == [(number, 100 + number) for number in range(5)]
    assert len(train) > len(test) > 0
    assert "1 files, such as notes.txt" in caplog.text


def test_named_splits_are_kept_and_examples_come_from_training(tmp_path):
    for split, shade in (("Train", 51), ("val", 102)):
        save(tmp_path, f"{split}/puzzles/1.png", shade)
        save(tmp_path, f"{split}/solutions/1.png", 2 * shade)
    assert shades(tmp_path, "test") == [(102, 204)]
    puzzles, solutions = TASK.examples(Data(tmp_path), CPU)(Dice(3, CPU))
    torch.testing.assert_close(torch.stack([puzzles, solutions / 2]), torch.full((2, 3, 3, 16, 16), 0.2))


def test_depth_transparency_and_rotation_are_undone(tmp_path):
    upright = np.repeat([[0, 128]], 8, 1).repeat(16, 0).astype(np.uint8)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "test 1.png")
    clear = Image.fromarray(np.stack([0 * upright, 255 - upright], 2)).rotate(90)
    (exif := Image.Exif())[0x0112] = 6
    clear.save(tmp_path / "test 1 solution.png", exif=exif)
    (pair,) = TASK.pairs(Data(tmp_path), "test").read(range(1))
    assert (pair.pictures == upright).all()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "has no pictures"),
        (("1.png", "2.png"), "1.png has no solution, nor have 1 more"),
        (("solutions/1.png", "solutions/2.png", "puzzles/1.png"), "2.png has no puzzle"),
        (("1.png", "01.jpg", "1_solution.png"), "01.jpg and .*1.png have the same place"),
        (("1.png", "1_solution.png"), "one pair"),
        (("test/1.png", "test/1_solution.png"), "no train pairs"),
    ],
)
def test_a_folder_that_does_not_pair_up_is_refused(tmp_path, names, message):
    for name in names:
        save(tmp_path, name)
    with pytest.raises(DataError, match=message):
        shades(tmp_path, "train")


def test_a_bad_picture_is_named(tmp_path):
    save(tmp_path, "test/1.png")
    for size, message in (((20, 30), "1_out.png is 20 × 30"), ((9000, 1), "1_out.png: 9000 × 1 pixels")):
        save(tmp_path, "test/1_out.png", size=size)
        with pytest.raises(DataError, match=message):
            shades(tmp_path, "test")
    (tmp_path / "test/1_out.png").write_bytes(b"")
    with pytest.raises(DataError, match=r"1_out\.png is not a picture"):
        shades(tmp_path, "test")
    with pytest.raises(DataError, match="--data"):
        TASK.exam(Data(), "test")


def test_noise_passes_and_one_wrong_patch_fails():
    exam = TASK.exam(Data(synthetic=True), "test")
    answers = exam.puzzle(0).flip(2) + 0.05 * torch.randn(2, 3, 16, 16)
    answers[1, :, 5:7, 5:7] = 1 - answers[1, :, 5:7, 5:7]
    marks = exam.mark(torch.tensor([0, 0]), answers)
    assert marks["puzzle_accuracy"].tolist() == [True, False]
    assert marks["cell_accuracy"].tolist() == [1, 15 / 16]


def test_one_thin_symbol_for_another_fails_though_it_lies_within_the_tolerance(tmp_path):
    def drawn(marks):
        picture = Image.new("L", (32, 32), 255)
        for cell, mark in enumerate(marks):
            x, y = 8 * (cell % 4), 8 * (cell // 4)
            shapes = {"|": (x + 3, y + 2, x + 4, y + 6), "-": (x + 2, y + 3, x + 6, y + 4), "#": (x, y, x + 8, y + 8)}
            picture.paste(*((0 if mark == "#" else 110, shapes[mark]) if mark != "." else (255, (x, y, x, y))))
        return picture

    (tmp_path / "test").mkdir()
    drawn("#|" + "." * 14).save(tmp_path / "test/1.png")
    drawn("#|-|-|-|-|-|-|-#").save(tmp_path / "test/1_solution.png")
    exam = Pictures(pixels=32, grid=4, channels=1).exam(Data(tmp_path), "test")
    answers = (
        torch.tensor(np.stack([drawn(marks) for marks in ("#|-|-|-|-|-|-|-#", "#|-|-|-|-|||-|-#")]))[:, None] / 255
    )
    marks = exam.mark(torch.tensor([0, 0]), answers + 0.02 * torch.randn(answers.shape))
    assert marks["cell_accuracy"].tolist() == [1, 15 / 16]
