"""Generated pairs on disk, a file for each block. An interrupted run keeps the blocks that it finished."""

import json
import multiprocessing
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from .._files import cache_folder, writing
from .data import DataError
from .pairs import Pair
from .protocol import Split

FORMAT_VERSION = 1
Generate = Callable[[Split, range], list[Pair]]


def filled(name: str, split: Split, blocks: list[range], generate: Generate) -> Callable[[range], list[Pair]]:
    """Generate the missing blocks on all cores, and give the function that reads a block."""
    with held(f"v{FORMAT_VERSION}/{name}") as folder, ExitStack() as stack:
        missing = [numbers for numbers in blocks if not _file(folder, split, numbers).is_file()]
        write, workers = partial(_write, folder, split, generate), min(cores(), len(missing))
        done: Iterable[None] = map(write, missing)
        if workers > 1:
            with _without_the_script(generate):  # the workers start as the blocks are handed out
                done = stack.enter_context(_pool(workers)).map(write, missing)
        list(tqdm(done, f"generating into {folder}", len(missing), leave=False, disable=None))
    return partial(_read, folder, split)


@contextmanager
def held(name: str) -> Iterator[Path]:
    """A folder of the user's cache. Of several training processes one fills it, while the others wait."""
    folder = cache_folder(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            yield folder
    except OSError as error:
        raise DataError(f"cannot fill the cache ({error}); PATH_FAST_CACHE names another folder for it") from error


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _pool(workers: int) -> ProcessPoolExecutor:
    """A fork of this process would inherit the locks of its threads. A fork server imports PyTorch once for all."""
    context = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(workers, context)


@contextmanager
def _without_the_script(generate: Generate) -> Iterator[None]:
    """A worker would run the user's script again, up to this very call. Only a task that is defined there needs it."""
    script = sys.modules["__main__"]
    if type(getattr(generate, "__self__", None)).__module__ != "__main__":
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _file(folder: Path, split: Split, numbers: range) -> Path:
    return folder / f"{split}-{numbers.start}-{numbers.stop}.npz"


def _write(folder: Path, split: Split, generate: Generate, numbers: range) -> None:
    pictures, facts = zip(*generate(split, numbers), strict=True)
    with writing(_file(folder, split, numbers)) as staged:
        np.savez_compressed(staged, pictures=np.stack(pictures), facts=np.array(json.dumps(facts).encode()))


def _read(folder: Path, split: Split, numbers: range) -> list[Pair]:
    path = _file(folder, split, numbers)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as block:
            return list(map(Pair, block["pictures"], json.loads(block["facts"].item())))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged: delete it, and it will be generated again") from error
