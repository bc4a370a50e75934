"""`path-fast solve`."""

import functools
import itertools
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from torch import Tensor
from tqdm import tqdm

from ..tasks import sudoku
from . import inputs, options
from .answers import Answer

GPU_BATCH, CPU_BATCH = 256, 4


def solve(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE_OR_PUZZLE]", help="A puzzle file, a PNG or JPEG, 81 cells, or - for standard input."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a puzzle.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write each painted picture into this folder.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Solve only the first so many.")] = None,
    schedule: Annotated[
        Literal["standard", "efficient", "quick", "adaptive"] | None,
        typer.Option(help="When to think. [default: standard on a GPU, quick on a CPU]"),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Denoising steps. [default: 20, or 5 for quick]")] = None,
    n_sup: Annotated[
        int | None, typer.Option(min=1, help="Supervision steps a think. [default: 16; at most 32 if adaptive]")
    ] = None,
    sampler: Annotated[Literal["ddim", "ddpm"] | None, typer.Option(help="[default: the model's]")] = None,
    guidance: Annotated[float, typer.Option(help="1 turns guidance off.")] = 2.0,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Picks the glyphs and the noise.")] = 0,
    batch: Annotated[int | None, typer.Option(min=1, help="Puzzles at a time. [default: 256, or 4 on a CPU]")] = None,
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
) -> None:
    """Draw Sudoku puzzles, paint their solutions, and read the painted pictures."""
    with options.refusing(sudoku.PuzzleError):
        given = inputs.read(source)
    places = [options.device_and_dtype(device, dtype) for device in _device_names(devices)]
    if out is not None:
        with options.refusing(OSError, about="--out"):
            out.mkdir(parents=True, exist_ok=True)

    from diffusers import DDIMScheduler, DDPMScheduler

    from ..sampling.spread import spread

    pipes = [options.load(model, *place).run_on(backend, graphs, fp8=fp8) for place in places]
    parts = given.clues[:limit].split(batch or (GPU_BATCH if pipes[0].device.type == "cuda" else CPU_BATCH))
    for pipe in pipes:
        pipe.set_progress_bar_config(desc="denoising", leave=False, disable=len(parts) > 1)
        if sampler is not None:
            pipe.scheduler = (DDIMScheduler if sampler == "ddim" else DDPMScheduler).from_config(pipe.scheduler.config)
    judge, started, solved_count = sudoku.load_judge().to(pipes[0].device), time.perf_counter(), 0
    total = sum(map(len, parts))

    bar = tqdm(total=total, unit="puzzle", leave=False, disable=len(parts) == 1)
    with options.refusing(*options.RUN_ERRORS), bar:
        chosen = pipes[0].make_schedule(schedule, steps, n_sup)
        streams = [functools.partial(pipe.stream, schedule=chosen, guidance_scale=guidance) for pipe in pipes]
        number = itertools.count(1)
        for part, result in zip(parts, spread(streams, _drawn(parts, given.picture, seed)), strict=True):
            grids = judge.read(result.images)
            solved, images = sudoku.is_solved(part, grids).tolist(), result.images.cpu()
            answers = zip(part, grids, solved, result.steps.tolist(), images, strict=True)
            bar.write("\n".join(Answer(next(number), *answer).report(as_json, out) for answer in answers))
            sys.stdout.flush()
            bar.update(len(part))
            solved_count += sum(solved)

    where = ", ".join(f"{pipe.device} on {pipe.last_backend.name}" for pipe in pipes if pipe.last_backend)
    typer.echo(f"solved {solved_count} of {total} in {time.perf_counter() - started:.1f} s ({where})", err=True)


def _device_names(devices: str | None) -> Sequence[str | None]:
    if devices == "all":
        return [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))]
    return [None] if devices is None else [name.strip() for name in devices.split(",")]


def _drawn(
    parts: Sequence[Tensor], picture: Tensor | None, seed: int
) -> Iterator[tuple[Tensor, list[torch.Generator]]]:
    """Pictures and their generators. A puzzle gets the same glyphs and noise wherever it stands in its file."""
    glyphs = sudoku.load_glyphs()
    for part in parts:
        generators = [torch.Generator().manual_seed(zlib.crc32(puzzle.numpy().tobytes(), seed)) for puzzle in part]
        drawings = (sudoku.render(puzzle[None], g, glyphs) for puzzle, g in zip(part, generators, strict=True))
        yield torch.cat(list(drawings)) if picture is None else picture, generators
