"""AMAZE's mazes: draw the way from the red disc to the red cross."""

from ._task import Maze

__all__ = ["Maze"]
