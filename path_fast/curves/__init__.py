"""`path-fast curves`: accuracy against FLOPs and against seconds, for any model on its own test puzzles."""

from .points import CURVES, Reach
from .subjects import OnDataSet, Solving, Subject
from .sweep import Sweep

__all__ = ["CURVES", "OnDataSet", "Reach", "Solving", "Subject", "Sweep"]
