"""Accuracy against FLOPs and against latency: the paper's sweep on a GPU, and a smaller one on a miniature without."""

import functools
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from bench import curves, records
from path_fast import Schedule
from path_fast.engine.devices import default_device, default_dtype
from path_fast.sampling.pipeline import SHIPPED
from path_fast.tasks import Data
from path_fast.evaluation import difference, estimate
from path_fast.training.models import Effort
from path_fast.training.trained import Trained

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
MODEL = SHIPPED if ON_GPU else SHIPPED.with_name("sudoku-mini")
DIFFUSION = None if ON_GPU else SHIPPED.with_name("sudoku-mini-dm")
PUZZLES, BATCH, STEPS = (256, 256, 20) if ON_GPU else (4, 64, 5)
N_SUPS, DIFFUSION_STEPS = ((1, 2, 4, 8, 16, 32), (5, 20, 100)) if ON_GPU else ((1, 2, 4), (2, 5, 20))


class Point(NamedTuple):
    curve: str
    n_sup: int
    cycles: tuple[int, int] | None = None

    @property
    def label(self):
        return f"H = L = {self.cycles[0]}" if self.cycles else f"n = {self.n_sup}"

    @property
    def schedule(self):
        return getattr(Schedule, "quick" if self.curve == curves.ONE_THINK else self.curve)(self.n_sup, STEPS)


POINTS = [
    *(Point(curve, 1, (depth, depth)) for curve in ("standard", "efficient") for depth in (1, 2)),
    *(Point(curve, n_sup) for curve in ("standard", "efficient", curves.ONE_THINK) for n_sup in N_SUPS),
]


class Sweep:
    """Every point solves the same pictures from the same noise."""

    def __init__(self, config):
        folder = config.getoption("--data")
        self.trained = Trained(config.getoption("--model") or MODEL, data_folder=folder)
        self.diffusion = config.getoption("--diffusion") or (None if config.getoption("--model") else DIFFUSION)
        self.data = Data(folder, made_up=folder is None and not ON_GPU)
        self.exam = self.trained.recipe.task.exam(self.data, "test")
        self.numbers = torch.arange(min(self.exam.size, config.getoption("--puzzles") or PUZZLES))
        self.puzzles = torch.stack([*map(self.exam.puzzle, self.numbers.tolist())]).to(DEVICE)
        self.rows, self.solved = [], {}

    @functools.cached_property
    def pipe(self):
        recipe = self.trained.recipe
        effort = Effort(sampler="ddpm", guidance=recipe.effort.guidance)
        return recipe.model.pipeline(self.trained.network(DEVICE), effort, default_dtype(DEVICE))

    def measure(self, benchmark, answer, warm_up, **facts):
        def solve():
            noise = torch.Generator(DEVICE).manual_seed(0)
            pictures = torch.cat([answer(batch, noise) for batch in self.puzzles.split(BATCH)])
            if ON_GPU:
                torch.cuda.synchronize()
            return pictures

        if ON_GPU:
            warm_up(self.puzzles[:BATCH], None)
            torch.cuda.synchronize()
        benchmark.group = "curves"
        solved = self.exam.mark(self.numbers, benchmark.pedantic(solve))["puzzle_accuracy"]
        self.solved[facts["curve"], facts["point"], facts["engine"]] = solved
        if not benchmark.disabled:
            milliseconds = float(f"{1e3 * benchmark.stats.stats.median / len(solved):.4g}")
            row = facts | {"ms_per_puzzle": milliseconds, "solved": int(solved.sum()), **_rounded(estimate(solved))}
            if (plain := self.solved.get((facts["curve"], facts["point"], "reference"))) is not None:
                row["disagree_with_reference"] = int((plain != solved).sum())
            benchmark.extra_info.update(row)
            self.rows.append(row)

    def facts(self):
        engine, n_sup = self.rows[0]["engine"], self.trained.recipe.model.n_sup
        every, once = (self.solved.get((name, f"n = {n_sup}", engine)) for name in ("standard", curves.ONE_THINK))
        facts = {"model": self.trained.folder.resolve().name, "puzzles": self.exam.name, "count": len(self.numbers)}
        facts |= {"steps": STEPS, "n_sup": n_sup, "papers_sweep": ON_GPU, "all_test_glyphs": not self.data.made_up}
        return facts | {"gain": None if every is None or once is None else _rounded(difference(every, once))}


def _rounded(estimated):
    return {name: round(value, 4) for name, value in estimated._asdict().items()}


@pytest.fixture(scope="module")
def sweep(pytestconfig):
    if not hasattr(Trained(pytestconfig.getoption("--model") or MODEL).recipe.model, "pipeline"):
        pytest.skip("these curves are PaTh's, and --model names another kind")
    yield (sweep := Sweep(pytestconfig))
    if sweep.rows:
        path = Path(pytestconfig.getoption("--curves"))
        path.parent.mkdir(parents=True, exist_ok=True)
        records.write(path, "points", sweep.rows, **sweep.facts())
        curves.draw(path, path.with_suffix(".png"))


@pytest.mark.parametrize("point", POINTS, ids=lambda point: f"{point.curve}, {point.label}")
@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_curve(benchmark, sweep, engine, point):
    pipe, model = sweep.pipe.run_on("reference" if engine == "reference" else "auto"), sweep.trained.recipe.model
    pipe.thinker.h_cycles, pipe.thinker.l_cycles = point.cycles or (model.h_cycles, model.l_cycles)
    schedule = point.schedule

    def answer(schedule, puzzles, noise):
        return pipe(puzzles, schedule, generator=noise).images

    # The fused engine captures a graph for each length of think, and the reference only picks its convolutions.
    warm_up = functools.partial(answer, schedule if engine == "fused" else Schedule((1,)))
    counts = pipe.flops(schedule, batch=min(BATCH, len(sweep.puzzles)))
    facts = {"curve": point.curve, "point": point.label, "engine": engine}
    facts |= {"flops": round(counts.authors), "flops_executed": round(counts.executed)}
    sweep.measure(benchmark, functools.partial(answer, schedule), warm_up, **facts)
    pipe.release_graphs()


@pytest.mark.parametrize("steps", DIFFUSION_STEPS)
def test_diffusion_curve(benchmark, sweep, steps):
    if sweep.diffusion is None:
        pytest.skip("no diffusion baseline ships at this size: train sudoku-dm, and name it with --diffusion")
    trained = Trained(sweep.diffusion)
    model, network = trained.recipe.model, trained.network(DEVICE)
    with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.build(trained.recipe.task).painter(torch.cat([torch.empty(sweep.puzzles[:1].shape)] * 2, dim=1), 0)
    effort, dtype = trained.recipe.effort, default_dtype(DEVICE)
    answer, warm_up = (
        model.answerer(network, Effort(steps=n, sampler="ddpm", guidance=effort.guidance), dtype) for n in (steps, 1)
    )
    flops = counter.get_total_flops() * steps * (1 + (effort.guidance != 1))
    facts = {"curve": curves.DIFFUSION, "point": f"{steps} steps", "engine": "reference"}
    facts |= {"flops": flops, "flops_executed": flops, "parameters": sum(p.numel() for p in network.parameters())}
    sweep.measure(benchmark, answer, warm_up, **facts)
