"""Picks the build of csrc/cpu for this processor, loads it, and calls it on PyTorch's threads."""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
import xxhash

from . import api, cores, timing
from .instruction_sets import INSTRUCTION_SETS, InstructionSet

FOLDER = Path(__file__).parent  # where setup.py puts what it could build
VARIABLE = "PATH_FAST_ISA"
_REMEDY = "install again with a C++17 compiler on the PATH, such as g++ or clang++"


class UnavailableError(RuntimeError):
    """No build can run here."""


def supported() -> list[InstructionSet]:
    """Those that this processor has, fastest first."""
    has = torch.cpu.get_capabilities()
    return [each for each in INSTRUCTION_SETS.values() if all(has.get(need) for need in each.needs)]


def is_built(instruction_set: InstructionSet) -> bool:
    return (FOLDER / f"{instruction_set.library}.so").exists()


class Library:
    def __init__(self, instruction_set: InstructionSet, path: Path) -> None:
        self.instruction_set, self.name = instruction_set, instruction_set.name
        self.digest = xxhash.xxh3_128_hexdigest(path.read_bytes())  # tells this build from any other
        self.missing_faster: str | None = None
        # A PyDLL is entered with Python's lock, which the library lets go of itself, and it raises what a signal
        # handler has raised meanwhile.
        self.functions = ctypes.PyDLL(str(path))
        if not self.functions.path_fast_start():
            raise OSError(f"the operating system does not allow {self.name}")

    def call(
        self, name: str, arguments: api.Struct, flops: Mapping[str, float] | None = None, threads: int | None = None
    ) -> None:
        """`flops` names the stages of the call, for whoever is recording their times.

        `threads` is for arguments that have room for just so many: their number may change at any time.
        """
        host, recording = _host(threads or cores.threads()), timing.current()
        if recording is not None:
            nanoseconds, started = (ctypes.c_int64 * len(api.STAGES))(), time.perf_counter()
            host.nanoseconds = ctypes.addressof(nanoseconds)
        if (
            getattr(self.functions, f"path_fast_{name}")(ctypes.byref(host), ctypes.byref(arguments))
            == api.OUT_OF_MEMORY
        ):
            raise MemoryError("the CPU engine could not get its working memory")
        if recording is not None:
            booked = {stage: total / 1e9 / host.threads for stage, total in zip(api.STAGES, nanoseconds, strict=True)}
            recording.add(time.perf_counter() - started, booked, flops or {"pack": 0})

    def peak(self, precision: str) -> float:
        """Operations a second of the tile's instructions alone, on all threads."""
        self.functions.path_fast_peak.restype = ctypes.c_double
        return self.functions.path_fast_peak(ctypes.byref(_host(cores.threads())), api.FORMATS.index(precision))


tuned_choice: Callable[[], str | None] = lambda: None  # noqa: E731 (the engine puts the tuner's verdict here)


def current() -> Library:
    return _load(os.environ.get(VARIABLE) or None, tuned_choice())


@functools.cache
def _load(named: str | None, tuned: str | None = None) -> Library:
    if named is None and any(each.name == tuned for each in supported()):
        return _load(tuned)
    choices = [each for each in supported() if (each.name == named if named else each.by_default)]
    if not choices:
        names = ", ".join(each.name for each in supported())
        raise UnavailableError(f"{VARIABLE} is {named!r}, and this processor has only {names}")
    if (chosen := next(filter(is_built, choices), None)) is None:
        raise UnavailableError(f"the CPU engine was not built{f' for {named}' if named else ''}: {_REMEDY}")
    try:
        library = Library(chosen, FOLDER / f"{chosen.library}.so")
    except OSError as error:
        raise UnavailableError(f"the CPU engine does not load ({error})") from error
    if chosen != choices[0]:
        library.missing_faster = f"the {choices[0].name} kernels were not built; a newer compiler can build them"
    return library


def _host(threads: int) -> api.Host:
    parallel, save, restore, check_signals = _borrowed()
    hears_signals = threading.current_thread() is threading.main_thread()
    host = api.Host(threads, cores.available(), parallel, save, restore, check_signals if hears_signals else None)
    if (tracing := cores.tracing()) is not None:
        host.trace = ctypes.addressof(tracing.trace)
    return host


@functools.cache
def _borrowed() -> list[int | None]:
    """PyTorch's idle threads spin for milliseconds, so a second pool would fight them for the cores."""
    openmp = cores.openmp()
    python = (
        getattr(ctypes.pythonapi, name) for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
    )
    if hasattr(openmp, "GOMP_parallel") and not hasattr(openmp, "__kmpc_fork_call"):
        # A child would wait for ever for the threads of GNU's pool, which a fork does not copy. Ended beforehand, they
        # start again on both sides when they are needed. LLVM's and Intel's runtimes see to that themselves.
        soft_pause = 1
        os.register_at_fork(before=functools.partial(openmp.omp_pause_resource_all, soft_pause))
    return [ctypes.cast(f, ctypes.c_void_p).value for f in (getattr(openmp, "GOMP_parallel", 0), *python)]
