"""Solving puzzles: the diffusers pipeline, its thinking schedules and their cost."""

from .pipeline import PaThPipeline, load_pipeline
from .schedule import Adaptive, Schedule, Search
from .steering import Steering

__all__ = ["Adaptive", "PaThPipeline", "Schedule", "Search", "Steering", "load_pipeline"]
