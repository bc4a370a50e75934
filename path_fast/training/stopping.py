"""The ways in which a run is told to stop. None of them cuts an update in half, or keeps it from being saved."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C, SIGTERM, a closed terminal or a closed pipe. More of them change nothing: torchrun passes them on."""
    stop, numbers = threading.Event(), [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to go on
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers if is_main}
    try:
        with surviving_a_closed_output(stop.set):
            yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def surviving_a_closed_output(then: Callable[[], None] = lambda: None) -> Iterator[None]:
    with redirect_stdout(_Guarded(sys.stdout, then)), redirect_stderr(_Guarded(sys.stderr, then)):
        yield


class _Guarded:
    """A stream whose reader may leave, as `tee` does on Ctrl-C."""

    def __init__(self, stream: TextIO, then: Callable[[], None]) -> None:
        self._stream, self._then = stream, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._then()
            with suppress(OSError):  # or Python's own last flush would fail too, and change the exit status
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
