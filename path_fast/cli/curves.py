"""`path-fast curves`."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any

import typer
from tabulate import tabulate
from tqdm import tqdm

from .._files import staging
from .._names import located
from .._shipped import DEFAULT
from ..curves import CURVES, OnDataSet, Reach, Solving, Subject, Sweep
from ..evaluation.statistics import shown
from ..interop import TRM
from ..solver import Solver
from . import loading, options


def curves(
    models: Annotated[
        list[Path] | None, typer.Argument(help="Runs, saved models, checkpoints, or names of shipped models.")
    ] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="It gets curves.json and curves.png.")] = Path("curves"),
    limit: Annotated[int, typer.Option(min=1, help="Each point solves the first so many test puzzles.")] = 100,
    only: Annotated[list[str] | None, typer.Option(help=f"Repeatable: {', '.join(CURVES)}.")] = None,
    n_sup: Annotated[int | None, typer.Option(min=1, help="Where fixed depths end. [default: the model's]")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The most denoising steps. [default: 20]")] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="Where a search ends. [default: the model's]")] = None,
    data: options.RunData = None,
    overrides: options.Overrides = None,
    trust: options.Trust = None,
    ema: options.Ema = None,
    puzzle_id: options.PuzzleId = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    batch: options.Batch = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
) -> None:
    """Measure accuracy against FLOPs and seconds, from one recursion upward. Run it again to go on."""
    place, floats = options.device_and_dtype(device, dtype)
    if unknown := set(only or ()) - set(CURVES):
        options.refuse(f"--only takes {', '.join(CURVES)}, not {min(unknown)}")
    if importlib.util.find_spec("matplotlib") is None:
        options.refuse("the figure needs matplotlib: pip install 'path-fast[plot]'")

    def subject_of(model: Path) -> Subject:
        how: dict[str, Any] = {"backend": backend, "precision": precision}
        if not loading.is_bare_checkpoint(model, data):
            how |= {"overrides": overrides or (), "trust": trust or ()}
        elif data and (data / "test").is_dir() and isinstance(trm := loading.load(model, overrides, ema), TRM):
            trm = loading.placed(trm, place, floats, **how)
            return OnDataSet(trm, model, ema, data, limit, batch or options.usual_batch(place), seed)
        else:
            how |= {"settings": loading.parsed(overrides), "ema": ema}
        solver = Solver(model, place, dtype=floats, seed=seed, batch=batch, data=data, puzzle_id=puzzle_id, **how)
        return loading.with_data_at_hand(solver, lambda: Solving(solver, limit))

    with options.refusing(*options.RUN_ERRORS):
        sweep, subjects = Sweep(out / "curves.json", place, overwrite), dict[str, Subject]()
        for model in dict.fromkeys(map(located, models or [Path(DEFAULT)])):
            subject = subject_of(model)
            subject.name = str(model) if subject.name in subjects else subject.name
            subjects[subject.name] = subject
        reach = Reach(n_sup, steps, budget)
        jobs = [(each, point) for each in subjects.values() for point in sweep.missing(each, reach, only or ())]
        if not jobs and not any(row["model"] in subjects for row in sweep.rows):
            raise ValueError(f"none of these models has a curve named {' or '.join(only or ())}")
        with staging(out):  # a folder that cannot be written is refused now
            pass
        for subject, point in (bar := tqdm(jobs, unit="point", leave=False, disable=None)):
            bar.set_description(f"{subject.name}, {point.curve}")
            sweep.measure(subject, point)
    typer.echo(_table([row for row in sweep.rows if row["model"] in subjects]))
    typer.echo(f"\nThe points are in {sweep.file}, and the figure is {sweep.draw()}.")


def _table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[object]:
        settings = ", ".join(f"{name} {value}" for name, value in row["settings"].items() if name != "schedule")
        solved = shown("puzzle_accuracy", row["value"], row["low"], row["high"])
        return [row["model"], row["curve"], settings, solved, row["gflops"], row["seconds"]]

    return tabulate(map(cells, rows), ("model", "curve", "settings", "solved", "GFLOP", "seconds"))
