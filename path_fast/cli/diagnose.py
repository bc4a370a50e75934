"""`path-fast diagnose`."""

import importlib.util
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .._files import check_target
from .._shipped import PAPERS_WAY
from . import options

Diagnostic = StrEnum("Diagnostic", "violations recovery probe reset allocation stop")


def diagnose(
    folder: options.Run = None,
    out: Annotated[Path, typer.Option(help="The folder for a PNG and a JSON file a diagnostic.")] = Path("diagnosis"),
    only: Annotated[
        list[Diagnostic] | None, typer.Option(help="Repeatable. [default: all that suit the model]")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(help="A diffusion model, to set the same puzzles.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Test puzzles. [default: 256, or 16 on a CPU]")] = None,
    data: options.RunData = None,
    overrides: options.Overrides = None,
    trust: options.Trust = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    batch: options.Batch = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
) -> None:
    """Look inside a model's solves: violations, recovery from mistakes, a probe, and other schedules."""
    place, precision = options.device_and_dtype(device, dtype)
    usual = options.usual_batch(place)
    with options.refusing(*options.RUN_ERRORS):
        if importlib.util.find_spec("matplotlib") is None:
            raise ValueError("the figures take `pip install matplotlib`")
        from ..diagnostics import diagnosis
        from ..diagnostics.subject import Subject, TestSet
        from ..store.trained import Trained

        models = [
            Trained(each, overrides or (), data, trust or ())
            for each in filter(None, (folder or Path(PAPERS_WAY), baseline))
        ]
        first, *others = subjects = [Subject(model, place, precision, backend) for model in models]
        for other in others:
            if other.pipe is not None or first.pipe is None:
                raise ValueError("--baseline sets a diffusion model beside a PaTh")
            if (other.task.kind, other.task.layout[:2]) != (first.task.kind, first.task.layout[:2]):
                raise ValueError(f"--baseline: {baseline} was trained on another task, or on pictures of another size")
            other.task, other.data = first.task, first.data
        causes = {name: diagnosis.unfit(name, first) for name in map(str, only or Diagnostic)}
        for name, cause in causes.items():
            if cause and only:
                raise ValueError(f"--only {name}: {cause}")
            for suffix in () if cause else (".json", ".png"):
                check_target(out / f"{name}{suffix}", overwrite)

        test_set = TestSet(first.task.exam(first.data, "test"), limit or usual, batch or usual, seed)
        out.mkdir(parents=True, exist_ok=True)
        about = {"folders": [str(model.folder) for model in models], "device": place.type}
        about["dtype"] = str(first.dtype).removeprefix("torch.")
        for name, cause in causes.items():
            if cause:
                typer.echo(f"{name} is left out: {cause}", err=True)
                continue
            diagnosis.write(name, subjects, test_set, about, out)
            typer.echo(f"{out / name}.png, {out / name}.json")
