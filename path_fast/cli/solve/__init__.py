"""`path-fast solve`."""

import copy
import functools
import itertools
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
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
from . import symbolic
from .answers import Answer
from .inputs import Puzzle, puzzles_in
from .request import Request, Solver

_PIPELINES = ("painter-thinker", "grid-thinker")  # the kinds of model that are stored as one


def solve(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE_OR_PUZZLE]...",
            help="Puzzle files, photos, folders of photos, 81 cells, a link that holds them, or - for standard input.",
        ),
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
        if schedule == "search" and breadth > 1:
            raise ValueError("a search takes no --breadth")
    with options.refusing(ValueError, OSError, about="--animate"):
        _check_film(request, task, overwrite)

    how: dict[str, Any] = {"backend": backend, "graphs": graphs, "fp8": fp8, "precision": precision}
    models, started = list[Any](), time.perf_counter()

    @functools.cache
    def solver() -> Solver:
        """Loading takes seconds, which neither bad input nor a puzzle without a solution has to wait for."""
        nonlocal started
        began = time.perf_counter()
        if kind in (None, *_PIPELINES) or (kind == "trm" and task.box == (3, 3)):
            loaded = loading.load(model, settings, ema)
            copies = [loaded, *(copy.deepcopy(loaded) for _ in places[1:])]
            models.extend(loading.placed(each, *place, **how) for each, place in zip(copies, places, strict=True))
            made = _solver(models, task, request)
        else:
            from . import by_recipe

            if len(places) > 1 or settings or fp8 or ema is not None:
                raise ValueError(f"a model of kind {kind!r} takes one device, and no --set, --fp8 or --ema")
            made = by_recipe.solver(model, request, *places[0], **how)
        _make_folders(request)
        torch.manual_seed(seed)  # random starts, and the noise of an equilibrium model
        started += time.perf_counter() - began
        return made

    faults, verdicts, solved, checked, photos = list[str](), Counter[str](), 0, 0, list[str | None]()
    draw = functools.partial(task.drawer(), generator=torch.Generator().manual_seed(seed))
    with (
        options.refusing(*options.RUN_ERRORS),
        closing(puzzles_in(sources or (), task.box, faults)) as puzzles,
        tqdm(unit=" puzzles", leave=False, disable=None) as bar,
    ):
        for answer in _answers(solver, itertools.islice(puzzles, limit), batch):
            _make_folders(request)
            saved = {} if out is None else answer.save(out, draw)
            bar.write(answer.as_json(saved, check) if as_json else answer.as_text(check))
            sys.stdout.flush()
            bar.update()
            verdicts[answer.verdict.name] += 1
            solved, checked = solved + answer.verdict.solved, checked + (answer.rule_checked is not None)
            photos += [saved.get("photo")] * (answer.puzzle.photo is not None)

    if total := verdicts.total():
        ran = ((device, each.thinker.last_backend) for (device, _), each in zip(places, models, strict=False))
        where = ", ".join(f"{device} on {on.reason if on.name == 'cpu' else on.name}" for device, on in ran if on)
        others = "".join(f"; {name}: {count}" for name, count in verdicts.items() if name != "solved")
        seconds = time.perf_counter() - started
        typer.echo(f"solved {solved} of {total} in {seconds:.1f} s ({where or places[0][0]}){others}", err=True)
    if total and check:
        typer.echo(f"with a rule check choosing among {breadth} starts: {checked} of {total}", err=True)
    if photos:
        place = photos[0] if len(photos) == 1 else out
        typer.echo(f"drawn onto the photo: {place}" if out else "--out DIR draws it onto the photo", err=True)
    if total and animate and not solver.cache_info().currsize:
        typer.echo("--animate: no puzzle reached the model, so nothing was filmed", err=True)
    if faults:
        options.refuse(*faults)


def _make_folders(request: Request) -> None:
    for flag, folder in (("--out", request.out), ("--animate", request.animate and request.animate.parent)):
        if folder is not None:
            with options.refusing(OSError, about=flag):
                folder.mkdir(parents=True, exist_ok=True)


def _trained_on(model: Path) -> tuple[Any, str | None]:
    """The Sudoku task and the kind of model. Only a run tells them; all else is taken for 9 × 9 at the paper's size."""
    if not any((place / "training.json").is_file() for place in (model, model / "model")):
        return sudoku.Sudoku(), None
    from ...training.export import locate

    record = locate(model)[1]
    assert record is not None
    task, kind = record.recipe["task"], record.recipe["model"].get("kind")
    if task.get("kind") not in ("sudoku", "sudoku-symbols"):
        advice = "paint or eval" if kind in (*_PIPELINES, "diffusion") else "eval"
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


def _solver(models: Sequence[Any], task: sudoku.Sudoku, request: Request) -> Solver:
    if isinstance(models[0], TRM):
        return symbolic.solver(models, request)
    from .painting import Painting  # and with it diffusers, which takes seconds

    return Painting(models, task, request)


def _answers(solver: Callable[[], Solver], puzzles: Iterator[Puzzle], batch: int) -> Iterator[Answer]:
    """In order. Only the puzzles that are worth solving reach the model."""
    unanswered, numbers = deque[list[Puzzle]](), itertools.count(1)  # solving reads ahead of printing

    def clues_of(batches: Iterator[list[Puzzle]]) -> Iterator[Tensor]:
        for each in batches:
            unanswered.append(each)
            yield torch.stack([puzzle.reading.clues for puzzle in each if puzzle.reading.is_worth_solving])

    batches = iter(lambda: [*itertools.islice(puzzles, batch)], [])
    for needs_model, run in itertools.groupby(batches, lambda each: any(p.reading.is_worth_solving for p in each)):
        if not needs_model:
            yield from (Answer(next(numbers), puzzle, None) for each in run for puzzle in each)
            continue
        for attempts in map(iter, solver()(clues_of(run))):
            for puzzle in unanswered.popleft():
                yield Answer(next(numbers), puzzle, next(attempts) if puzzle.reading.is_worth_solving else None)


def _device_names(devices: str | None) -> Sequence[str | None]:
    if devices == "all":
        return [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))]
    return [None] if devices is None else [name.strip() for name in devices.split(",")]
