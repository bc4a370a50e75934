"""One puzzle, from the paper's schedule in plain PyTorch to the shipped model's defaults, a saving at a time."""

import functools

import pytest
import torch

import path_fast
from bench.speed.baselines import PaperSolver
from bench.speed.cpu.conftest import Contender
from path_fast import Schedule
from path_fast.sampling import null_cache
from path_fast.tasks import sudoku


@pytest.mark.skipif(torch.cuda.is_available(), reason="its plain solver is for the default device")
def test_waterfall(in_turns, tmp_path, monkeypatch, quick):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path))
    pipe, judge, (puzzle, _) = (
        path_fast.load_pipeline("cpu", name="sudoku-path"),
        sudoku.load_judge(),
        sudoku.generate(1, clues=32, seed=2026),
    )
    pipe.set_progress_bar_config(disable=True)
    picture = sudoku.render(puzzle, torch.Generator().manual_seed(0))
    paper, usual = Schedule.standard(*[2, 2] * quick), null_cache.LEAST_FLOPS

    def ours(schedule, backend="cpu", precision="fp32", cached=True):
        monkeypatch.setattr(null_cache, "LEAST_FLOPS", usual if cached else float("inf"))
        return pipe.run_on(backend, precision=precision)(picture, schedule).images

    plain = functools.partial(PaperSolver(pipe, eager=True), picture, torch.randn_like(picture))
    stages = {  # whether each keeps the answer of the one before, and the trial of bench.accuracy that has its accuracy
        "the paper's schedule in PyTorch": (functools.partial(plain, paper), True, "standard 16, fp32"),
        "one think, 5 denoising steps": (functools.partial(plain, Schedule.quick()), False, "quick 16, fp32"),
        "four savings": (functools.partial(ours, "quick", "reference"), True, "quick 16, fp32"),
        "the CPU engine": (functools.partial(ours, "quick", cached=False), True, "quick 16, fp32"),
        "the null branch kept": (functools.partial(ours, "quick"), True, "quick 16, fp32"),
        "int8": (functools.partial(ours, "quick", precision="int8"), False, "quick 16, int8"),
        "adaptive, painted once": (functools.partial(ours, None, precision=None), False, "default"),
    }

    def solve(stage, facts):
        facts["solved"] = int(sudoku.is_solved(puzzle, judge.read(stage().clamp(0, 1))).sum())

    for precision in ("fp32", "int8"):  # packs the weights, and fills the cache
        ours("quick", precision=precision)
        ours(None, precision=precision)
    facts = {name: {"exact": exact, "trial": trial} for name, (_, exact, trial) in stages.items()}
    in_turns(
        "waterfall",
        {name: Contender(functools.partial(solve, stages[name][0], facts[name]), facts[name]) for name in stages},
        1,
    )
