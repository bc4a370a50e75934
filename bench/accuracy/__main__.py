"""How many puzzles the shipped 9 × 9 models solve, as the judge reads the painted picture.

    python -m bench.accuracy DATA --out bench/results/accuracy-gpu.json

DATA holds mnist/ (the idx files), and in sudoku/ extreme-train.csv, extreme-test.csv and sudoku-bench.csv. Every trial
on a set sees the same glyphs, from all of MNIST's test set, and the same noise, so trials compare puzzle by puzzle.
"""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import path_fast
from bench import records
from path_fast._shipped import DEFAULT, PAPER_SIZE
from path_fast.evaluation import difference, estimate
from path_fast.tasks import sudoku

FRESH, BENCH, EXTREME = "generated, 32 clues", "sudoku-bench.csv", "extreme-test.csv"
TUNING, HARD_TUNING = "tuning", "hard tuning"  # defaults are chosen on these, which hold no test puzzle


class Trial(NamedTuple):
    puzzles: str
    count: int  # from the start of the set
    schedule: str | None  # None is the model's own
    n_sup: int | None = 16
    backend: str = "auto"
    fp8: str | None = None
    dtype: str = "bfloat16"
    precision: str | None = None
    tolerance: float | None = None  # it makes an adaptive schedule that paints once
    model: str = PAPER_SIZE

    @property
    def name(self) -> str:
        schedule = f"{self.schedule} {self.n_sup}" if self.schedule else "the defaults"
        changes = [f"tolerance {self.tolerance}", "painted once"] if self.tolerance else []
        how = (self.backend == "reference" and f"reference in {self.dtype}", self.fp8 and f"FP8 {self.fp8}")
        return ", ".join(
            filter(None, (self.model != PAPER_SIZE and self.model, schedule, *changes, *how, self.precision))
        )


def gpu_trials() -> Iterator[tuple[Trial, Trial | None]]:
    """Each trial, and the earlier one that it is compared with."""
    for puzzles, count in ((FRESH, 512), (BENCH, 100), (EXTREME, 4096)):
        paper = Trial(puzzles, count, "standard")
        quick = paper._replace(schedule="quick")
        yield from ((paper, None), (quick, paper), (paper._replace(schedule="adaptive", n_sup=32), paper))
        if puzzles == FRESH:
            yield paper._replace(schedule="efficient"), paper
            yield paper._replace(count=256, backend="reference"), paper
    plain = quick._replace(count=1024, backend="reference")
    yield from ((plain, quick), (plain._replace(dtype="float16"), plain))  # the second pair is the noise floor
    long = quick._replace(n_sup=64, count=2048)
    yield long, quick
    yield from ((bf16._replace(fp8=fp8), bf16) for bf16 in (quick, long) for fp8 in ("mlp", "all"))


def cpu_trials() -> Iterator[tuple[Trial, Trial | None]]:
    exact = Trial(TUNING, 200, "quick", dtype="float32", precision="fp32")
    yield from ((exact, None), (exact._replace(precision="int8"), exact))
    adaptive = exact._replace(schedule="adaptive", precision="int8", tolerance=0.2)
    yield adaptive, exact
    yield (hard := exact._replace(puzzles=HARD_TUNING, precision="int8")), None
    yield from ((adaptive._replace(puzzles=HARD_TUNING, tolerance=tolerance), hard) for tolerance in (0.2, 0.3))
    for puzzles, count in ((FRESH, 200), (BENCH, 100), (EXTREME, 100)):
        yield Trial(puzzles, count, None, None, dtype="float32"), None
    plain = Trial(EXTREME, 100, None, None, dtype="float32")
    yield plain._replace(schedule="search", n_sup=320), plain
    for puzzles, count in ((FRESH, 200), (BENCH, 100)):
        yield Trial(puzzles, count, None, None, dtype="float32", model=DEFAULT), plain._replace(puzzles=puzzles)
    yield (unsearched := Trial(EXTREME, 500, "adaptive", 64, dtype="float32", tolerance=0.1, model=DEFAULT)), None
    yield unsearched._replace(schedule=None, n_sup=None, tolerance=None), unsearched


