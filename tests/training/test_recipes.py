import json
import socket

import pytest
import torch
from commands import app
from runs import tiny
from support import slow
from typer.testing import CliRunner

from path_fast import PaThPipeline, load_checkpoint, load_pipeline
from path_fast.evaluation import difference, estimate
from path_fast.training.recipe import RecipeError, load_recipe, names


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


# Each of these differs only in its settings from one that always runs.
COSTLY = {"sudoku-hard", "sudoku-extreme-fast", "sudoku-joint", "sudoku-dm", "sudoku-mini-pixels", "pictures-mini"}
COSTLY |= {"sudoku-dm-small", "trm-dataset", "maze-mini-dm", "queens-mini-dm", "maze-small", "maze-small-dm"}


@pytest.mark.parametrize("name", [slow(name) if name in COSTLY else name for name in names()])
def test_every_recipe_trains_and_is_measured_offline(name, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a smoke run went online"))
    assert "to go" in run("train", name, "--smoke", "--out", tmp_path).stderr
    result = json.loads(run("eval", tmp_path, "--limit", 2, "--json", "--card").stdout)
    assert (result["evaluated"], result["split_size"]) == (2, 4)
    assert "test" in result["split"]
    for metric in ("puzzle_accuracy", "cell_accuracy"):
        low, value, high = (result["metrics"][metric][key] for key in ("low", "value", "high"))
        assert 0 <= low <= value <= high <= 1
    assert f"2 of {result['split']}" in (tmp_path / "model" / "README.md").read_text()


def test_the_papers_recipes_have_the_papers_sizes():
    def size(name, *parts):
        recipe = load_recipe(name)
        with torch.device("meta"):
            network = recipe.model.build(recipe.task)
        return sum(weight.numel() for part in parts for weight in network.get_submodule(part).parameters())

    assert size("sudoku-extreme", "painter") == 1_539_329
    assert size("sudoku-extreme", "encoder", "thinker.L_level") == 1_249_024 + 6_815_744
    assert size("eqr-marupeke", "") == pytest.approx(1.3e6, rel=0.02)
    assert size("sudoku-dm", "painter") == pytest.approx(81.6e6, rel=0.02)


def test_a_users_file_builds_on_a_recipe_and_overrides_come_last(tmp_path):
    (tmp_path / "first.toml").write_text('\ufeffbase = "sudoku-mini"\nseed = 3\nstages.thinker.batch = 48\n')
    (tmp_path / "mine.toml").write_text('base = "first.toml"\nmodel.n_sup = 7\n')
    recipe = load_recipe(str(tmp_path / "mine.toml"), ["seed=4", "effort.schedule=quick", "minutes=none"])
    assert (recipe.name, recipe.seed, recipe.minutes, recipe.effort.schedule) == ("mine", 4, None, "quick")
    assert (recipe.model.n_sup, recipe.model.hidden_size, recipe.stages["thinker"].batch) == (7, 64, 48)


def test_another_task_inherits_neither_the_description_nor_the_smoke_task(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "sudoku-mini-pixels"\ntask.kind = "pictures"')
    recipe = load_recipe(str(tmp_path / "mine.toml"), smoke=True)
    assert (recipe.about, recipe.task.kind) == ("", "pictures")
    assert load_recipe("maze", ["task.kind=queens"]).about == ""
    assert "mazes" in load_recipe("maze", ["task.kind=maze"]).about


def test_a_runs_pipeline_samples_as_its_evaluation_does(tmp_path):
    run("train", "pictures-mini", "--smoke", "--set", "effort.sampler=ddpm", "--out", tmp_path)
    pipe = load_checkpoint(tmp_path)
    assert (pipe.config.guidance_scale, type(pipe.scheduler).__name__) == (1, "DDPMScheduler")
    with pytest.raises(FileNotFoundError, match=f"but {tmp_path / 'model'} has"):
        PaThPipeline.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="load_checkpoint reads a model of your own"):
        load_pipeline(str(tmp_path))
    assert "use paint" in run("solve", tmp_path / "puzzle.png", "--model", tmp_path, status=2).stderr


def test_what_show_prints_is_a_recipe(tmp_path):
    (tmp_path / "shown.json").write_text(run("train", "sudoku-extreme-fast", "--show").stdout)
    assert load_recipe(str(tmp_path / "shown.json")) == load_recipe("sudoku-extreme-fast")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.thinker.bach=3", "stages.thinker.bach: no such field"),
        ("stages.thinkr.batch=3", "stages.thinkr"),
        ("stages.thinker.batch=many", "stages.thinker.batch: Input should be a valid integer"),
        ("model.painter_widths=[40]", "model.painter_widths.0: Input should be a multiple of 32"),
        ("stages.thinker.objective.depths=[[0.5,1,1],[0.2,1,2]]", "rising points"),
        ("task.kind=chess-boxing", "no task of kind 'chess-boxing'"),
        ("minutes=nan", "minutes"),
        ("seed", "FIELD=VALUE"),
    ],
)
def test_a_bad_field_is_named(override, message):
    with pytest.raises(RecipeError, match=message):
        tiny("sudoku-mini", override)


def test_the_commands_refuse_in_one_line(tmp_path):
    (tmp_path / "loop.toml").write_text('base = "loop.toml"')
    (tmp_path / "broken.toml").write_text("steps = = 3")
    out = ("--out", tmp_path / "run")
    cases = {
        ("train", "sudoku", *out): "one of the recipes",
        ("train", tmp_path / "loop.toml", *out): "its own base",
        ("train", tmp_path / "broken.toml", *out): "line 1",
        ("train", "sudoku-mini"): "--out",
        ("train", "sudoku-mini", "--resume", *out): "no checkpoint",
        ("train", "sudoku-extreme", "--device", "cpu", "--data", tmp_path, *out): "extreme-train.csv",
        ("eval", tmp_path): "neither a run nor a saved model",
        ("eval", tmp_path / "loop.toml"): "does not tell its task",
        ("eval", "--set", "model.n_sup=2"): "only the task and the effort",
    }
    for arguments, message in cases.items():
        (line,) = run(*arguments, status=2).stderr.splitlines()
        assert message in line


def test_intervals():
    assert estimate(torch.arange(100) < 19) == pytest.approx((0.19, 0.1251, 0.2778), abs=1e-4)
    assert estimate(torch.tensor([1.0, 2, 3, 6])) == pytest.approx((3, 0.8830, 5.1170), abs=1e-4)
    assert difference(torch.arange(100) < 60, torch.arange(100) < 50) == pytest.approx((0.1, 0.0409, 0.1591), abs=1e-4)


def test_solve_takes_a_runs_folder_and_names_one_that_it_cannot_use(tmp_path):
    for name in ("trm-sudoku", "pictures-mini"):
        run("train", name, "--smoke", "--out", tmp_path / name)
    assert json.loads(run("solve", "0" * 81, "--json", "--model", tmp_path / "trm-sudoku").stdout)["steps"] == 2
    assert "use paint or eval" in run("solve", "0" * 81, "--model", tmp_path / "pictures-mini", status=2).stderr


def test_another_kind_of_task_keeps_the_shape_that_the_model_was_sized_for():
    assert load_recipe("queens-mini", ["task.kind=maze"]).task.layout == (48, 3, 6)
    assert load_recipe("pictures-patches", ["task.kind=maze", "task.grid=8"]).task.layout == (96, 3, 8)
    assert load_recipe("pictures-mini", ["task.kind=sudoku"]).task.layout == (144, 1, 9)
