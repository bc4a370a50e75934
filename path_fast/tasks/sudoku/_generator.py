"""Random puzzles with one solution. The search here proves uniqueness; it never answers for a model."""

import random

import torch
from torch import Tensor

# Removing clues at random seldom gets this far: a puzzle of 22 clues already takes about a second of retries.
_MIN_CLUES = 22
_ALL_DIGITS = 0b111_111_111
_UNITS_OF = [(cell // 9, 9 + cell % 9, 18 + cell // 27 * 3 + cell % 9 // 3) for cell in range(81)]


def generate(count: int, clues: int = 32, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Puzzles with exactly `clues` clues and one solution, and those solutions: (count, 81) each.

    A seed fixes the sequence, so a larger `count` starts with the same puzzles.
    """
    if count < 0:
        raise ValueError(f"count must not be negative, got {count}")
    if clues not in range(_MIN_CLUES, 82):
        raise ValueError(f"the generator reaches {_MIN_CLUES} to 81 clues, got {clues}")
    rng = random.Random(str(seed))  # An int would lose its sign.
    puzzles: list[list[int]] = []
    solutions: list[list[int]] = []
    while len(puzzles) < count:
        solution = _random_solution(rng)
        if puzzle := _remove_clues(solution, clues, rng):
            puzzles.append([bit.bit_length() for bit in puzzle])
            solutions.append([bit.bit_length() for bit in solution])
    return (
        torch.tensor(puzzles, dtype=torch.int64).view(count, 81),
        torch.tensor(solutions, dtype=torch.int64).view(count, 81),
    )


class _Board:
    """A grid under search. Digit d is the bit 1 << (d - 1), and a blank is 0."""

    def __init__(self, cells: list[int]) -> None:
        self.cells = [0] * 81
        self.used = [0] * 27
        for cell, bit in enumerate(cells):
            self.toggle(cell, bit)

    def toggle(self, cell: int, bit: int) -> None:
        self.cells[cell] ^= bit
        for unit in _UNITS_OF[cell]:
            self.used[unit] ^= bit

    def options(self, cell: int) -> int:
        row, column, box = _UNITS_OF[cell]
        return _ALL_DIGITS & ~(self.used[row] | self.used[column] | self.used[box])

    def complete(self, blanks: list[int], cell: int, options: int, rng: random.Random | None = None) -> list[int]:
        """A full grid with one of `options` in `cell` and `blanks` filled, or []. Leaves the board as it was."""
        bits = [1 << shift for shift in range(9) if options >> shift & 1]
        if rng:
            rng.shuffle(bits)
        for bit in bits:
            self.toggle(cell, bit)
            if blanks:
                index, next_options = self._most_constrained(blanks)
                found = self.complete(blanks[:index] + blanks[index + 1 :], blanks[index], next_options, rng)
            else:
                found = self.cells.copy()
            self.toggle(cell, bit)
            if found:
                return found
        return []

    def _most_constrained(self, blanks: list[int]) -> tuple[int, int]:
        best, fewest = (0, 0), 10
        for index, cell in enumerate(blanks):
            options = self.options(cell)
            if (count := options.bit_count()) < fewest:
                best, fewest = (index, options), count
                if count <= 1:
                    break
        return best


def _random_solution(rng: random.Random) -> list[int]:
    return _Board([0] * 81).complete(list(range(1, 81)), 0, _ALL_DIGITS, rng)


def _remove_clues(solution: list[int], clues: int, rng: random.Random) -> list[int]:
    """The puzzle left by removing clues in random order, or [] if too many of them are needed."""
    board = _Board(solution)
    blanks: list[int] = []
    for cell in rng.sample(range(81), 81):
        if len(blanks) == 81 - clues:
            break
        board.toggle(cell, solution[cell])
        # The puzzle had one solution, so a second one must differ in this cell.
        if board.complete(blanks, cell, board.options(cell) & ~solution[cell]):
            board.toggle(cell, solution[cell])
        else:
            blanks.append(cell)
    return board.cells if len(blanks) == 81 - clues else []
