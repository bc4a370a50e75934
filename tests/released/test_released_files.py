"""`run/` was written by commit 827af90, and stopped part of the way:

    path-fast train trm-sudoku --smoke --out run --set 'model={mlp_t=false, hidden_size=4, num_layers=1}' \\
        --set stages.thinker.steps=400
"""

import shutil
from pathlib import Path

import torch
from commands import app
from typer.testing import CliRunner

import path_fast
from path_fast.training.checkpoint import Checkpoint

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
