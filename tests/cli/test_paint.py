from pathlib import Path

import manual
import numpy as np
import pytest
import torch
from commands import app
from PIL import Image
from typer.testing import CliRunner

import path_fast
from path_fast._shipped import located
from path_fast.tasks import Data
from path_fast.tasks._images import to_picture
from path_fast.training.trained import Trained

MINI = Path(path_fast.__file__).parent / "assets" / "sudoku-mini"


def paint(*arguments):
    return CliRunner().invoke(app, ["paint", str(MINI), *map(str, arguments), "--device", "cpu"])


def test_paint_solves_pictures_of_any_size_and_replaces_nothing(tmp_path):
    exam = Trained(MINI).recipe.task.exam(Data(synthetic=True), "test")
    (tmp_path / "new").mkdir()
    to_picture(exam.puzzle(0)).save(tmp_path / "new" / "a.PNG")
    to_picture(exam.puzzle(1)).convert("RGB").resize((96, 96)).save(tmp_path / "new" / "b.jpg", quality=95)
    result = paint(tmp_path / "new", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    answers = [Image.open(name) for name in result.stdout.splitlines()]
    assert [answer.size for answer in answers] == [(32, 32), (96, 96)]
    images = torch.from_numpy(np.stack([answer.resize((32, 32)) for answer in answers]))[:, None] / 255
    assert exam.mark(torch.arange(2), images)["puzzle_accuracy"].all()
    assert "a.png exists already" in paint(tmp_path / "new", "--out", tmp_path / "out").stderr


@pytest.mark.parametrize(
    ("names", "out", "message"),
    [
        (["a.png", "a.jpg"], "out", "would both be answered in"),
        (["a.png"], "new", "answers need a folder of their own"),
        (["a.png"], "out", "a.png is not a picture"),
        (["a.txt"], "out", "has no pictures"),
    ],
)
def test_paint_refuses_in_one_line(tmp_path, names, out, message):
    (tmp_path / "new").mkdir()
    for name in names:
        (tmp_path / "new" / name).touch()
    result = paint(tmp_path / "new", "--out", tmp_path / out, "--overwrite")
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr


def test_the_manuals_maze_and_board_are_solved_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(manual.DOCS.parent / "examples")
    manual.follow("tasks.md", "Picture tasks and variants", eval=["--limit", "2"])
    for name in ("maze", "queens"):
        task = Trained(located(f"{name}-mini")).recipe.task
        (first,) = task.generate("test", range(1))  # the example is its picture
        assert task.judge(first.facts, Image.open(f"answers/{name}.png"))["exact"]
