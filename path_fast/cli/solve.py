"""`path-fast solve`."""

import json
import time
import zlib
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from torch import Tensor

from ..engine.backend import BackendError, KernelMismatchError
from ..tasks import sudoku
from . import inputs, options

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
        Literal["standard", "efficient", "quick"] | None,
        typer.Option(help="When to think. [default: standard on a GPU, quick on a CPU]"),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Denoising steps. [default: 20, or 5 for quick]")] = None,
    n_sup: Annotated[int | None, typer.Option(min=1, help="Supervision steps a think. [default: 16]")] = None,
    sampler: Annotated[Literal["ddim", "ddpm"] | None, typer.Option(help="[default: the model's]")] = None,
    guidance: Annotated[float, typer.Option(help="1 turns guidance off.")] = 2.0,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Picks the glyphs and the noise.")] = 0,
    batch: Annotated[int | None, typer.Option(min=1, help="Puzzles at a time. [default: 256, or 4 on a CPU]")] = None,
    model: options.Model = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    graphs: options.Graphs = True,
) -> None:
    """Draw Sudoku puzzles, paint their solutions, and read the painted pictures."""
    with options.refusing(sudoku.PuzzleError):
        given = inputs.read(source)
    chosen, precision = options.device_and_dtype(device, dtype)
    if out is not None:
        with options.refusing(OSError, about="--out"):
            out.mkdir(parents=True, exist_ok=True)

    from diffusers import DDIMScheduler, DDPMScheduler

    pipe = options.load(model, chosen, precision).run_on(backend, graphs)
    if sampler is not None:
        pipe.scheduler = (DDIMScheduler if sampler == "ddim" else DDPMScheduler).from_config(pipe.scheduler.config)
    judge, glyphs, clues = sudoku.load_judge().to(chosen), sudoku.load_glyphs(), given.clues[:limit]
    batch = batch or (GPU_BATCH if chosen.type == "cuda" else CPU_BATCH)
    started, solved_count = time.perf_counter(), 0

    for first in range(0, len(clues), batch):
        part = clues[first : first + batch]
        generators = [_generator(puzzle, seed) for puzzle in part]
        pictures = given.picture
        if pictures is None:
            pictures = torch.cat([sudoku.render(p[None], g, glyphs) for p, g in zip(part, generators, strict=True)])
        pipe.set_progress_bar_config(desc=f"puzzles {first + 1} to {first + len(part)} of {len(clues)}", leave=False)
        with options.refusing(ValueError, BackendError, KernelMismatchError, torch.OutOfMemoryError):
            images = pipe(pictures, schedule, steps, n_sup, guidance, generators).images
        grids = judge.read(images)
        results = zip(part, grids, sudoku.is_solved(part, grids).tolist(), images.cpu(), strict=True)
        for number, (puzzle, grid, solved, image) in enumerate(results, start=first + 1):
            record = {"puzzle": sudoku.to_text(puzzle), "solution": sudoku.to_text(grid), "solved": solved}
            if out is not None:
                record["picture"] = str(_write(image, out, number))
            typer.echo(json.dumps(record) if as_json else _side_by_side(number, puzzle, grid, solved))
            solved_count += solved

    assert pipe.last_backend is not None
    where = f"{chosen}, backend {pipe.last_backend.name}"
    typer.echo(f"solved {solved_count} of {len(clues)} in {time.perf_counter() - started:.1f} s ({where})", err=True)


def _generator(puzzle: Tensor, seed: int) -> torch.Generator:
    """A puzzle gets the same glyphs and noise wherever it stands in its file."""
    return torch.Generator().manual_seed(zlib.crc32(sudoku.to_text(puzzle).encode(), seed))


def _write(image: Tensor, folder: Path, number: int) -> Path:
    """The checksum in the name keeps a later run into the same folder from replacing a different picture."""
    path = folder / f"{number:04d}-{zlib.crc32(image.numpy().tobytes()):08x}.png"
    with options.refusing(OSError, about="--out"):
        sudoku.write_picture(image, path)
    return path


def _side_by_side(number: int, puzzle: Tensor, grid: Tensor, solved: bool) -> str:
    def spaced(row: Tensor) -> str:
        return "  ".join(" ".join(str(digit or ".") for digit in box) for box in row.view(3, 3).tolist())

    rows = (
        f"{spaced(left)}   |   {spaced(right)}" for left, right in zip(puzzle.view(9, 9), grid.view(9, 9), strict=True)
    )
    return "\n".join([f"puzzle {number}: {'solved' if solved else 'NOT solved'}", *rows, ""])
