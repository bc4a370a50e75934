import random
from pathlib import Path

import manual
import numpy as np
import pytest
import torch
from commands import app
from PIL import Image
from typer.testing import CliRunner

import path_fast
from path_fast._names import located
from path_fast.store.trained import Trained
from path_fast.tasks import Data
from path_fast.tasks._images import to_picture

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


def board(size, name="queens"):
    task = Trained(located(f"{name}-mini")).recipe.task.model_copy(update={"sizes": (size,)})
    return task.draw(task.make("test", 0, random.Random(0)))[0]


@pytest.mark.parametrize("name", ["queens", "maze"])
def test_a_picture_unlike_those_of_training_is_refused_and_holds_up_no_other(tmp_path, name):
    (new := tmp_path / "new").mkdir()
    for file, picture in {"a": board(7, name), "b": board(6, name), "c": Image.new("L", (9, 9), "white")}.items():
        picture.resize((300, 300)).save(new / f"{file}.jpg")
    command = ["paint", f"{name}-mini", str(new), "--out", str(tmp_path / "out"), "--device=cpu"]
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, result.stdout.split()) == (2, [str(tmp_path / "out" / "b.png")])
    assert [line.split()[1][-5:] for line in result.stderr.splitlines() if "unlike" in line] == ["a.jpg", "c.jpg"]
    assert "changes the puzzle" not in result.stderr
    result = CliRunner().invoke(app, [*command, "--anyway", "--overwrite"])
    assert (result.exit_code, len(result.stdout.split()), "a.jpg: it changes the puzzle" in result.stderr) == (
        0,
        3,
        True,
    )


def test_an_answer_with_one_wall_more_does_not_keep_its_maze():
    trained = Trained(located("maze-mini"))
    familiar, (pair,) = trained.familiar, trained.recipe.task.generate("test", range(1))
    puzzle, solution = torch.from_numpy(pair.pictures) / 255
    assert familiar.keeps(puzzle, solution)
    left, top = next(at for at in np.ndindex(5, 6) if solution[:, 8 * at[1] + 4, 8 * at[0] + 8].min() > 0.9)
    solution[:, 8 * top : 8 * top + 8, 8 * left + 7 : 8 * left + 9] = 0
    assert not familiar.keeps(puzzle, solution)


def test_a_run_keeps_what_its_pictures_are_like_without_them(tmp_path):
    (pairs := tmp_path / "pairs").mkdir()
    for number in range(30):
        puzzle = Image.fromarray(np.random.default_rng(number).integers(2, size=(4, 4), dtype=np.uint8) * 255)
        for suffix in ("", "_solution"):
            puzzle.resize((32, 32), Image.Resampling.NEAREST).save(pairs / f"{number}{suffix}.png")
    brief = [f"--set=stages.{stage}.steps=1" for stage in ("painter", "thinker")] + ["--set=watch_puzzles=1"]
    brief += ["--set=stages.adapter.steps=1", "--set=task={ pixels = 32, grid = 4 }"]
    train = ["train", "pictures-mini", f"--data={pairs}", f"--out={tmp_path / 'run'}", "--device=cpu", *brief]
    assert CliRunner().invoke(app, train).exit_code == 0
    familiar = Trained(tmp_path / "run" / "model").familiar
    cells = torch.eye(4).repeat_interleave(8, 0).repeat_interleave(8, 1)[None]
    assert (familiar.why_unlike(cells), bool(familiar.why_unlike(cells.roll(4, 1)))) == (None, True)
