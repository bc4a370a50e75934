"""`path-fast eval`."""

import json
import math
from typing import Annotated, Any, Literal

import typer
from tabulate import tabulate

from ..engine.breadth import Choice
from . import options


def evaluate(
    folder: options.Run = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Take only the first so many puzzles.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    split: Literal["test", "train"] = "test",
    data: options.RunData = None,
    overrides: options.Overrides = None,
    breadth: Annotated[int | None, typer.Option(min=1, help="Starts for each puzzle. [default: the recipe's]")] = None,
    choose: Annotated[Choice | None, typer.Option(help="Which start answers. [default: convergence]")] = None,
    check: Annotated[bool, typer.Option("--check", help="Also report, apart, a rule check's choice of start.")] = False,
    tries: Annotated[int, typer.Option(min=1, help="Also mark so many answers a puzzle, as in exact@5.")] = 1,
    profiles: Annotated[bool, typer.Option("--profiles", help="Also print accuracy by cell, or by step.")] = False,
    card: Annotated[bool, typer.Option("--card", help="Add the result to the model's README.")] = False,
    overwrite: options.Overwrite = False,
    trust: options.Trust = None,
    seed: options.Seed = 0,
    batch: options.Batch = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
) -> None:
    """Measure a model's accuracy, with 95% intervals."""
    from ..sampling.pipeline import SHIPPED
    from ..training.card import shown
    from ..training.trained import Trained

    place, floats = options.device_and_dtype(device, dtype)
    with options.refusing(*options.RUN_ERRORS):
        flags = {"breadth": breadth, "choose": choose, "check": check and "true"}
        efforts = [f"effort.{name}={value}" for name, value in flags.items() if value]
        trained = Trained(folder or SHIPPED, [*(overrides or ()), *efforts], data, trust or ())
        if card:
            trained.check_card(overwrite)
        batch = batch or options.usual_batch(place, trained.recipe.effort.breadth)
        result = trained.evaluate(place, floats, backend, split, limit, batch, seed, tries, precision)
        if as_json:
            typer.echo(json.dumps(result))
        else:
            typer.echo(f"{result['split']}: {result['evaluated']} of {result['split_size']} puzzles, 95% intervals")
            for name, estimate in result["metrics"].items():
                typer.echo(f"{name.replace('_', ' '):<22} {shown(name, **estimate)}")
            for by, groups in result["groups"].items():
                typer.echo(f"\n{_by_group(by, groups, list(result['metrics']))}")
            for name, shares in result["profiles"].items() if profiles else ():
                typer.echo(f"{name.replace('_', ' ')}, in percent\n{_grid(shares, square=name.endswith('cell'))}")
        if card:
            trained.add_to_card(result, overwrite)


def _by_group(by: str, groups: dict[str, Any], names: list[str]) -> str:
    from ..training.card import figure

    def row(evaluated: int, metrics: dict[str, Any]) -> list[object]:
        return [evaluated, *(figure(name, metrics[name]["value"]) if name in metrics else "-" for name in names)]

    headers = [by, "puzzles", *(name.replace("_", "\n").replace("@", "\n@") for name in names)]
    return tabulate([[group, *row(**result)] for group, result in groups.items()], headers, disable_numparse=True)


def _grid(shares: list[float | None], square: bool) -> str:
    width = math.isqrt(len(shares)) if square else 10
    texts = ["     -" if share is None else f"{100 * share:6.1f}" for share in shares]
    return "\n".join("".join(texts[start : start + width]) for start in range(0, len(texts), width))
