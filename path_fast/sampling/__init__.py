"""Solving puzzles: the diffusers pipeline, its thinking schedules and their cost."""

from .pipeline import PaThPipeline
from .schedule import Adaptive, Schedule, Search
from .shipped import load_pipeline
from .steering import Steering

__all__ = ["Adaptive", "PaThPipeline", "Schedule", "Search", "Steering", "load_pipeline"]
