"""How many threads the engine runs, and how many cores it has for them."""

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from . import api


def threads() -> int:
    """PyTorch's, within a container's quota: more would spend it early in each period, and then stand still."""
    if (traced := tracing()) is not None:
        return traced.threads
    return min(torch.get_num_threads(), quota() or 2**31)


@functools.cache
def openmp() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)  # a lookup also searches the libraries that it depends on


@functools.cache
def available() -> int:
    """OpenMP knows best, since under OMP_PROC_BIND it has bound this thread to one core."""
    return getattr(openmp(), "omp_get_num_procs", os.cpu_count)() or 1


@functools.cache
def quota(root: Path = Path("/")) -> int | None:
    """The cores' worth of time that this process's control group and those above it allow, rounded up."""
    shares = []
    for line in _text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 lists no controllers. In a container, the mount is its own group, whatever that is called.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for each in (own := PurePosixPath(group.lstrip("/")), *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / each
            match " ".join(_text_of(folder / name) for name in files).split():
                case [time, period] if time.isdigit():  # no limit is "max" or -1
                    shares.append(math.ceil(int(time) / int(period)))
    return min(shares, default=None)


def _text_of(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class Tracing:
    """Work is planned for so many threads, but the calling one does it all, and notes each task's time."""

    def __init__(self, threads: int, room: int) -> None:
        self.threads, self._tasks = threads, (api.TaskTime * room)()
        self.trace = api.Trace(self._tasks, room)

    def tasks(self) -> np.ndarray:
        if self.trace.count > self.trace.room:
            raise ValueError(f"{self.trace.count} tasks ran, and the trace has room for {self.trace.room}")
        return np.ctypeslib.as_array(self._tasks)[: self.trace.count]


_tracing: ContextVar[Tracing | None] = ContextVar("tracing", default=None)
tracing = _tracing.get


@contextmanager
def traced(threads: int, room: int = 1 << 20) -> Iterator[Tracing]:
    token = _tracing.set(started := Tracing(threads, room))
    try:
        yield started
    finally:
        _tracing.reset(token)
