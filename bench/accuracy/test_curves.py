"""Accuracy against FLOPs and against seconds, for the shipped 9 × 9 models or any other PaTh, and a baseline."""

import functools
import json
from dataclasses import replace

import pytest
import torch

from bench import records
from bench.accuracy import curves
from bench.accuracy.anytime import Denoiser, Reasoner
from path_fast import Adaptive, Schedule, Search
from path_fast._files import writing
from path_fast._shipped import DEFAULT, PAPER_SIZE, located
from path_fast.evaluation import estimate
from path_fast.store.trained import MODEL, Trained
from path_fast.tasks import Data
from path_fast.tasks.sudoku import Sudoku

ON_GPU = torch.cuda.is_available()
SEED, FEW, MANY, DIFFUSION = 0, 8, 200, "sudoku-dm-small"
# The paper's own schedules would take two cores half an hour for every 80 puzzles.
N_SUP, STEPS, ROLLOUT_BUDGET, DIFFUSION_STEPS = (16, 20, 320, 20) if ON_GPU else (4, 6, 80, 5)
CURVES = [(DEFAULT, "search"), (DEFAULT, "adaptive"), (DIFFUSION, "diffusion")]
CURVES += [(PAPER_SIZE, name) for name in ("search", "adaptive", "efficient", "standard")]


def schedule_and_budget(name, pipe):
    own = pipe.make_schedule()
    if name == "search":
        budget = own.budget if isinstance(own, Search) else ROLLOUT_BUDGET
        return Search(budget, stop_after=1), budget
    if name == "adaptive":
        schedule = own if isinstance(own, Adaptive) else replace(Adaptive(), max_n_sup=pipe.thinker.n_sup)
        return schedule, schedule.max_n_sup
    schedule = getattr(Schedule, name)(N_SUP, STEPS)
    return schedule, sum(schedule.thinks)


class Sweep:
    """Every curve solves the same pictures from the same noise. A long one keeps each puzzle's outcomes as it goes."""

    def __init__(self, config):
        self.path, folder, self.is_long = (config.getoption(name) for name in ("--curves", "--data", "--long"))
        self.data, self.rows = Data(folder, synthetic=folder is None), []
        self.exam = Trained(config.getoption("--model") or located(DEFAULT)).recipe.task.exam(self.data, "test")
        usual = 1 if config.getoption("--quick") else MANY if self.is_long or ON_GPU else FEW
        self.count = min(self.exam.size, config.getoption("--puzzles") or usual)
        self.kept_in = config.rootpath / ".benchmarks" / "curves-so-far.json"
        self.kept = json.loads(self.kept_in.read_text()) if self.is_long and self.kept_in.exists() else {}

    @torch.no_grad()
    def run(self, folder, curve, solver, schedule, budgets):
        weights = sorted((file.name, file.stat().st_mtime) for file in folder.rglob("*.*") if file.suffix != ".md")
        key = repr((weights, curve, schedule, budgets, self.exam.name, SEED, records.machine()["device"]))
        outcomes = self.kept.setdefault(key, [])
        solver.warm_up(self.exam.puzzle(0)[None])

        def solve(number):
            mark = functools.partial(self.solves, number)
            return solver.outcomes(schedule, budgets, self.exam.puzzle(number)[None], mark, SEED + number)

        if len(outcomes) < self.count:
            solve(0)  # the first solve also thinks about the null branch, which all later ones share
        for number in range(len(outcomes), self.count):
            outcomes.append(solve(number))
            if self.is_long:
                with writing(self.kept_in) as staged:
                    staged.write_text(json.dumps(self.kept))
        model = (whole.parent if (whole := folder.resolve()).name == MODEL else whole).name  # a run's is in a subfolder
        for budget, at_budget in zip(budgets, zip(*outcomes[: self.count], strict=True), strict=True):
            solved, flops, seconds = torch.tensor(at_budget, dtype=torch.float64).T
            row = {"model": model, "curve": curve, "budget": budget, "solved": int(solved.sum())}
            row |= {name: round(value, 4) for name, value in estimate(solved.bool())._asdict().items()}
            self.rows.append(
                row | {"gflops": float(f"{flops.mean() / 1e9:.4g}"), "seconds": float(f"{seconds.mean():.3g}")}
            )

    def solves(self, number, picture):
        return bool(self.exam.mark(torch.tensor([number]), picture)["puzzle_accuracy"])


@pytest.fixture(scope="module")
def sweep(pytestconfig):
    yield (sweep := Sweep(pytestconfig))
    if sweep.rows:
        facts = {"puzzles": sweep.exam.name, "count": sweep.count, "all_test_glyphs": not sweep.data.synthetic}
        records.write(sweep.path, "points", sweep.rows, **facts, seed=SEED, n_sup=N_SUP, steps=STEPS)
        curves.draw(sweep.path, sweep.path.with_suffix(".png"))


@pytest.mark.parametrize(("name", "curve"), CURVES)
def test_curve(benchmark, pytestconfig, sweep, name, curve):
    own, baseline = pytestconfig.getoption("--model"), pytestconfig.getoption("--diffusion")
    if own and (name == DEFAULT or (name == DIFFUSION and not baseline)):
        pytest.skip("--model takes the place of the shipped models, and --diffusion names its baseline")
    trained = Trained((baseline if curve == "diffusion" else own) or located(name))
    if curve == "diffusion":
        most = (own and trained.recipe.effort.steps) or DIFFUSION_STEPS
        solver, schedule = Denoiser(trained, most), None
    elif not hasattr(trained.recipe.model, "pipeline"):
        pytest.skip("these curves are PaTh's, and --model names another kind")
    elif curve == "search" and not (isinstance(trained.recipe.task, Sudoku) or trained.recipe.effort.schedule == curve):
        pytest.skip("a search guesses a cell's symbol, and --model has not learned to")
    else:
        solver = Reasoner(trained)
        schedule, most = schedule_and_budget(curve, solver.pipe)
    budgets = sorted({most, *(2**n for n in range(most.bit_length()))})
    benchmark.group = "curves"
    benchmark.pedantic(sweep.run, (trained.folder, curve, solver, schedule, budgets))
    assert sweep.rows[-1]["gflops"] >= sweep.rows[-len(budgets)]["gflops"] > 0