def paired(ours: Tensor, theirs: Tensor) -> dict[str, Any]:
    theirs = theirs[: len(ours)]
    gain = difference(ours, theirs)
    return {
        "points_better": round(100 * gain.value, 2),
        "plus_or_minus": round(100 * (gain.high - gain.value), 2),
        "disagree": int((ours != theirs).sum()),
    }


def solve(trial: Trial, puzzles: Tensor, glyphs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Any]]:
    pipe = path_fast.load_pipeline(dtype=getattr(torch, trial.dtype), name=trial.model)
    pipe.run_on(trial.backend, fp8=trial.fp8, precision=trial.precision)
    pipe.set_progress_bar_config(disable=True)
    on_gpu, schedule = pipe.device.type == "cuda", pipe.make_schedule(trial.schedule, n_sup=trial.n_sup)
    schedule = replace(schedule, tolerance=trial.tolerance, stop_after=1) if trial.tolerance else schedule
    parts = puzzles.split(256 if on_gpu else 10)
    pictures = [sudoku.render(part, torch.Generator().manual_seed(n), glyphs) for n, part in enumerate(parts)]
    batches = [(batch.to(pipe.device), torch.Generator(pipe.device).manual_seed(n)) for n, batch in enumerate(pictures)]

    started = time.perf_counter()  # graph capture counts too
    outputs = list(pipe.stream(batches, schedule))
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    grids = sudoku.load_judge().to(pipe.device).read(torch.cat([output.images for output in outputs]))
    steps, solved = torch.cat([output.steps for output in outputs]), sudoku.is_solved(puzzles, grids)
    facts = {"backend": pipe.last_backend.name, "mean_steps": round(steps.double().mean().item(), 1)}
    if isinstance(schedule, path_fast.Search):
        budgets = sorted({16, 40, 80, 160, 320, schedule.budget})
        facts["solved_within_steps"] = {most: int((solved & (steps <= most)).sum()) for most in budgets}
    return solved, facts | {"seconds": round(seconds, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the shipped models' accuracy.")
    parser.add_argument("data", type=Path, help="folder with mnist/ and sudoku/")
    parser.add_argument("--out", type=Path, required=True, help="the results file to write")
    parser.add_argument("--resume", action="store_true", help="keep the trials that it holds already")
    parser.add_argument("--only", action="append", help="take only this set of puzzles")
    args = parser.parse_args()

    glyphs = sudoku.load_glyphs(args.data / "mnist")
    sets = {name: sudoku.read_puzzles(args.data / "sudoku" / name) for name in (BENCH, EXTREME)}
    sets[FRESH] = sudoku.generate(512, clues=32, seed=2026)[0]
    hard = sudoku.read_puzzles(args.data / "sudoku" / "extreme-train.csv")
    sets[TUNING] = torch.cat([sudoku.generate(150, clues=32, seed=2027)[0], hard[:50]])
    sets[HARD_TUNING] = hard[50:]
    rows = []
    if args.resume and args.out.exists():  # the file's own facts will be this run's
        kept = json.loads(args.out.read_text())
        rows = [{"measured": f"{kept['device']}; path_fast {kept['path_fast']}"} | row for row in kept["trials"]]

    def outcome(trial: Trial) -> Tensor | None:
        scores = [row["marks"] for row in rows if (row["puzzles"], row["trial"]) == (trial.puzzles, trial.name)]
        return torch.tensor([mark == "1" for mark in scores[0]]) if scores else None

    for trial, control in gpu_trials() if torch.cuda.is_available() else cpu_trials():
        if outcome(trial) is not None or trial.puzzles not in (args.only or [trial.puzzles]):
            continue
        solved, facts = solve(trial, sets[trial.puzzles][: trial.count], glyphs)
        row = {"puzzles": trial.puzzles, "trial": trial.name, "count": trial.count, "solved": int(solved.sum())}
        row |= {"interval": [round(100 * end, 1) for end in estimate(solved)[1:]], **facts}
        if control is not None:
            row |= {"against": control.name, **paired(solved, outcome(control))}
        print(row, flush=True)
        rows.append(row | {"marks": "".join(map(str, solved.int().tolist()))})
        records.write(args.out, "trials", rows)


if __name__ == "__main__":
    main()
