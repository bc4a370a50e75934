"""What a user runs: the default model, from text to verdicts, on the GPU and on the same machine's cores."""

import functools

import pytest

import path_fast
from path_fast.tasks import sudoku

pytestmark = pytest.mark.gpu
COUNTS = {"one ordinary puzzle": 1, "1,000 ordinary puzzles": 1000, "1,000 of Sudoku-Extreme": 1000}


@functools.cache
def puzzles_of(work, data):
    if "Extreme" not in work:
        grids = sudoku.generate(COUNTS[work], clues=32, seed=2026)[0]
    elif data:
        grids = sudoku.read_puzzles(data / "sudoku" / "extreme-test.csv")[: COUNTS[work]]
    else:
        pytest.skip("needs --data")
    return [*map(sudoku.to_text, grids)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("work", COUNTS)
def test_default_model(measure, pytestconfig, work, device):
    solver, puzzles, facts = path_fast.load(device=device), puzzles_of(work, pytestconfig.getoption("--data")), {}

    def solve(puzzles):
        facts["solved"] = sum(answer.solved for answer in solver.solve(puzzles))

    rounds, warm_up = 9 if len(puzzles) == 1 else 1, functools.partial(solve, puzzles[:256])
    measure(f"default model, {work}", device, lambda: solve(puzzles), 0, rounds, warm_up=warm_up, facts=facts.copy)
