"""MNIST Sudoku. Grids are int64 CPU tensors (n, 81), row by row, with 0 for a blank."""

from ._classical import propagate_and_search
from ._generator import generate
from ._geometry import Box as Box
from ._glyphs import load_glyphs, render, typical_glyphs
from ._judge import Judge, load_judge
from ._pictures import read_picture, write_picture
from ._reader import parse_puzzles, read_puzzles, stream_puzzles
from ._rules import PuzzleError, is_solved, to_text, violations
from ._task import Sudoku

__all__ = [
    "Judge",
    "PuzzleError",
    "Sudoku",
    "generate",
    "is_solved",
    "load_glyphs",
    "load_judge",
    "parse_puzzles",
    "propagate_and_search",
    "read_picture",
    "read_puzzles",
    "render",
    "stream_puzzles",
    "to_text",
    "typical_glyphs",
    "violations",
    "write_picture",
]
