"""Accuracy against depth and breadth, for any model that `--model` names and that has a Thinker."""

import pytest

from bench import records
from bench.accuracy.breadth import draw
from path_fast._shipped import ASSETS, PAPER_SIZE
from path_fast.engine.devices import default_device, default_dtype
from path_fast.evaluation import CHECKED, evaluate, summarise
from path_fast.store.trained import Trained
from path_fast.tasks import Data

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
MODEL, PUZZLES, ROWS = (ASSETS / PAPER_SIZE, 256, 256) if ON_GPU else (ASSETS / "sudoku-mini", 4, 64)
MOST_STEPS = 256  # for a puzzle, over all its starts
POINTS = [(depth, breadth) for breadth in (1, 4, 16) for depth in (1, 4, 16, 64, 256) if depth * breadth <= MOST_STEPS]


@pytest.fixture(scope="module")
def sweep(pytestconfig):
    folder, given = pytestconfig.getoption("--data"), pytestconfig.getoption("--model")
    trained, rows = Trained(given or MODEL, data_folder=folder), []
    data = trained.data if given else Data(folder, synthetic=folder is None)
    exam = trained.recipe.task.exam(data, "test")
    count = min(exam.size, pytestconfig.getoption("--puzzles") or PUZZLES)
    yield trained.recipe, trained.network(DEVICE), exam, count, rows
    if rows:
        path = pytestconfig.getoption("--breadth-curves")
        path.parent.mkdir(parents=True, exist_ok=True)
        records.write(path, "points", rows, model=trained.recipe.name, puzzles=exam.name, count=count)
        draw(path, path.with_suffix(".png"))


@pytest.mark.parametrize(("depth", "breadth"), POINTS)
def test_breadth_curve(benchmark, pytestconfig, sweep, depth, breadth):
    recipe, network, exam, count, rows = sweep
    if not (ON_GPU or pytestconfig.getoption("--model")) and max(depth, breadth) > 4:
        pytest.skip("without a GPU or --model, the sweep stops at 4 × 4")
    changes = {"n_sup": depth, "breadth": breadth, "trace": False, "schedule": "quick", "steps": None}
    answer = recipe.model.answerer(network, recipe.effort.model_copy(update=changes), default_dtype(DEVICE, network))
    batch = max(1, ROWS // breadth)
    if ON_GPU:
        evaluate(exam, answer, batch, batch)  # captures the graphs
    benchmark.group = "depth × breadth"
    scores = summarise(benchmark.pedantic(evaluate, (exam, answer, count, batch)))
    if not benchmark.disabled:
        row = {
            "depth": depth,
            "breadth": breadth,
            "ms_per_puzzle": round(1e3 * benchmark.stats.stats.median / count, 2),
        }
        for name, mark in (("convergence", "puzzle_accuracy"), ("vote", "voted_accuracy"), ("rule_check", CHECKED)):
            row[name] = [round(value, 4) for value in scores.get(mark, scores["puzzle_accuracy"])]
        benchmark.extra_info.update(row)
        rows.append(row)
