"""`run/` was written by commit 827af90, and stopped part of the way:

    path-fast train trm-sudoku --smoke --out run --set 'model={mlp_t=false, hidden_size=4, num_layers=1}' \\
        --set stages.thinker.steps=400
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from commands import app
from typer.testing import CliRunner

import path_fast
from path_fast.store.record import Record, RunError
from path_fast.store.trained import Trained
from path_fast.tasks import Data
from path_fast.training import recipe
from path_fast.training.checkpoint import Checkpoint
from path_fast.training.launch import train

RUN = Path(__file__).with_name("run")
SETTINGS = ["--set", "model={mlp_t=false, hidden_size=4, num_layers=1}", "--set", "stages.thinker.steps=400"]


def test_its_trm_file_holds_the_checkpoints_model():
    trm, stored = path_fast.TRM.load(RUN / "model" / "model.safetensors"), Checkpoint.load(RUN).network
    assert trm.state_dict().keys() == stored.keys()
    assert torch.equal(trm.thinker.H_init, stored["thinker.H_init"].bfloat16().float())


def test_its_run_resumes(tmp_path):
    shutil.copytree(RUN, run := tmp_path / "run")
    assert 0 < Checkpoint.load(run).record.position.step < 400
    result = CliRunner().invoke(app, ["train", "trm-sudoku", "--out", str(run), "--resume", *SETTINGS])
    assert (result.exit_code, Checkpoint.load(run).record.position.total_steps) == (0, 400)


@pytest.mark.parametrize(("commit", "name"), [("827af90", "sudoku-mini"), ("5a2af87", "sudoku-search")])
def test_its_path_still_solves(released, commit, name):
    solver = path_fast.load(released(commit, name), "cpu", backend="cpu", overrides=["task.test_size=8"])
    solver.trained.data = Data(synthetic=True)
    result = solver.evaluate(limit=8)
    assert result["metrics"]["puzzle_accuracy"]["value"] >= 0.75


def test_a_record_is_written_with_the_names_that_it_was_read_with():
    stored = (RUN / "model" / "training.json").read_text()
    assert json.loads(stored).keys() <= json.loads(Record.parse(stored, RUN).model_dump_json()).keys()


def test_a_run_keeps_what_a_release_has_changed_and_refuses_what_the_user_has(tmp_path, monkeypatch):
    shutil.copytree(RUN, run := tmp_path / "run")
    text = (recipe.BUILT_IN / "trm-sudoku.toml").read_text()
    (tmp_path / "trm-sudoku.toml").write_text(f"seed = 5\n{text}")
    monkeypatch.setattr(recipe, "BUILT_IN", tmp_path)
    command = ["train", "trm-sudoku", "--out", str(run), "--resume", *SETTINGS]
    assert "seed was 0, and is now 5" in CliRunner().invoke(app, [*command, "--set", "seed=5"]).stderr
    assert CliRunner().invoke(app, command).exit_code == 0
    assert Checkpoint.load(run).record.recipe["seed"] == 0


def stopped_in_a_retired_stage(folder, kind, covered):
    """A run of today's, with the stage and the weights that releases up to 5a2af87 had before `pairs`."""
    train(tiny := recipe.load_recipe("sudoku-mini", smoke=True), folder, Data(synthetic=True), torch.device("cpu"))
    record, data, network, _ = Checkpoint.load(folder)
    painter, pairs, *later = record.recipe["stages"].items()
    old = [(name, pairs[1] | {"objective": {"kind": name, "warp": 0.1}}) for name in (kind, "pairs")]
    record.recipe["stages"] = dict([painter, *old, *later])
    record.position.stage, record.position.covered = 1, covered
    network |= {"coder.sketcher.0.bias": torch.zeros(4), "coder.centres": torch.zeros(4, 64)}
    Checkpoint(record, data, network, {"lesson.gone": torch.zeros(1)}).save(folder)
    return lambda: train(tiny, folder, data, torch.device("cpu"), resume=True, stated={"name"})


def test_a_run_goes_on_past_objectives_that_have_been_replaced(tmp_path):
    record = stopped_in_a_retired_stage(tmp_path, "sketches", 1)()
    assert (record.complete, record.recipe["stages"]["pairs"]["objective"]["kind"]) == (True, "cells")
    assert Trained(tmp_path).network(torch.device("cpu")).painter is not None


def test_a_run_that_has_no_successor_for_its_first_stage_says_so(tmp_path):
    with pytest.raises(RunError, match="clues, whose objective this release has replaced"):
        stopped_in_a_retired_stage(tmp_path, "clues", 1)()
