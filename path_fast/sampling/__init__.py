"""Solving puzzles: the diffusers pipeline, its thinking schedules and their cost."""

from .pipeline import PaThPipeline, load_pipeline
from .schedule import Adaptive, Schedule
from .steering import Steering

__all__ = ["Adaptive", "PaThPipeline", "Schedule", "Steering", "load_pipeline"]
