"""Files that are replaced whole or not at all."""

import ctypes
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

SCRATCH_PREFIX = ".saving-"


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("PATH_FAST_CACHE") or "~/.cache/path_fast", name).expanduser()


@contextmanager
def staging(folder: Path, last: str = "") -> Iterator[Path]:
    """Lend a scratch folder. Once all is written there, each file moves to its place in `folder`, and `last` last."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as name:
            (scratch := Path(name, "files")).mkdir()
            (ordinary := Path(name, "mode")).touch()
            yield scratch
            files = sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: file.name == last)
            for file in files:
                shutil.copymode(ordinary, file)  # safetensors makes its files private to their owner
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
            try:
                _move(files, scratch, folder)
            except KeyboardInterrupt:  # or the folder would be left half old and half new
                _move(filter(Path.exists, files), scratch, folder)
                raise
    except (OSError, SafetensorError) as error:  # these name a scratch file, or none
        cause = getattr(error, "strerror", None) or str(error)
        raise OSError(getattr(error, "errno", None) or errno.EIO, cause, str(folder)) from error


@contextmanager
def writing(target: str | os.PathLike[str], overwrite: bool = True) -> Iterator[Path]:
    """Lend a scratch path, and move what was written there to `target` in one step."""
    check_target(target := Path(target), overwrite)
    with staging(target.parent) as scratch:
        yield scratch / target.name


def write_rows(target: Path, head: dict[str, Any], name: str, rows: list[dict[str, Any]]) -> None:
    """A JSON object with its `rows` under `name`, one a line, so that a change reads well in a diff."""
    lines = ",\n".join(f" {json.dumps(row)}" for row in rows)
    with writing(target) as staged:
        staged.write_text(f'{json.dumps(head)[:-1]}, "{name}": [\n{lines}\n]}}\n')


@contextmanager
def replacing(folder: Path, is_outdated: Callable[[Path], bool]) -> Iterator[Path]:
    """Lend an empty folder, which then takes the place of `folder` in one step.

    Old files that were not written anew are carried over, unless `is_outdated` says so of their relative path.
    """
    folder = folder.resolve()
    if (aside := _set_aside(folder)).exists():
        shutil.rmtree(aside) if folder.exists() else aside.rename(folder)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder.parent) as name:
        with staging(new := Path(name, folder.name)) as scratch:
            yield scratch
        for old in sorted(folder.rglob("*")):
            relative = old.relative_to(folder)
            if (old.is_symlink() or old.is_file()) and not ((new / relative).exists() or is_outdated(relative)):
                (new / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(old, new / relative, follow_symlinks=False)
        if not folder.exists():
            new.rename(folder)
        elif not _exchange(new, folder):
            folder.rename(aside)
            new.rename(folder)
            shutil.rmtree(aside)


def latest(folder: Path) -> Path:
    """Where a folder is to be read: itself, unless a kill has come between the two steps of `replacing` it."""
    return aside if folder.name and not folder.exists() and (aside := _set_aside(folder)).is_dir() else folder


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}-before")


def _exchange(first: Path, second: Path) -> bool:
    """Linux can swap two folders, on most file systems."""
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    return swap is not None and swap(here, os.fsencode(first), here, os.fsencode(second), exchange) == 0


def check_target(target: Path, overwrite: bool) -> None:
    if blocking := [parent for parent in target.parents if parent.exists() and not parent.is_dir()]:
        raise NotADirectoryError(f"{blocking[0]} is not a folder, so {target} cannot be written")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder: name the file to write")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target} is not an ordinary file, so it cannot be replaced")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists already, and overwriting it was not asked for (--overwrite)")


def _move(files: Iterable[Path], scratch: Path, folder: Path) -> None:
    for file in files:
        target = folder / file.relative_to(scratch)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
