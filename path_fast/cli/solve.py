"""`path-fast solve`."""

import itertools
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import typer
from tqdm import tqdm

from .._files import check_target
from .._world import joined
from ..engine.breadth import Choice
from ..solver import Solver
from ..tasks import PictureTask, sudoku
from . import loading, options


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
    batch: options.Batch = None,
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
    puzzle_id: options.PuzzleId = None,
    breadth: Annotated[
        int | None, typer.Option(min=1, help="Starts for each puzzle, as extra rows of the batch.")
    ] = None,
    choose: Annotated[Choice | None, typer.Option(help="Which start answers. [default: convergence]")] = None,
    check: Annotated[bool, typer.Option("--check", help="Also report, apart, a start that obeys the rules.")] = False,
    animate: Annotated[
        Path | None,
        typer.Option(metavar="FILE.gif", help="Animate the first puzzle, with the Thinker's beliefs and guesses."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw Sudoku puzzles, paint their solutions, and read the painted pictures. A symbolic model gets the digits."""
    places, floats = zip(*(options.device_and_dtype(device, dtype) for device in _device_names(devices)), strict=True)
    effort: dict[str, Any] = {"schedule": schedule, "steps": steps, "sampler": sampler, "guidance": guidance}
    how: dict[str, Any] = {"backend": backend, "graphs": graphs, "fp8": fp8, "precision": precision, "dtype": floats[0]}
    with options.refusing(*options.RUN_ERRORS), joined(places[0]) as world:
        if schedule == "search" and (breadth or 1) > 1:
            raise ValueError("a search takes no --breadth")
        _check_sources(sources := sources or ["-"], world.size)
        how |= {"seed": seed, "batch": batch, "ema": ema, "puzzle_id": puzzle_id, "settings": loading.parsed(settings)}
        places = (world.device,) if world.size > 1 else places
        solver = Solver(model, places, world=world, n_sup=n_sup, breadth=breadth, choose=choose, **effort, **how)
        _check_model(
            solver,
            {"out": out, **effort, "animate": animate} | {"schedule": None if schedule == "search" else schedule},
        )
        with options.refusing(ValueError, OSError, about="--animate"):
            _check_animation(solver, animate, schedule, overwrite)

        faults, started = list[str](), time.perf_counter()
        answers = solver.answer(itertools.islice(solver.read(*sources, on_fault=faults.append), limit))
        if world.leads:
            animated = answers if animate is None else _animating(solver, answers, animate)
            _print(solver, animated, as_json, check, out, started)
        else:
            deque(answers, maxlen=0)  # it does its share, and leaves the talking to the first
    if faults and world.leads:
        options.refuse(*faults)


def _print(
    solver: Solver, answers: Iterator[Any], as_json: bool, check: bool, out: Path | None, started: float
) -> None:
    verdicts, solved, checked, photos = Counter[str](), 0, 0, list[str | None]()
    with tqdm(unit=" puzzles", leave=False, disable=None) as bar:
        for answer in answers:
            with options.refusing(OSError, about="--out"):
                saved = {} if out is None else answer.save(out)
            bar.write(answer.as_json(saved, check) if as_json else answer.as_text(check))
            sys.stdout.flush()
            bar.update()
            verdicts[answer.verdict.name] += 1
            solved, checked = solved + answer.solved, checked + bool(check and answer.rule_checked)
            photos += [saved.get("photo")] * (answer.puzzle.photo is not None)
    if not (total := verdicts.total()):
        return
    ran = zip(solver.devices, (each.thinker and each.thinker.last_backend for each in solver.answerers), strict=False)
    where = ", ".join(f"{device} on {on.reason if on.name == 'cpu' else on.name}" for device, on in ran if on)
    others = "".join(f"; {name}: {count}" for name, count in verdicts.items() if name != "solved")
    seconds = time.perf_counter() - started - solver.loading_seconds
    typer.echo(f"solved {solved} of {total} in {seconds:.1f} s ({where or solver.devices[0]}){others}", err=True)
    if check:
        typer.echo(f"with a rule check choosing among {solver.effort.breadth} starts: {checked} of {total}", err=True)
    if photos:
        place = photos[0] if len(photos) == 1 else out
        typer.echo(f"drawn onto the photo: {place}" if out else "--out DIR draws it onto the photo", err=True)


def _animating(solver: Solver, answers: Iterator[Any], path: Path | None) -> Iterator[Any]:
    """The first puzzle that reaches the model is solved once more, for the animation."""
    from ..diagnostics.animation import frames_of, write_gif

    for answer in answers:
        if path is not None and answer.puzzle.is_worth_solving:
            frames = frames_of(solver.prepare().answerers[0], *solver.shown([answer.puzzle]))
            with options.refusing(OSError, about="--animate"):
                write_gif(frames, answer.clues, path)
            path = None
        yield answer
    if path is not None:
        typer.echo("--animate: no puzzle reached the model, so nothing was animated", err=True)


def _check_sources(sources: Sequence[str], processes: int) -> None:
    if sources == ["-"] and sys.stdin.isatty():
        raise ValueError("give a file, a picture or a puzzle, or send puzzles to standard input")
    if processes > 1 and any(each == "-" or (os.path.exists(each) and Path(each).is_fifo()) for each in sources):  # noqa: PTH110
        raise ValueError("under torchrun every process reads the puzzles, so they have to be in files")


def _check_model(solver: Solver, for_painters: dict[str, Any]) -> None:
    recipe, paints = solver.trained.recipe, isinstance(solver.task, PictureTask)
    if recipe.task.kind not in ("sudoku", "sudoku-symbols"):
        advice = "paint or eval" if paints else "eval"
        raise ValueError(f"{solver.trained.folder} holds {recipe.name}, whose puzzles are not Sudoku: use {advice}")
    if not paints and (given := [flag for flag, value in for_painters.items() if value is not None]):
        raise ValueError(f"--{given[0]} is for a model that paints, and this one is symbolic")
    if for_painters["animate"] and recipe.model.kind not in ("painter-thinker", "grid-thinker"):
        raise ValueError(f"--animate is for a PaTh, and this is {recipe.name}")


def _check_animation(solver: Solver, path: Path | None, schedule: str | None, overwrite: bool) -> None:
    if path is None:
        return
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise ValueError(f"expected the name of a .gif file, got {path}")
    if solver.effort.breadth > 1 or schedule == "adaptive":
        raise ValueError("it follows one start, on a fixed schedule or in a search: no --breadth, and not adaptive")
    if getattr(solver.task, "layout", None) != sudoku.Sudoku().layout:
        raise ValueError("it animates 9 × 9 puzzles of 144 pixels")
    check_target(path, overwrite)


def _device_names(devices: str | None) -> Sequence[str | None]:
    if devices == "all":
        return [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))]
    return [None] if devices is None else [name.strip() for name in devices.split(",")]
