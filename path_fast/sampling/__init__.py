"""A PaTh at work: the diffusers pipeline, its thinking schedules and their cost."""

import importlib
from typing import TYPE_CHECKING, Any

from .schedule import Adaptive, Schedule, Search

if TYPE_CHECKING:
    from .pipeline import PaThPipeline
    from .shipped import load_pipeline
    from .steering import Steering

__all__ = ["Adaptive", "PaThPipeline", "Schedule", "Search", "Steering", "load_pipeline"]
_HOMES = {"PaThPipeline": ".pipeline", "Steering": ".steering", "load_pipeline": ".shipped"}


def __getattr__(name: str) -> Any:
    """These import diffusers, which takes seconds."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
