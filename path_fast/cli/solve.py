"""`path-fast solve`."""

import copy
import functools
import itertools
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import torch
import typer
from torch import Tensor
from tqdm import tqdm

from .._files import check_target
from ..engine.breadth import Choice, widened
from ..interop import TRM
from ..tasks import sudoku
from . import inputs, loading, options, symbolic
from .answers import Answer, Searched


def solve(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[FILE_OR_PUZZLE]", help="A puzzle file, a picture, 81 cells, or - for standard input."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a puzzle.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write each painted picture into this folder.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Solve only the first so many.")] = None,
    schedule: Annotated[
        Literal["standard", "efficient", "quick", "adaptive", "search"] | None,
        typer.Option(help="When to think. [default: the model's, or standard on a GPU and quick on a CPU]"),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Denoising steps. [default: 20, or 5 for quick]")] = None,
    n_sup: Annotated[
        int | None,
        typer.Option(min=1, help="Supervision steps a think. [default: 16; at most 32 if adaptive, 320 in a search]"),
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
        typer.Option(metavar="FILE.gif", help="Film the first puzzle's picture, beside what the Thinker believes."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw Sudoku puzzles, paint their solutions, and read the painted pictures. A symbolic model gets the digits."""
    places = [options.device_and_dtype(device, dtype) for device in _device_names(devices)]
    # The CPU engine gains nothing from more than a puzzle a thread, and a small batch gives its answers sooner.
    rows = options.GPU_BATCH if places[0][0].type == "cuda" else min(options.CPU_BATCH, max(2, torch.get_num_threads()))
    batch = batch or max(1, rows // breadth)
    with options.refusing(ValueError):
        if model is not None and model.is_dir():
            _require_sudoku(model)
        given = inputs.read(source, batch, limit)
    with options.refusing(ValueError, OSError, about="--animate"):
        if animate is not None and (animate.suffix.lower() != ".gif" or animate.is_dir()):
            raise ValueError(f"expected the name of a .gif file, got {animate}")
        if animate is not None and (breadth > 1 or schedule in ("adaptive", "search")):
            raise ValueError("it follows one start on a fixed schedule: no --breadth, and not adaptive or search")
        if animate is not None:
            check_target(animate, overwrite)
    loaded = loading.load(model, settings, ema)
    copies = [loaded, *(copy.deepcopy(loaded) for _ in places[1:])]
    how: dict[str, Any] = {"backend": backend, "graphs": graphs, "fp8": fp8, "precision": precision}
    solvers = [loading.placed(each, *place, **how) for each, place in zip(copies, places, strict=True)]

    from ..sampling.spread import spread

    unanswered = deque[Tensor]()
    parts = _noted(given.batches, unanswered)
    torch.manual_seed(seed)  # random starts, and the noise of an equilibrium model
    with options.refusing(*options.RUN_ERRORS):
        if isinstance(solvers[0], TRM):
            of_pictures = {
                "--out": out,
                "--schedule": schedule,
                "--steps": steps,
                "--sampler": sampler,
                "--guidance": guidance,
                "--animate": animate,
            }
            if flags := [flag for flag, value in of_pictures.items() if value is not None]:
                raise ValueError(f"{flags[0]} is for a model that paints, and this one is symbolic")
            symbolic.check(solvers[0], puzzle_id)
            settled = (n_sup, puzzle_id or 0, breadth, choose)
            results = spread([functools.partial(symbolic.solve, trm, *settled) for trm in solvers], parts)
        else:
            chosen = solvers[0].make_schedule(schedule, steps, n_sup, fixed=breadth > 1 or animate is not None)
            drawn = _drawn(parts, given.picture, seed)
            results = _painted(solvers, unanswered, drawn, chosen, sampler, guidance, breadth, choose, animate)
    for flag, folder in (("--out", out), ("--animate", animate and animate.parent)):
        if folder is not None:
            with options.refusing(OSError, about=flag):
                folder.mkdir(parents=True, exist_ok=True)

    started, number = time.perf_counter(), itertools.count(1)
    total = solved_count = checked_count = 0
    with options.refusing(*options.RUN_ERRORS), tqdm(unit=" puzzles", leave=False, disable=None) as bar:
        for grids, *details in results:
            total += len(part := unanswered.popleft())
            solved = sudoku.is_solved(widened(part, breadth), grids.flatten(0, 1)).view(-1, breadth)
            answers = [Answer(next(number), *answer) for answer in zip(part, grids, solved, *details, strict=True)]
            bar.write("\n".join(answer.report(as_json, out, check) for answer in answers))
            sys.stdout.flush()
            bar.update(len(part))
            solved_count += sum(answer.solved for answer in answers)
            checked_count += int(solved.any(1).sum())

    ran = ((device, solver.thinker.last_backend) for (device, _), solver in zip(places, solvers, strict=True))
    where = ", ".join(
        f"{device} on {choice.reason if choice.name == 'cpu' else choice.name}" for device, choice in ran if choice
    )
    typer.echo(f"solved {solved_count} of {total} in {time.perf_counter() - started:.1f} s ({where})", err=True)
    if check:
        typer.echo(f"with a rule check choosing among {breadth} starts: {checked_count} of {total}", err=True)


def _noted(batches: Iterator[Tensor], unanswered: deque[Tensor]) -> Iterator[Tensor]:
    """Solving reads ahead of printing, and the batches in between wait in `unanswered`."""
    for batch in batches:
        unanswered.append(batch)
        yield batch


def _require_sudoku(folder: Path) -> None:
    """Only a run, or the model that it exported, says what it was trained on."""
    from ..training.export import MODEL, RECORD, locate

    if any((place / RECORD).is_file() for place in (folder, folder / MODEL)) and (record := locate(folder)[1]):
        task, kind = record.recipe["task"], record.recipe["model"].get("kind")
        if task.get("box") != [3, 3] or kind not in ("painter-thinker", "trm"):
            wanted = "a PaTh or TRM for 9 × 9 Sudoku"
            advice = "paint or eval" if kind in ("painter-thinker", "diffusion") else "eval"
            raise ValueError(f"{folder} holds {record.recipe.get('name')}, and not {wanted}: use {advice}")


class _Painted(NamedTuple):
    images: Tensor  # (puzzles, starts, ...)
    chosen: list[int]
    steps: list[int]
    guesses: Tensor | None = None


def _painted(
    pipes: Sequence[Any],
    unanswered: deque[Tensor],
    drawn: Iterator[Any],
    schedule: Any,
    sampler: str | None,
    guidance: float | None,
    breadth: int,
    choose: Choice,
    animate: Path | None,
) -> Iterator[tuple[Any, ...]]:
    """For each batch: every start's grid as the judge reads it, the chosen start, and its steps, picture and search."""
    from diffusers import DDIMScheduler, DDPMScheduler

    from ..sampling import Search
    from ..sampling.flops import count_parts
    from ..sampling.spread import spread

    for pipe in pipes:
        pipe.set_progress_bar_config(desc="denoising", leave=False, position=1, disable=len(pipes) > 1 or None)
        if sampler is not None:
            pipe.scheduler = (DDIMScheduler if sampler == "ddim" else DDPMScheduler).from_config(pipe.scheduler.config)
    judge = sudoku.load_judge().to(pipes[0].device)

    a_step = count_parts(pipes[0].steering, pipes[0].painter).supervision_step if isinstance(schedule, Search) else 0

    def stream(pipe: Any, batches: Iterator[Any]) -> Iterator[_Painted]:
        if breadth == 1:
            for out in pipe.stream(batches, schedule, guidance):
                yield _Painted(out.images[:, None], [0] * len(out.images), out.steps.tolist(), out.guesses)
            return
        for puzzles, noise in batches:
            starts = pipe.explore(puzzles, breadth, schedule, guidance, noise)
            yield _Painted(starts.answers, starts.choose(choose).tolist(), [sum(schedule.thinks)] * len(puzzles))

    def filmed(path: Path) -> _Painted:
        from ..diagnostics.animation import film, write_gif

        puzzles, noise = next(drawn)
        images, frames = film(pipes[0], puzzles, schedule, guidance, noise)
        with options.refusing(OSError, about="--animate"):
            write_gif(frames, unanswered[0][0], path)
        return _Painted(images[:, None], [0] * len(images), [sum(schedule.thinks)] * len(images))

    first = [] if animate is None else [filmed(animate)]
    others = spread([functools.partial(stream, pipe) for pipe in pipes], drawn)
    for images, chosen, steps, guesses in itertools.chain(first, others):
        grids = judge.read(images.flatten(0, 1)).view(-1, breadth, 81)
        searches = [None if guesses is None else Searched(int(guesses[i]), n * a_step) for i, n in enumerate(steps)]
        yield grids, chosen, steps, images[range(len(chosen)), chosen].cpu(), searches


def _device_names(devices: str | None) -> Sequence[str | None]:
    if devices == "all":
        return [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))]
    return [None] if devices is None else [name.strip() for name in devices.split(",")]


def _drawn(
    parts: Iterator[Tensor], picture: Tensor | None, seed: int
) -> Iterator[tuple[Tensor, list[torch.Generator]]]:
    """Pictures and their generators. A puzzle gets the same glyphs and noise wherever it stands in its file."""
    glyphs = sudoku.load_glyphs()
    for part in parts:
        generators = [torch.Generator().manual_seed(zlib.crc32(puzzle.numpy().tobytes(), seed)) for puzzle in part]
        drawings = (sudoku.render(puzzle[None], g, glyphs) for puzzle, g in zip(part, generators, strict=True))
        yield torch.cat(list(drawings)) if picture is None else picture, generators
