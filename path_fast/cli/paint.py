"""`path-fast paint`."""

import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm

from .._files import check_target, writing
from ..solver import Solver
from ..tasks._images import pictures_in
from . import options


def paint(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a saved, shipped or hub model.")],
    puzzles: Annotated[list[Path], typer.Argument(metavar="PICTURE...", help="Puzzle pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for the answers, each a PNG with its puzzle's name and size.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier answers.")] = False,
    anyway: Annotated[bool, typer.Option("--anyway", help="Also paint pictures unlike those it knows.")] = False,
    overrides: options.Overrides = None,
    trust: options.Trust = None,
    seed: options.Seed = 0,
    batch: options.Batch = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
) -> None:
    """Paint the answers to new puzzle pictures, with a model of any picture task."""
    place, floats = options.device_and_dtype(device, dtype)
    how: dict[str, Any] = {"dtype": floats, "backend": backend, "precision": precision, "seed": seed, "batch": batch}
    with options.refusing(*options.RUN_ERRORS):
        targets, faults = _targets(puzzles, out, overwrite), list[str]()
        solver = Solver(folder, place, overrides=overrides or (), trust=trust or (), **how)
        answers = solver.paint(targets.keys(), anyway=anyway, on_fault=faults.append)
        if solver.task.kind == "absent":
            typer.echo(f"{folder} paints without its task's code, so its pictures are only resized", err=True)
        if solver.trained.familiar is None:
            typer.echo(f"{folder} does not tell what its pictures are like, so none is checked", err=True)
        for answer in tqdm(answers, total=len(targets), unit=" pictures", leave=False, disable=None):
            with writing(target := targets[answer.source], overwrite) as staged:
                answer.picture.save(staged, compress_type=zlib.Z_RLE)  # the default search for matches is slow
            tqdm.write(str(target))
            if answer.solved is False:
                tqdm.write(f"{target} is NOT an answer to {answer.source}: {answer.verdict.reason}", sys.stderr)
    if faults:
        options.refuse(*faults)


def _targets(puzzles: Sequence[Path], out: Path, overwrite: bool) -> dict[str, Path]:
    """For each picture, the file of its answer."""
    sources: dict[Path, Path] = {}
    for source in (picture for given in puzzles for picture in _pictures(given)):
        target = out / f"{source.stem}.png"
        if target in sources:
            raise ValueError(f"{sources[target]} and {source} would both be answered in {target}")
        if source.parent.resolve() == out.resolve():
            raise ValueError(f"--out: {out} holds the puzzle {source.name}; answers need a folder of their own")
        check_target(target, overwrite)
        sources[target] = source
    return {str(source): target for target, source in sources.items()}


def _pictures(given: Path) -> list[Path]:
    given.stat()
    return pictures_in(given) if given.is_dir() else [given]
