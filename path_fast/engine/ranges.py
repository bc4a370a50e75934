"""Named ranges for Nsight. They cost next to nothing unless a profiler is attached."""

from contextlib import AbstractContextManager

import nvtx


def span(name: str) -> AbstractContextManager[object]:
    return nvtx.annotate(name, domain="path_fast")
