import json

import pytest
import torch
from commands import app
from PIL import Image
from typer.testing import CliRunner

from path_fast._shipped import ASSETS
from path_fast.cli.diagnose import Diagnostic
from path_fast.diagnostics import ablations, probe, recovery
from path_fast.diagnostics.diagnosis import DIAGNOSTICS
from path_fast.reference import Thinker
from path_fast.tasks import Data, sudoku
from path_fast.tasks.sudoku import _sources

MINI, BASELINE = ASSETS / "sudoku-mini", ASSETS / "sudoku-mini-dm"
FEW = ("--set", "task.train_size=4", "--set", "task.test_size=4", "--set", "effort.guidance=1", "--device", "cpu")


@pytest.fixture(autouse=True)
def _shipped_glyphs(monkeypatch):
    glyphs = _sources.glyphs
    monkeypatch.setattr(_sources, "glyphs", lambda _, split: glyphs(Data(synthetic=True), split))


def run(*arguments, status=0):
    result = CliRunner().invoke(app, ["diagnose", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def rows(folder, name):
    with Image.open(folder / f"{name}.png") as figure:
        assert len(figure.convert("RGB").getcolors(2**24)) > 100
    report = json.loads((folder / f"{name}.json").read_text())
    assert (report["format_version"], report["diagnostic"]) == (1, name)
    return report["rows"]


@pytest.mark.slow
def test_the_small_model_is_diagnosed_beside_its_baseline(tmp_path, monkeypatch):
    monkeypatch.setattr(ablations, "_SPREADS", (0.2,))
    monkeypatch.setattr(ablations, "_PEAKS", (0.1, 0.9))
    monkeypatch.setattr(recovery, "_POINTS", (0.5,))
    brief = ("--limit", 2, "--set", "effort.steps=2", "--set", "effort.n_sup=2")
    run(MINI, "--baseline", BASELINE, "--out", tmp_path, *brief, *FEW)
    assert [*DIAGNOSTICS] == [*Diagnostic]

    ends = {row["model"]: row["violations"]["value"] for row in rows(tmp_path, "violations") if row["step"] == 1}
    assert ends["PaTh"] < 2 < ends["diffusion"]
    restored = {"PaTh": [], "diffusion": []}
    for row in rows(tmp_path, "recovery"):
        assert row["restored"]["value"] + row["kept"]["value"] <= 1.0001
        restored[row["model"]].append(row["restored"]["value"])
    assert sum(restored["PaTh"]) / 8 > 0.65 > sum(restored["diffusion"]) / 8
    first = rows(tmp_path, "probe")[0]
    assert first["y_accuracy"] == first["z_accuracy"][5::6]
    assert first["z_accuracy"][0] < 0.8 < first["y_accuracy"][1]
    assert first["z_violations"][0] > first["z_violations"][-1]

    resets = {(row["reset_every"], row["n_sup"]): row["puzzle_accuracy"] for row in rows(tmp_path, "reset")}
    stops = {row["thinking_steps"]: row["puzzle_accuracy"] for row in rows(tmp_path, "stop")}
    assert (len(resets), [*stops]) == (4, [1, 2])
    assert resets[1, 2] == stops[2]  # both are the standard schedule
    assert [row["thinks"] for row in rows(tmp_path, "allocation")] == [[3, 1], [1, 3]]


@pytest.mark.parametrize("kind", recovery.KINDS)
def test_a_local_mistake_repeats_a_clue_and_a_global_one_does_not(kind):
    puzzles, solutions = sudoku.generate(3, clues=36)
    grids, regions = torch.stack([puzzles, solutions], dim=1), sudoku.Sudoku().regions()
    drafts = recovery.with_mistakes(grids, regions, kind, 8, torch.Generator().manual_seed(0))
    assert (drafts != solutions).sum(1).tolist() == [8] * 3
    for n, cell in (drafts != solutions).nonzero().tolist():
        clues_around = puzzles[n, (regions == regions[:, cell, None]).any(0)]
        assert puzzles[n, cell] == 0 < drafts[n, cell]
        assert (drafts[n, cell] in clues_around) == (kind == "local")


@torch.no_grad()
def test_reading_every_z_leaves_the_thinking_as_it_is():
    thinker, c = Thinker(32, 2, 1, h_cycles=2, l_cycles=3), torch.randn(2, 5, 32)
    states = list(probe.recursions(thinker, c, thinker.initial_state(c), n_sup=2))
    assert len(states) == 12
    torch.testing.assert_close(states[-1], thinker(c, n_sup=2).state, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BASELINE, "--only", "probe"), "--only probe: it needs a model with a Thinker"),
        ((MINI, "--only", "recovery", "--set", "task.puzzles=sparse"), "one solution"),
        ((MINI, "--baseline", MINI), "a diffusion model beside a PaTh"),
        ((MINI, "--set", "effort.schedule=adaptive"), "fixed schedule"),
        (("nowhere",), "there is no such file"),
    ],
)
def test_what_cannot_be_diagnosed_is_refused_before_anything_is_written(tmp_path, arguments, message):
    (line,) = run(*arguments, *FEW, "--out", tmp_path / "out", status=2).stderr.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
