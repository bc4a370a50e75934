"""`path-fast eval`."""

import functools
import json
import math
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from tabulate import tabulate

from .._files import check_target
from .._names import located
from .._world import joined
from ..engine.breadth import Choice
from ..evaluation.statistics import figure, shown
from ..interop import TRM
from ..solver import Solver
from ..tasks.symbols.arc.ballot import PREDICTIONS, SUBMISSION
from . import loading, options


def evaluate(
    model: Annotated[
        Path | None,
        typer.Argument(help="A run, a saved model, a shipped model's name, or with --data any checkpoint of a TRM."),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first so many puzzles.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    split: Literal["test", "train"] = "test",
    data: options.RunData = None,
    overrides: options.Overrides = None,
    schedule: options.Schedule = None,
    breadth: Annotated[int | None, typer.Option(min=1, help="Starts for each puzzle. [default: the recipe's]")] = None,
    choose: Annotated[Choice | None, typer.Option(help="Which start answers. [default: convergence]")] = None,
    check: Annotated[bool, typer.Option("--check", help="Also report, apart, a rule check's choice of start.")] = False,
    tries: Annotated[int, typer.Option(min=1, help="Also score so many answers a puzzle, as in exact@5.")] = 1,
    profiles: Annotated[bool, typer.Option("--profiles", help="Also print accuracy by cell, or by step.")] = False,
    card: Annotated[bool, typer.Option("--card", help="Add the result to the model's README.")] = False,
    out: Annotated[Path | None, typer.Option(help="A folder for ARC-AGI's predictions and submission.")] = None,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    ema: options.Ema = None,
    seed: options.Seed = 0,
    batch: options.Batch = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
) -> None:
    """Measure a model's accuracy, with 95% intervals."""
    place, floats = options.device_and_dtype(device, dtype)
    how: dict[str, Any] = {"backend": backend, "precision": precision}
    flags: dict[str, Any] = {"schedule": schedule, "breadth": breadth, "choose": choose, "check": check or None}
    with options.refusing(*options.RUN_ERRORS), joined(place) as world:
        for file in (out / PREDICTIONS, out / SUBMISSION) if out else ():
            check_target(file, overwrite)
        if loading.is_bare_checkpoint(model := located(model), data):
            from ..evaluation.upstream import score

            if given := [name for name, value in (flags | {"tries": tries > 1, "card": card}).items() if value]:
                raise ValueError(f"--{given[0]} is for a run, and a checkpoint is scored as upstream scores it")
            if data is None:
                raise ValueError(f"{model} does not tell its task: give a folder with {split}/dataset.json as --data")
            if not isinstance(trm := loading.load(model, overrides, ema), TRM):
                raise ValueError(f"{model} holds a PaTh: `path-fast convert` makes a folder of it, which eval takes")
            trm, began = loading.placed(trm, world.device, floats, **how), time.perf_counter()
            torch.manual_seed(seed)
            result = score(trm, data, split, limit, batch or options.usual_batch(place), None, world, out)
            result |= {"seed": seed, "device": place.type, "seconds": round(time.perf_counter() - began, 1)}
            return _print(result, as_json, profiles) if world.leads else None

        if ema is not None:
            raise ValueError("--ema is for a checkpoint file")
        how |= {"seed": seed, "batch": batch, "overrides": overrides or (), "data": data, "trust": trust or ()}
        solver = Solver(model, world.device, dtype=floats, world=world, **flags, **how)
        if card:
            from ..training import export

            export.check_card(solver.trained, overwrite)
        evaluated = functools.partial(solver.evaluate, split, limit, tries, out)
        result = evaluated() if card else loading.with_data_at_hand(solver, evaluated)
        if world.leads:
            _print(result, as_json, profiles)
            if out:
                typer.echo(f"wrote {out / PREDICTIONS} and {out / SUBMISSION}", err=True)
            if card:
                export.add_to_card(solver.trained, result, overwrite)


def _print(result: dict[str, Any], as_json: bool, profiles: bool) -> None:
    if as_json:
        return typer.echo(json.dumps(result))
    typer.echo(f"{result['split']}: {result['evaluated']} of {result['split_size']} puzzles, 95% intervals")
    for name, estimate in result["metrics"].items():
        typer.echo(f"{name.replace('_', ' '):<22} {shown(name, **estimate)}")
    if "rules" in result:
        typer.echo(f"over {result['tasks']} tasks. {result['rules']}")
    for by, groups in result["groups"].items():
        typer.echo(f"\n{_by_group(by, groups, list(result['metrics']))}")
    for name, shares in result["profiles"].items() if profiles else ():
        typer.echo(f"{name.replace('_', ' ')}, in percent\n{_grid(shares, square=name.endswith('cell'))}")


def _by_group(by: str, groups: dict[str, Any], names: list[str]) -> str:
    def row(evaluated: int, metrics: dict[str, Any]) -> list[object]:
        return [evaluated, *(figure(name, metrics[name]["value"]) if name in metrics else "-" for name in names)]

    headers = [by, "puzzles", *(name.replace("_", "\n").replace("@", "\n@") for name in names)]
    return tabulate([[group, *row(**result)] for group, result in groups.items()], headers, disable_numparse=True)


def _grid(shares: list[float | None], square: bool) -> str:
    width = math.isqrt(len(shares)) if square else 10
    texts = ["     -" if share is None else f"{100 * share:6.1f}" for share in shares]
    return "\n".join("".join(texts[start : start + width]) for start in range(0, len(texts), width))
