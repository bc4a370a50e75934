"""Recursive reasoners on fused kernels, for CPUs and GPUs."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import reference, tasks
    from .engine import BackendError, KernelMismatchError, SlowPathWarning, Thinker
    from .interop import (
        TRM,
        CheckpointError,
        PatchError,
        PatchReport,
        SpatialTRM,
        export_checkpoint,
        load_checkpoint,
        patch,
        unpatch,
    )
    from .sampling import Adaptive, PaThPipeline, Schedule, Search, load_pipeline
    from .solver import Answer, Solver, load

# Python that is started in a checkout imports this copy, whatever is installed. There kernels/ lies beside the package.
if not Path(__file__).with_name("kernels").exists():
    __path__.append(str(Path(__file__).parents[1]))

__version__ = "0.2.0"
__all__ = [
    "TRM",
    "Adaptive",
    "Answer",
    "BackendError",
    "CheckpointError",
    "KernelMismatchError",
    "PaThPipeline",
    "PatchError",
    "PatchReport",
    "Schedule",
    "Search",
    "SlowPathWarning",
    "Solver",
    "SpatialTRM",
    "Thinker",
    "export_checkpoint",
    "load",
    "load_checkpoint",
    "load_pipeline",
    "patch",
    "reference",
    "tasks",
    "unpatch",
]


def __getattr__(name: str) -> Any:
    """PyTorch and diffusers each take seconds to import, so a name costs only the layers that it needs."""
    if name in ("reference", "tasks", "sampling"):
        return importlib.import_module(f".{name}", __name__)
    for layer in ("engine", "interop", "sampling", "solver") if name in __all__ else ():
        if name in (module := importlib.import_module(f".{layer}", __name__)).__all__:
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
