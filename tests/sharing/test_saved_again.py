"""A saved model is enough by itself."""

import json
import shutil
from pathlib import Path

import pytest
from commands import app
from PIL import Image
from runs import tiny, train
from typer.testing import CliRunner

import path_fast
from path_fast._shipped import ASSETS
from path_fast.training.export import has_own_readme

ROOT = Path(__file__).parents[2]
MAZE = ROOT / "examples" / "maze.png"


def run(*words):
    return CliRunner().invoke(app, [*map(str, words)])


def metrics(model):
    result = run("eval", model, "--limit", 3, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["metrics"]


def painted(model, out, *flags):
    result = run("paint", model, MAZE, "--out", out, *flags)
    assert result.exit_code == 0, result.output
    return Image.open(out / MAZE.name).tobytes()


def test_a_pipeline_keeps_its_task_also_over_another_model(tmp_path):
    shutil.copytree(ASSETS / "queens-mini", tmp_path / "again")
    path_fast.load_checkpoint("maze-mini").save_pretrained(tmp_path / "again")
    assert metrics(tmp_path / "again") == metrics("maze-mini")
    assert painted(tmp_path / "again", tmp_path / "a") == painted("maze-mini", tmp_path / "b")


def test_a_trm_keeps_its_task_and_its_new_depth(tmp_path):
    (trm := path_fast.load_checkpoint("marupeke-mini")).save(tmp_path / "same.safetensors")
    assert metrics(tmp_path / "same.safetensors") == metrics("marupeke-mini")
    trm.thinker.n_sup = 3
    trm.save(tmp_path / "short.safetensors")
    assert path_fast.load(tmp_path / "short.safetensors").answerers[0].steps == 3


def test_a_pipeline_without_a_record_paints(tmp_path):
    shutil.copytree(
        ASSETS / "maze-mini", tmp_path / "bare", ignore=shutil.ignore_patterns("training.json", "familiar.*")
    )
    assert painted(tmp_path / "bare", tmp_path / "a") == painted("maze-mini", tmp_path / "b")
    assert "--data" in run("eval", tmp_path / "bare").stderr


@pytest.mark.parametrize("kind", ["their_module:Task", "their-entry-point"])
def test_a_custom_task_paints_without_its_source_and_still_checks_its_pictures(tmp_path, kind):
    record = shutil.copytree(ASSETS / "maze-mini", tmp_path / "theirs") / "training.json"
    record.write_text(record.read_text().replace('"kind": "maze"', f'"kind": "{kind}"'))
    assert painted(tmp_path / "theirs", tmp_path / "a") == painted("maze-mini", tmp_path / "b")
    Image.new("RGB", (99, 99), "white").save(tmp_path / "blank.png")
    assert "unlike" in run("paint", record.parent, tmp_path / "blank.png", "--out", tmp_path / "c").stderr
    assert kind in run("eval", record.parent).stderr


def test_the_card_shows_its_use_tells_of_the_second_save_and_names_no_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    train(tiny("maze-mini"), tmp_path / "run", command="path-fast train --data /home/someone/mazes")
    path_fast.load_checkpoint(tmp_path / "run").save_pretrained(again := tmp_path / "again")
    card = (again / "README.md").read_text()
    assert all(text in card for text in ("path-fast paint MODEL", "saved again", "~/mazes"))
    assert "someone" not in card + (again / "training.json").read_text()
    assert run("eval", again, "--limit", 1, "--card").exit_code == 0

    (again / "README.md").write_text("my own words")
    path_fast.load_checkpoint(tmp_path / "run").save_pretrained(again)
    assert (again / "README.md").read_text() == "my own words"


def test_a_released_card_does_not_count_as_edited():
    assert not has_own_readme(ROOT / "tests/released/run/model")
