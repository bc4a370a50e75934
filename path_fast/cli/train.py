"""`path-fast train`."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..tasks import Data
from . import options

DataFolder = Annotated[
    Path | None,
    typer.Option("--data", exists=True, file_okay=False, help="A folder to read data from. [default: the hub]"),
]
_INTERRUPTED = 130


def train(
    recipe: Annotated[str, typer.Argument(help="A built-in recipe, such as sudoku-mini, or a TOML or JSON file.")],
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for the run.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Change a field, as in stages.thinker.batch=64. Repeatable."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Shorten the stages to fit the whole run in this time.")] = None,
    data: DataFolder = None,
    painter: Annotated[
        str | None, typer.Option(help="A frozen Painter to steer: a diffusers folder or hub name, or a PaTh.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint in --out, with its options.")
    ] = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", help="Begin with an exported model's weights, where its run stopped.")
    ] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="A few tiny steps on made-up data, as a check.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print every field of the recipe, and stop.")] = False,
    device: options.Device = None,
    backend: Annotated[options.BackendName | None, typer.Option(help="Which kernels run. [default: auto]")] = None,
    graphs: Annotated[bool | None, typer.Option("--graphs/--no-graphs", help="CUDA graphs. [default: on]")] = None,
) -> None:
    """Train a model. Ctrl-C saves a checkpoint and stops."""
    from ..store.record import Options
    from ..store.trained import MODEL
    from ..training import launch
    from ..training.recipe import load_recipe, stated_fields
    from ..training.stopping import surviving_a_closed_output

    with options.refusing(*options.RUN_ERRORS):
        kept, was_smoke = launch.started_with(out) if resume and out is not None else (Options(), False)
        fields, smoke = {"minutes": minutes, "model.painter": painter}, smoke or was_smoke
        flags = [
            f"{field}={json.dumps(value, ensure_ascii=False)}" for field, value in fields.items() if value is not None
        ]
        how = Options(
            overrides=[*kept.overrides, *(overrides or ()), *flags],
            device=device or kept.device,
            backend=backend or kept.backend,
            graphs=kept.graphs if graphs is None else graphs,
        )
        chosen = load_recipe(recipe, how.overrides, smoke)
        if show:
            return typer.echo(json.dumps(chosen.table(), indent=2))
        if out is None:
            raise ValueError("name a folder for the run with --out")
        place = options.device_and_dtype(how.device, None)[0]
        if chosen.sized_for == "gpu" and place.type == "cpu" and how.device is None:
            smaller = {"sudoku": "sudoku-mini, ", "pictures": "pictures-mini, "}.get(chosen.task.kind, "")
            raise ValueError(
                f"{chosen.name} is sized for a GPU, and there is none: try {smaller}--smoke, or --device cpu"
            )
        if smoke and data:
            typer.echo("--smoke makes its own data, so --data is not read", err=True)
        record = launch.train(
            chosen,
            out,
            Data(None if smoke else data, synthetic=smoke),
            place,
            resume=resume,
            start_from=start_from,
            options=how,
            command=shlex.join(["path-fast", *sys.argv[1:]]),
            stated=stated_fields(recipe, how.overrides),
        )
    if os.environ.get("RANK", "0") == "0":
        done = f"{record.position.total_steps} updates in {record.position.seconds / 60:.1f} min"
        ending = f"the model is in {out / MODEL}" if record.complete else "stopped and saved; add --resume to go on"
        with surviving_a_closed_output():
            print(f"{done}: {ending}", file=sys.stderr, flush=True)
    if not record.complete:
        raise typer.Exit(_INTERRUPTED)
