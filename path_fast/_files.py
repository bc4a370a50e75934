"""Files that are replaced whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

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


def check_target(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder: name the file to write")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target} is not an ordinary file, so it cannot be replaced")
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists already, and overwriting it was not asked for")


def _move(files: Iterable[Path], scratch: Path, folder: Path) -> None:
    for file in files:
        target = folder / file.relative_to(scratch)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
