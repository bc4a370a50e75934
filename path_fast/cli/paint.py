"""`path-fast paint`."""

import itertools
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, cast

import numpy as np
import torch
import typer
from PIL import Image
from tqdm import tqdm

from .._files import check_target, writing
from ..engine.devices import default_dtype
from ..tasks import DataError, PictureTask
from ..tasks._images import open_picture, to_picture
from ..tasks.familiar import Familiar
from . import options
from .pictures import pictures_in


def paint(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a saved model.")],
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
    from ..evaluation import Candidates
    from ..training.trained import Trained

    place, floats = options.device_and_dtype(device, dtype)
    with options.refusing(*options.RUN_ERRORS), torch.no_grad():
        jobs = _jobs(puzzles, out, overwrite)
        trained = Trained(folder, overrides or (), trusted=trust or ())
        recipe, task = trained.recipe, trained.recipe.task
        if not isinstance(task, PictureTask) or hasattr(task, "objects"):
            raise ValueError(f"{folder} holds {recipe.name}, whose puzzles are not pictures")
        network = trained.network(place, backend, precision)
        answer = recipe.model.answerer(network, recipe.effort, floats or default_dtype(place, network))
        if (familiar := trained.familiar()) is None:
            typer.echo(f"{folder} does not tell what its pictures are like, so none is checked", err=True)
        faults: list[str] = []
        taken = _taken(
            tqdm(jobs, unit=" pictures", leave=False, disable=None), task, None if anyway else familiar, faults
        )
        batch = batch or options.usual_batch(place, recipe.effort.breadth)
        torch.manual_seed(seed)
        while some := [*itertools.islice(taken, batch)]:
            # A picture gets the same noise whatever its name, and whichever others are painted with it.
            noise = [torch.Generator().manual_seed(zlib.crc32(job.pixels.tobytes(), seed)) for job in some]
            given = answer(shown := torch.stack([torch.from_numpy(job.pixels) for job in some]) / 255, noise)
            images = given.starts.best(given.choice) if isinstance(given, Candidates) else cast(torch.Tensor, given)
            kept = [True] * len(some) if familiar is None else task.keeps(familiar, shown, images)
            for job, image, is_kept in zip(some, images, kept, strict=True):
                with writing(job.target, overwrite) as staged:
                    task.put_back(to_picture(image), job.picture).save(staged)
                tqdm.write(str(job.target))
                if not is_kept:
                    tqdm.write(f"{job.target} is NOT an answer to {job.source}: it changes the puzzle", sys.stderr)
    if faults:
        options.refuse(*faults)


class _Job(NamedTuple):
    source: Path
    target: Path
    picture: Image.Image
    pixels: np.ndarray


def _taken(
    jobs: Iterable[tuple[Path, Path]], task: PictureTask, familiar: Familiar | None, faults: list[str]
) -> Iterator[_Job]:
    """A picture that is refused adds a line to `faults`, and does not hold up the next."""
    for source, target in jobs:
        try:
            picture = open_picture(source, source)
        except DataError as error:
            faults.append(str(error))
            continue
        pixels = task.taken(picture)
        if familiar is not None and (cause := familiar.why_unlike(torch.from_numpy(pixels) / 255)):
            faults.append(f"{source} is unlike the pictures that the model knows: {cause}. --anyway paints it")
        else:
            yield _Job(source, target, picture, pixels)


def _jobs(puzzles: Sequence[Path], out: Path, overwrite: bool) -> list[tuple[Path, Path]]:
    """Each picture, and the file for its answer."""
    sources: dict[Path, Path] = {}
    for source in (picture for given in puzzles for picture in _pictures(given)):
        target = out / f"{source.stem}.png"
        if target in sources:
            raise ValueError(f"{sources[target]} and {source} would both be answered in {target}")
        if source.parent.resolve() == out.resolve():
            raise ValueError(f"--out: {out} holds the puzzle {source.name}; answers need a folder of their own")
        check_target(target, overwrite)
        sources[target] = source
    return [(source, target) for target, source in sources.items()]


def _pictures(given: Path) -> list[Path]:
    given.stat()
    return pictures_in(given) if given.is_dir() else [given]
