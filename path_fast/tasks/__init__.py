"""The puzzles that PaTh solves, one package each."""

from path_fast.tasks import sudoku

__all__ = ["sudoku"]
