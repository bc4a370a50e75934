"""How far a piece of work raises the process's resident memory. It takes Linux and glibc."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def with_peak_mib(work: Callable[[], Result]) -> tuple[Result, int | None]:
    if not (reset := Path("/proc/self/clear_refs")).exists():
        return work(), None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the work would find memory that is resident already
    reset.write_text("5")  # the high-water mark falls to the present
    before, result = _high_water_kib(), work()
    return result, (_high_water_kib() - before) >> 10


def _high_water_kib() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
