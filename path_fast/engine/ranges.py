"""Named ranges for Nsight. They cost next to nothing unless a profiler is attached."""

import sys
from contextlib import AbstractContextManager, nullcontext

import torch

if sys.platform == "linux":  # as the GPU path is
    import nvtx


def span(name: str) -> AbstractContextManager[object]:
    if sys.platform != "linux" or torch.compiler.is_compiling():
        return nullcontext()
    return nvtx.annotate(name, domain="path_fast")
