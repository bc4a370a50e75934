"""A pipeline's folder, in diffusers' layout."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from .._companions import CARD, FAMILIAR, RECORD, Companions
from .._files import latest, staging
from ..reference.weight_files import add_checksums, read_json
from ..reference.weights import reading
from .parts import CLASSES, read_part, weight_files

_INDEX = "model_index.json"
_SETTINGS = ("guidance_scale", "schedule", "cpu_schedule")  # the index holds these itself
# A save is written here whole, its index last, and then moves into place part by part. Until the index has left,
# the parts that are still here are the ones to read, so a kill at any moment leaves the old model or the new.
_PENDING = ".new-save"


def read_parts(
    folder: Path, given: Mapping[str, Any], dtype: torch.dtype | None, variant: str | None, classes: Mapping[str, Any]
) -> dict[str, Any]:
    """The pipeline's arguments. Those that are `given` are not read. `classes` has one for each stored name."""
    if unknown := given.keys() - {*CLASSES, *_SETTINGS}:
        known = ", ".join(["dtype", "variant", "revision", *CLASSES, *_SETTINGS])
        raise TypeError(f"from_pretrained takes {known}, and no {min(unknown)}")
    if not _newest(folder := latest(folder), _INDEX).is_file():
        cause = f"it has no {_INDEX}" if folder.is_dir() else "there is no such folder"
        advice = f", but {folder / 'model'} has" * (folder / "model" / _INDEX).is_file()  # a run of `path-fast train`
        raise FileNotFoundError(f"{folder}: not a saved pipeline: {cause}{advice}")
    index = read_index(folder)
    parts = {name: index[name] for name in _SETTINGS if name in index} | dict(given)
    for name in (name for name in CLASSES if name not in given):
        with reading(_newest(folder, _INDEX)):
            kind = _class_of(name, index.get(name, [None])[-1], classes)
        parts[name] = None if kind is None else read_part(name, kind, _newest(folder, name), dtype, variant)
    return parts


def read_configs(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each part's class and settings. Both are empty where `read_parts` would find a fault, or no Painter."""
    for part in CLASSES:
        file = _newest(latest(folder), part) / f"{'scheduler_' * (part == 'scheduler')}config.json"
        try:
            yield str(read_index(latest(folder))[part][-1]), read_json(file)
        except (OSError, ValueError, LookupError, TypeError):
            yield "", {}


def read_index(folder: Path) -> dict[str, Any]:
    return read_json(_newest(folder, _INDEX))


def described_in(folder: Path) -> Path:
    """Where the record is that belongs to the parts which `read_parts` reads."""
    return _newest(latest(folder), RECORD).parent


def superseded(variant: str | None) -> list[str]:
    """The files of an earlier model that would be read in place of a new one's, if that has none of their names."""
    return [FAMILIAR, RECORD, f"*/{weight_files(Path(), variant)[1].name}"]


def _class_of(part: str, name: str | None, classes: Mapping[str, Any]) -> Any:
    if part == "painter" and name is None:
        return None
    if name not in CLASSES[part]:
        raise ValueError(f"its {part} is {name}, not {' or '.join(CLASSES[part])}")
    return classes[str(name)]


def _newest(folder: Path, name: str) -> Path:
    pending = folder / _PENDING
    return pending / name if (pending / _INDEX).is_file() and (pending / name).exists() else folder / name


def save_whole(folder: Path, write: Callable[[str], None], variant: str | None, companions: Companions) -> None:
    """Let `write` save into a copy of the folder's parts, and put those in their place."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a pipeline is saved as a folder")
    replaced = shutil.ignore_patterns(weight_files(folder, variant)[0].name)  # diffusers removes old shards
    with _alone_in(folder):
        _move_into_place(folder)
        try:
            with staging(folder / _PENDING, last=_INDEX) as scratch:
                for part in filter(Path.is_dir, (folder / name for name in CLASSES)):
                    shutil.copytree(part, scratch / part.name, ignore=replaced, copy_function=shutil.copyfile)
                write(str(scratch))
                companions.write(scratch, over=Companions.read(folder))
                for file, index in (weight_files(scratch / name, variant) for name in ("steering", "painter")):
                    if file.exists() or index.exists():
                        add_checksums(file, index)
        finally:
            _move_into_place(folder)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Saves to one folder take turns. One that fails leaves no empty folder of its own making."""
    from filelock import FileLock

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(lock := folder / f"{_PENDING}.lock"):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file, and a folder with a model in it stays
                lock.unlink()
                if is_new:
                    folder.rmdir()


def _move_into_place(folder: Path) -> None:
    """Finish a save that was written whole, and drop one that was not."""
    pending = folder / _PENDING
    if (pending / _INDEX).is_file():
        for name in (name for name in CLASSES if (pending / name).is_dir()):
            with suppress(FileNotFoundError):
                (folder / name).replace(pending / f"old-{name}")
            (pending / name).replace(folder / name)
        if (pending / RECORD).is_file() and not (pending / FAMILIAR).is_file():
            (folder / FAMILIAR).unlink(missing_ok=True)  # it is of another model's pictures
        for name in (name for name in (CARD, FAMILIAR, RECORD, _INDEX) if (pending / name).is_file()):
            (pending / name).replace(folder / name)
    shutil.rmtree(pending, ignore_errors=True)
