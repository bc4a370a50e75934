"""A child process that runs one job at a time, so that a crash or a hang costs that job alone."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import torch
from tqdm import tqdm

START_SECONDS = 120  # to import PyTorch


class JobError(Exception):
    """It raised, crashed or hung."""


class Worker:
    def __init__(self) -> None:
        self._child: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def run(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._child is None:
            self._start()
        self._pipe.send((function, arguments))
        result, fault, is_broken = self._receive(seconds)
        if is_broken:
            self._kill()
        if fault:
            raise JobError(fault)
        return result

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, torch.get_num_threads()))
        self._child.start()
        theirs.close()
        self._receive(START_SECONDS)

    def _receive(self, seconds: float) -> Any:
        try:
            if self._pipe.poll(seconds):
                return self._pipe.recv()
            cause = f"it gave no answer in {seconds:.0f} s"
        except (EOFError, OSError):
            self._child.join()
            code = self._child.exitcode
            cause = f"it crashed with {signal.Signals(-code).name if code < 0 else f'status {code}'}"
        self._kill()
        raise JobError(cause)

    def _kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._pipe.close()
            self._child = None


def _serve(pipe: Connection, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # standard output is the report's
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    torch.set_num_threads(threads)
    pipe.send(None)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None, False))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {error}".partition("\n")[0], not _gpu_answers()))


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _gpu_answers() -> bool:
    """After a kernel's fault, every later call in the process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
