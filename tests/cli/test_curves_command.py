import json

import numpy as np
import pytest
import torch
from commands import app
from runs import tiny, train
from torch.utils.flop_counter import FlopCounterMode
from typer.testing import CliRunner

import path_fast
from path_fast.curves import Solving
from path_fast.curves.points import deepening

pytest.importorskip("matplotlib")


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--device=cpu"])


def curves(out, *arguments):
    result = run("curves", *arguments, "--out", out)
    assert result.exit_code == 0, result.output
    assert (out / "curves.png").stat().st_size > 0
    return json.loads((out / "curves.json").read_text())["points"]


def test_depth_starts_at_one_recursion_and_ends_at_the_models_own():
    depths = [(point.effort["n_sup"], *point.cycles) for point in deepening("depth", 3, (3, 4))]
    assert depths == [(1, 1, 1), (1, 1, 2), (1, 1, 4), (1, 2, 4), (1, 3, 4), (2, 3, 4), (3, 3, 4)]


def test_a_points_accuracy_is_evals_and_its_flops_are_the_pipelines(tmp_path):
    points = curves(tmp_path, "sudoku-mini", "--limit=6", "--steps=2", "--n-sup=2", "--budget=2")
    assert {point["curve"] for point in points} == {"search", "adaptive", "efficient", "standard", "steps"}
    first, *_, last = (point for point in points if point["curve"] == "standard")
    effort = [f"--set=effort.{name}={last['settings'][name]}" for name in ("schedule", "steps", "n_sup")]
    evaluated = json.loads(run("eval", "sudoku-mini", "--limit=6", "--json", *effort).stdout)["metrics"]
    assert last["value"] == pytest.approx(evaluated["puzzle_accuracy"]["value"], abs=1e-4)
    assert first["value"] < last["value"]
    pipe = path_fast.load_pipeline("cpu", name="sudoku-mini")
    for point in (last, first):
        pipe.thinker.h_cycles, pipe.thinker.l_cycles = (point["settings"][name] for name in ("h_cycles", "l_cycles"))
        flops = pipe.flops(path_fast.Schedule.standard(point["settings"]["n_sup"], 2), batch=10**9).executed
        assert point["gflops"] == pytest.approx(flops / 1e9, rel=1e-3)


def test_it_goes_on_where_it_stopped_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    measured, measure, arguments = [], Solving.measure, ("marupeke-mini", "--limit=2", "--n-sup=2")

    def stopping_once(subject, point):
        measured.append(point)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(subject, point)

    monkeypatch.setattr(Solving, "measure", stopping_once)
    assert run("curves", *arguments, "--out", tmp_path).exit_code != 0
    points = curves(tmp_path, *arguments)
    assert len(measured) == len(points) + 1 == 5
    both = curves(tmp_path, "sudoku-mini-dm", "--limit=1", "--steps=2")
    assert (both[:4], [point["settings"] for point in both[4:]]) == (points, [{"steps": 1}, {"steps": 2}])
    assert both[5]["gflops"] == pytest.approx(2 * both[4]["gflops"], rel=1e-3)
    refused = run("curves", *arguments, "--seed=1", "--out", tmp_path)
    assert (refused.exit_code, "other seed" in refused.stderr) == (2, True)
    assert len(curves(tmp_path, *arguments, "--seed=1", "--overwrite")) == len(both)


@pytest.mark.parametrize("recipe", ["masked-diffusion", "autoregressive", "dart-maze"])
def test_a_model_without_a_thinker_has_a_curve(tmp_path, recipe):
    train(tiny(recipe), tmp_path / "run")
    points = curves(tmp_path, tmp_path / "run", "--limit=2")
    assert len({point["gflops"] for point in points} - {0}) >= 1 + (recipe != "autoregressive")


def test_a_checkpoint_is_scored_on_a_data_set_folder(tmp_path):
    trm, inputs = (
        path_fast.TRM(5, 6, hidden_size=32, num_heads=2, h_cycles=1, l_cycles=2, n_sup=2),
        torch.ones(4, 6).long(),
    )
    trm.save(tmp_path / "trm.safetensors")
    (folder := tmp_path / "data" / "test").mkdir(parents=True)
    with torch.no_grad():
        arrays = {"inputs": inputs, "labels": trm(inputs).logits.argmax(2), "puzzle_identifiers": torch.zeros(4).int()}
    for name, array in (arrays | dict.fromkeys(("puzzle_indices", "group_indices"), range(5))).items():
        np.save(folder / f"all__{name}.npy", np.asarray(array))
    known = {"vocab_size": 5, "seq_len": 6, "ignore_label_id": None, "sets": ["all"], "num_puzzle_identifiers": 1}
    (folder / "dataset.json").write_text(json.dumps(known))
    *_, last = curves(tmp_path, tmp_path / "trm.safetensors", "--data", tmp_path / "data")
    trm.thinker.backend = "reference"
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        trm(inputs[:1])
    assert (last["value"], last["gflops"]) == (1, pytest.approx(counter.get_total_flops() / 1e9, rel=0.05))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--only=fast"], "--only takes"), (["marupeke-mini", "--only=efficient"], "has a curve"), (["absent"], "absent")],
)
def test_what_cannot_be_drawn_is_refused(tmp_path, arguments, cause):
    result = run("curves", *arguments, "--out", tmp_path / "out")
    assert (result.exit_code, cause in result.stderr, (tmp_path / "out").exists()) == (2, True, False)
