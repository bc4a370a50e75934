"""`run/` was written by commit 827af90, and stopped part of the way:

    path-fast train trm-sudoku --smoke --out run --set 'model={mlp_t=false, hidden_size=4, num_layers=1}' \\
        --set stages.thinker.steps=400
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from commands import app
from typer.testing import CliRunner

import path_fast
from path_fast.tasks import Data
from path_fast.training import recipe
from path_fast.training.checkpoint import Checkpoint
from path_fast.training.record import Record
from path_fast.training.trained import Trained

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


def test_its_path_still_solves(tmp_path):
    command = ["git", "archive", "827af90:path_fast/assets/sudoku-mini"]
    if (archive := subprocess.run(command, cwd=RUN.parents[2], capture_output=True)).returncode:
        pytest.skip("needs a clone with commit 827af90")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    trained = Trained(tmp_path)
    trained.data = Data(synthetic=True)
    result = trained.evaluate(torch.device("cpu"), torch.float32, "cpu", "test", limit=8, batch=8, seed=0)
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
