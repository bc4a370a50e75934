from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from path_fast.tasks.sudoku import generate, is_solved, read_puzzles, to_text, violations

UNITS = (
    [[9 * row + column for column in range(9)] for row in range(9)]
    + [[9 * row + column for row in range(9)] for column in range(9)]
    + [[27 * (box // 3) + 3 * (box % 3) + 9 * (k // 3) + k % 3 for k in range(9)] for box in range(9)]
)
PEERS = [{peer for unit in UNITS if cell in unit for peer in unit} for cell in range(81)]
DIGITS = set(range(1, 10))


def count_solutions(grid):
    options = [(DIGITS - {grid[peer] for peer in PEERS[cell]}, cell) for cell in range(81) if not grid[cell]]
    if not options:
        return 1
    digits, cell = min(options, key=lambda option: len(option[0]))
    return sum(count_solutions([*grid[:cell], digit, *grid[cell + 1 :]]) for digit in digits)


@pytest.mark.parametrize("clues", [25, 32, 60, 81])
def test_puzzles_have_the_clues_asked_for_and_one_solution(clues):
    puzzles, solutions = generate(4, clues, seed=1)
    assert puzzles.dtype == solutions.dtype == torch.int64
    assert (puzzles > 0).sum(dim=1).tolist() == [clues] * 4
    assert is_solved(puzzles, solutions).all()
    assert [count_solutions(puzzle) for puzzle in puzzles.tolist()] == [1] * 4


def test_seeds():
    assert torch.equal(generate(3, seed=7)[0][:2], generate(2, seed=7)[0])
    assert len({to_text(grid) for seed in (-1, 0, 1) for grid in generate(3, seed=seed)[1]}) == 9


def test_examples_are_the_first_generated_puzzles():
    assert torch.equal(read_puzzles(Path(__file__).parents[3] / "examples/puzzles.txt"), generate(4)[0])


def test_no_puzzles():
    puzzles, solutions = generate(0)
    assert puzzles.shape == (0, 81)
    assert is_solved(puzzles, solutions).shape == (0,)


@pytest.mark.parametrize(("count", "clues"), [(1, 17), (1, 82), (1, 30.5), (-1, 32)])
def test_unreachable_requests(count, clues):
    with pytest.raises(ValueError, match=r"22 to 81|negative"):
        generate(count, clues)


@settings(deadline=None)
@given(st.dictionaries(st.integers(0, 80), st.integers(0, 9)))
def test_violations_counts_broken_units(changes):
    grid = generate(1, 81)[1]
    for cell, digit in changes.items():
        grid[0, cell] = digit
    assert violations(grid).tolist() == [sum(set(grid[0, unit].tolist()) != DIGITS for unit in UNITS)]


def test_solved_needs_the_rules_and_the_clues():
    puzzle, solution = generate(1)
    relabelled = solution % 9 + 1
    assert violations(relabelled).item() == 0
    assert is_solved(puzzle.expand(3, 81), torch.cat([solution, relabelled, puzzle])).tolist() == [True, False, False]


@pytest.mark.parametrize("grids", [torch.ones(81).long(), torch.ones(1, 81), torch.full((1, 81), -1)])
def test_malformed_grids(grids):
    with pytest.raises(ValueError, match="grid"):
        violations(grids)
