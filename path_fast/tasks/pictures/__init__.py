"""Tasks whose puzzles and answers are pictures. Sudoku and CLEVR, whose names are public, lie beside this package."""

from .folder import Pictures

__all__ = ["Pictures"]
