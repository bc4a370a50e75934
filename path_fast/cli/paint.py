"""`path-fast paint`."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import torch
import typer
from PIL import Image
from tqdm import tqdm

from .._files import check_target, writing
from .._pictures import SUFFIXES
from ..tasks import PictureTask
from ..tasks._images import open_picture, to_bytes, to_picture
from . import options


def paint(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a saved model.")],
    puzzles: Annotated[list[Path], typer.Argument(metavar="PICTURE...", help="Puzzle pictures, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for the answers, each a PNG with its puzzle's name and size.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier answers.")] = False,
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
        answer = recipe.model.answerer(trained.network(place, backend, precision), recipe.effort, floats)
        batch = batch or options.usual_batch(place, recipe.effort.breadth)
        torch.manual_seed(seed)
        for start in tqdm(range(0, len(jobs), batch), unit="batch", leave=False, disable=None):
            sources, targets = zip(*jobs[start : start + batch], strict=True)
            pictures = (open_picture(source, source) for source in sources)
            sizes, pixels = zip(*((picture.size, to_bytes(picture, task.layout)) for picture in pictures), strict=True)
            # A picture gets the same noise whatever its name, and whichever others are painted with it.
            noise = [torch.Generator().manual_seed(zlib.crc32(each.tobytes(), seed)) for each in pixels]
            given = answer(torch.stack([*map(torch.from_numpy, pixels)]) / 255, noise)
            images = given.starts.best(given.choice) if isinstance(given, Candidates) else given
            for image, size, target in zip(images, sizes, targets, strict=True):
                with writing(target, overwrite) as staged:
                    to_picture(image).resize(size, Image.Resampling.BICUBIC).save(staged)
                tqdm.write(str(target))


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


def _pictures(given: Path) -> Iterator[Path]:
    if not given.is_dir():
        given.stat()
        yield given
        return
    entries = sorted(given.iterdir())
    found = [file for file in entries if file.suffix.lower() in SUFFIXES and file.name[0] != "." and not file.is_dir()]
    if not found:
        raise ValueError(f"{given} has no pictures")
    for entry in sorted({*entries} - {*found}):
        cause = "a folder" if entry.is_dir() else "hidden" if entry.name[0] == "." else "not named as a picture"
        typer.echo(f"{entry} is passed over: it is {cause}", err=True)
    yield from found
