"""What a user runs: whole solves, beside the same model and search on other runtimes, and then as commands."""

import functools
import os
import subprocess
import sys

import pytest
import torch

import path_fast
from bench.speed.cpu import rivals
from bench.speed.cpu.conftest import Contender
from path_fast.tasks import Data, sudoku
from path_fast.tasks._images import to_picture


@pytest.fixture(scope="module")
def given(pytestconfig, tmp_path_factory):
    """A folder with each work's input, and how many puzzles an exam takes."""
    folder, share = tmp_path_factory.mktemp("given"), 25 if pytestconfig.getoption("--quick") else 1
    sets = {"ordinary": sudoku.generate(300 // share, clues=32, seed=2026)[0]}
    if data := pytestconfig.getoption("--data"):
        sets["Sudoku-Extreme"] = sudoku.read_puzzles(data / "sudoku" / "extreme-test.csv")[: 300 // share]
    for name, puzzles in (sets | {"one": sets["ordinary"][:1]}).items():
        (folder / name).write_text("\n".join(map(sudoku.to_text, puzzles)))
    exam = path_fast.Solver("maze-mini", overrides=["task.test_size=100"]).task.exam(Data(), "test")
    (folder / "mazes").mkdir()
    for number in range(100 // share):
        to_picture(exam.puzzle(number)).resize((288, 288), 0).save(folder / "mazes" / f"{number}.png")
    return folder, 200 // share


@functools.cache
def solvers(model, data, quick):
    pytest.importorskip("onnxruntime")
    made = {name: rivals.solver_on(run, model, data=data) for name, run in rivals.RUNNERS.items() if not quick}
    return made | {"path_fast": path_fast.load(model, "cpu", backend="cpu", data=data)}


WORKS = {
    "ordinary": "solve 300 ordinary puzzles",
    "Sudoku-Extreme": "solve 300 of Sudoku-Extreme",
    "one": "solve one ordinary puzzle",
    "mazes": "paint 100 mazes",
    "eval": "eval 200 of Sudoku-Extreme",
}


def data_for(work, config):
    if not (data := config.getoption("--data")) and work in ("Sudoku-Extreme", "eval"):
        pytest.skip("needs --data")
    return None if work == "mazes" else data


@pytest.mark.parametrize("work", WORKS)
def test_beside_peers(in_turns, given, work, quick, pytestconfig):
    (folder, count), data = given, data_for(work, pytestconfig)

    def run(solver, facts):
        if work == "eval":
            facts["solved"] = round(count * solver.evaluate(limit=count)["metrics"]["puzzle_accuracy"]["value"])
        else:
            verdicts = [answer.solved for answer in solver.solve(folder / work)]
            facts |= {} if work == "mazes" else {"solved": sum(verdicts)}

    each = solvers("maze-mini" if work == "mazes" else "sudoku-search", data, quick).items()
    contenders = {
        name: Contender(functools.partial(run, solver, facts), facts) for name, solver in each for facts in [{}]
    }
    if work == "mazes":
        *theirs, ours = (next(solver.solve(folder / work)).picture.tobytes() for _, solver in each)
        for picture in theirs:
            torch.testing.assert_close(torch.tensor([*picture]), torch.tensor([*ours]), atol=3, rtol=0)
    for contender in contenders.values():
        contender.call()
    in_turns(WORKS[work], contenders, 9 if work == "one" else 3)
    solved = [contender.facts.get("solved", 0) for contender in contenders.values()]
    assert max(solved) - min(solved) <= 2  # a peer that had been wired wrongly would lose far more


@pytest.mark.parametrize("work", WORKS)
def test_command(in_turns, given, work, pytestconfig, tmp_path):
    (folder, count), data = given, data_for(work, pytestconfig)
    arguments = {
        "mazes": ["paint", "maze-mini", folder / work, "--out", tmp_path, "--overwrite"],
        "eval": ["eval", "--data", data, "--limit", str(count)],
    }.get(work, ["solve", folder / work])
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    programs = {"import torch": ["-c", "import torch"], "the command": ["-m", "path_fast", *arguments, "--device=cpu"]}
    run = functools.partial(subprocess.run, env=environment, capture_output=True, check=True)
    contenders = {name: Contender(functools.partial(run, [sys.executable, *own])) for name, own in programs.items()}
    contenders["the command"].call()  # Python compiles its modules
    in_turns(f"{WORKS[work]}, as a new process", contenders, 3)
