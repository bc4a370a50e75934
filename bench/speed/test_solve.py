"""A whole solve: 256 puzzles on the paper's schedule."""

import pytest
import torch

from bench.speed.baselines import PaperSolver, SavingSolver
from bench.speed.contenders import CONTENDERS, OURS, SAVINGS, skip_without_fp8
from path_fast import Schedule
from path_fast.tasks import sudoku

pytestmark = pytest.mark.gpu
FP8 = "path_fast, FP8 all"


@pytest.mark.parametrize("contender", [*CONTENDERS, SAVINGS, FP8])
def test_solve(measure, pipe, contender):
    batch, n_sup, steps = 256, 16, 20
    schedule, grids, pictures = Schedule.standard(n_sup, steps), sudoku.generate(batch, seed=2026)[0], []
    puzzles = sudoku.render(grids).to(pipe.thinker.H_init)
    counts = pipe.flops(schedule, batch=batch)

    if contender in (*OURS, FP8):
        if contender == FP8:
            skip_without_fp8()
        pipe.run_on(OURS.get(contender, "auto"), fp8="all" if contender == FP8 else None)

        def solve(schedule):
            return pipe(puzzles, schedule).images
    else:
        solver = SavingSolver(pipe) if contender == SAVINGS else PaperSolver(pipe, eager=contender == "eager")

        def solve(schedule):
            return solver(puzzles, torch.randn_like(puzzles, dtype=torch.float32), schedule)

    flops = batch * (counts.authors if contender in ("eager", "baseline") else counts.executed)
    rounds, short = 1, Schedule((1 if contender == "eager" else n_sup,))

    def solved():
        return {"solved": int(sudoku.is_solved(grids, sudoku.load_judge().cuda().read(pictures[-1])).sum())}

    def call():
        pictures.append(solve(schedule))

    measure(f"solve, {batch}", contender, call, flops, rounds, warm_up=lambda: solve(short), facts=solved)
