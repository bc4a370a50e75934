"""`path-fast tune`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from tabulate import tabulate
from tqdm import tqdm

from .._files import staging
from .._names import located
from .._shipped import DEFAULT, PAPER_SIZE
from ..engine import tuned
from ..engine.backends import Options, Request, choose
from ..engine.devices import default_dtype
from ..interop import TRM
from ..tuning import Session, Subject
from ..tuning.worker import JobError
from . import loading, options

GPU_BATCHES, CPU_BATCHES = (256, 1, 16), (1, 16)
_INTERRUPTED = 130


def tune(
    model: options.Model = None,
    settings: options.Settings = None,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="Repeatable. [default: 1, 16 and 256, or on a CPU the first two]")
    ] = None,
    tokens: Annotated[int | None, typer.Option(min=1, help="For a TRM that takes any length. [default: 81]")] = None,
    minutes: Annotated[float, typer.Option(min=0, help="It stops then, and keeps what it has.")] = 4.5,
    compare: Annotated[bool, typer.Option(help="Also time torch.compile, with CUDA graphs on a GPU.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one report, as for a bug.")] = False,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: Annotated[
        Literal["auto", "triton"],
        typer.Option(help="On a CPU, triton makes a dry run of a GPU in Triton's interpreter."),
    ] = "auto",
) -> None:
    """Check every kernel against PyTorch, time the candidates, and keep the winners for this machine.

    Without --model it tunes the two shipped 9 × 9 models. It exits with 1 if a kernel was wrong or none ran.
    """
    place, asked = options.device_and_dtype(device, dtype)
    floats = asked or default_dtype(place)
    as_gpu = place.type == "cuda" or backend == "triton"
    with options.refusing(*options.RUN_ERRORS):
        if place.type != "cuda":  # a card may take only one process, so there the child asks
            choose(Request("think", Options("triton" if as_gpu else "cpu"), place, floats))
        names = [model] if model else [Path(PAPER_SIZE), Path(DEFAULT)]
        subjects = [_subject(name, settings, tokens, paints=name == names[0]) for name in names]
    with staging(tuned.file_for(place).parent):  # a cache that cannot be written is refused now
        pass

    status = 0
    with tqdm(bar_format="{elapsed}, candidate {n}: {desc}", leave=False, disable=None) as bar:

        def show(about: str) -> None:
            bar.set_description_str(about, refresh=False)
            bar.update()
            if bar.disable:  # not a terminal
                typer.echo(about, err=True)

        session = Session(place, floats, 60 * minutes, show, as_gpu)
        try:
            with options.refusing(JobError):
                session.run(subjects, batch or (GPU_BATCHES if place.type == "cuda" else CPU_BATCHES), compare)
        except KeyboardInterrupt:
            status = _INTERRUPTED
    report = session.report()
    typer.echo(json.dumps(report) if as_json else _summary(report, place.type == "cuda"))
    ending = "done" if session.is_complete else "interrupted" if status else "out of time, which --minutes extends"
    kept = f"the winners are in {file}" if (file := tuned.file_for(place)).exists() else "nothing was kept"
    typer.echo(f"{ending}, after {report['seconds']:.0f} s: {kept}", err=True)
    faults = [each.get("fault", "") for row in session.results for each in row["candidates"]]
    has_failed = any("KernelMismatch" in fault for fault in faults) or any(
        row["candidates"] and not row["ms"] for row in session.results
    )
    raise typer.Exit(status or int(has_failed))


def _subject(name: Path, settings: list[str] | None, tokens: int | None, paints: bool) -> Subject:
    loaded, folder = loading.load(name, settings), located(name)
    title = name.name or name.resolve().name
    if isinstance(loaded, TRM):
        return Subject(title, loaded.thinker.config, loaded.prefix_len + (loaded.seq_len or tokens or 81))
    folder = folder / "model" if (folder / "model").is_dir() else folder
    paints = paints and folder.is_dir() and "runs as it is" not in loaded.report().partition("painter")[2]
    return Subject(title, loaded.thinker.config, loaded.steering.encoder.length, str(folder) if paints else None)


def _summary(report: dict[str, Any], on_gpu: bool) -> str:
    rows = [
        (
            *(row.get(key) for key in ("work", "batch", "winner", "ms")),
            f"{row['speed_up']:.2f}×" if "speed_up" in row else None,
        )
        for row in report["results"]
        if row["candidates"]
    ]
    headers = (
        "work",
        "batch",
        "last to win" if on_gpu else "fastest",
        "ms",
        "over torch.compile" + " with CUDA graphs" * on_gpu,
    )
    faults = [
        f"{row['work']}, batch {row['batch']}: {each['name']} is left out: {each['fault']}"
        for row in report["results"]
        for each in row["candidates"]
        if "fault" in each
    ]
    machine = ", ".join(f"{name} {value}" for name, value in report["machine"].items())
    return "\n".join([machine, "A think is one supervision step.", "", tabulate(rows, headers), *faults])
