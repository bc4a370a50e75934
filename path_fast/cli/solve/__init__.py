"""`path-fast solve`."""

import copy
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from torch import Tensor
from tqdm import tqdm

from ..._files import check_target
from ..._shipped import located
from ...engine.breadth import Choice
from ...interop import TRM
from ...tasks import sudoku
from .. import loading, options
from . import inputs, symbolic
from .answers import Answer, Attempt
from .request import Request, Solver


def solve(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[FILE_OR_PUZZLE]", help="A puzzle file, a photo, 81 cells, or - for standard input."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a puzzle.")] = False,
    out: Annotated[
        Path | None, typer.Option(help="Write each painted picture here, and a photo with its answer.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Solve only the first so many.")] = None,
    schedule: options.Schedule = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Denoising steps. [default: 20, or 5 for quick]")] = None,
    n_sup: Annotated[
        int | None,
        typer.Option(min=1, help="Supervision steps a think, or the budget of a search. [default: the model's]"),
    ] = None,
    sampler: Annotated[Literal["ddim", "ddpm"] | None, typer.Option(help="[default: the model's]")] = None,
    guidance: Annotated[float | None, typer.Option(help="1 turns guidance off. [default: the model's]")] = None,
    seed: options.Seed = 0,
    batch: Annotated[
        int | None, typer.Option(min=1, help="Puzzles at a time. [default: 256, or on a CPU one a thread]")
    ] = None,
    model: options.Model = None,
    devices: Annotated[
        str | None,
        typer.Option(
            "--devices", "--device", help="cpu, cuda, cuda:N, several with commas, or all. [default: a GPU, or cpu]"
        ),
    ] = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    graphs: options.Graphs = True,
    fp8: options.Fp8 = None,
    precision: options.Precision = None,
    settings: options.Settings = None,
    ema: options.Ema = None,
    puzzle_id: Annotated[int | None, typer.Option(min=0, help="Which of a symbolic model's puzzle embeddings.")] = None,
    breadth: Annotated[int, typer.Option(min=1, help="Starts for each puzzle, as extra rows of the batch.")] = 1,
    choose: Annotated[Choice, typer.Option(help="Which start answers.")] = "convergence",
    check: Annotated[bool, typer.Option("--check", help="Also report, apart, a start that obeys the rules.")] = False,
    animate: Annotated[
        Path | None,
        typer.Option(metavar="FILE.gif", help="Film the first puzzle, with the Thinker's beliefs and guesses."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw Sudoku puzzles, paint their solutions, and read the painted pictures. A symbolic model gets the digits."""
    places = [options.device_and_dtype(device, dtype) for device in _device_names(devices)]
    # The CPU engine gains nothing from more than a puzzle a thread, and a small batch gives its answers sooner.
    rows = options.GPU_BATCH if places[0][0].type == "cuda" else min(options.CPU_BATCH, max(2, torch.get_num_threads()))
    batch = batch or max(1, rows // breadth)
    request = Request(schedule, steps, n_sup, sampler, guidance, seed, breadth, choose, puzzle_id, out, animate)
    with options.refusing(ValueError):
        task, kind = _trained_on(model := located(model))
        given = inputs.read(source, batch, limit, task.box)
        if schedule == "search" and breadth > 1:
            raise ValueError("a search takes no --breadth")
    with options.refusing(ValueError, OSError, about="--animate"):
        _check_film(request, task, overwrite)

    how: dict[str, Any] = {"backend": backend, "graphs": graphs, "fp8": fp8, "precision": precision}
    with options.refusing(*options.RUN_ERRORS):
        if kind in (None, "painter-thinker") or (kind == "trm" and task.box == (3, 3)):
            loaded = loading.load(model, settings, ema)
            copies = [loaded, *(copy.deepcopy(loaded) for _ in places[1:])]
            models = [loading.placed(each, *place, **how) for each, place in zip(copies, places, strict=True)]
            solver = _solver(models, task, request, given.picture)
        else:
            from . import by_recipe

            if len(places) > 1 or settings or fp8 or ema is not None:
                raise ValueError(f"a model of kind {kind!r} takes one device, and no --set, --fp8 or --ema")
            models, solver = [], by_recipe.solver(model, request, given.picture, *places[0], **how)
    for flag, folder in (("--out", out), ("--animate", animate and animate.parent)):
        if folder is not None:
            with options.refusing(OSError, about=flag):
                folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(seed)  # random starts, and the noise of an equilibrium model
    started, total, solved, checked = time.perf_counter(), 0, 0, 0
    with options.refusing(*options.RUN_ERRORS), tqdm(unit=" puzzles", leave=False, disable=None) as bar:
        for answer in _answers(solver, given, task.box):
            saved = {} if out is None else answer.save(out)
            bar.write(answer.as_json(saved, check) if as_json else answer.as_text(check))
            sys.stdout.flush()
            bar.update()
            total, solved, checked = total + 1, solved + answer.solved, checked + bool(answer.obedient.any())

    ran = ((device, each.thinker.last_backend) for (device, _), each in zip(places, models, strict=False))
    where = ", ".join(f"{device} on {on.reason if on.name == 'cpu' else on.name}" for device, on in ran if on)
    typer.echo(
        f"solved {solved} of {total} in {time.perf_counter() - started:.1f} s ({where or places[0][0]})", err=True
    )
    if check:
        typer.echo(f"with a rule check choosing among {breadth} starts: {checked} of {total}", err=True)
    if given.photo is not None and answer.attempt.image is not None:
        typer.echo(
            f"drawn onto the photo: {saved['photo']}" if saved else "--out DIR draws it onto the photo", err=True
        )


def _trained_on(model: Path) -> tuple[Any, str | None]:
    """The Sudoku task and the kind of model. Only a run tells them; all else is taken for 9 × 9 at the paper's size."""
    if not any((place / "training.json").is_file() for place in (model, model / "model")):
        return sudoku.Sudoku(), None
    from ...training.export import locate

    record = locate(model)[1]
    assert record is not None
    task, kind = record.recipe["task"], record.recipe["model"].get("kind")
    if task.get("kind") not in ("sudoku", "sudoku-symbols"):
        advice = "paint or eval" if kind in ("painter-thinker", "diffusion") else "eval"
        raise ValueError(f"{model} holds {record.recipe.get('name')}, whose puzzles are not Sudoku: use {advice}")
    return sudoku.Sudoku(**task | {"kind": "sudoku"}), kind


def _check_film(request: Request, task: sudoku.Sudoku, overwrite: bool) -> None:
    if (path := request.animate) is None:
        return
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise ValueError(f"expected the name of a .gif file, got {path}")
    if request.breadth > 1 or request.schedule == "adaptive":
        raise ValueError("it follows one start, on a fixed schedule or in a search: no --breadth, and not adaptive")
    if task.layout != sudoku.Sudoku().layout:
        raise ValueError("it films 9 × 9 puzzles of 144 pixels")
    check_target(path, overwrite)


def _solver(models: Sequence[Any], task: sudoku.Sudoku, request: Request, picture: Tensor | None) -> Solver:
    if isinstance(models[0], TRM):
        return symbolic.solver(models, request)
    from .painting import Painting  # and with it diffusers, which takes seconds

    return Painting(models, task, request, picture)


def _answers(solver: Solver, given: inputs.Puzzles, box: sudoku.Box) -> Iterator[Answer]:
    unanswered = deque[Tensor]()  # solving reads ahead of printing

    def noted() -> Iterator[Tensor]:
        for batch in given.batches:
            unanswered.extend(batch)
            yield batch

    attempts: Iterator[Attempt] = (attempt for batch in solver(noted()) for attempt in batch)
    for number, attempt in enumerate(attempts, 1):
        puzzle, doubts = unanswered.popleft(), list[str]()
        if given.photo is not None:
            puzzle, doubts = given.photo.reading(attempt.grids[attempt.chosen], attempt.reread)
        obedient = sudoku.is_solved(puzzle.expand_as(attempt.grids), attempt.grids, box)
        yield Answer(number, box, puzzle, attempt, obedient, given.photo, doubts)


def _device_names(devices: str | None) -> Sequence[str | None]:
    if devices == "all":
        return [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))]
    return [None] if devices is None else [name.strip() for name in devices.split(",")]
