"""The check of bounded effort, and what is made of cells that are not clear."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from path_fast.tasks import Dice, sudoku
from path_fast.tasks.sudoku._counting import count_solutions
from path_fast.tasks.sudoku._geometry import shuffled, units
from path_fast.tasks.sudoku.reading import Reading
from path_fast.tasks.sudoku.verdict import verdict_on

(PUZZLE,), (SOLUTION,) = sudoku.generate(1, clues=30, seed=4)
CLUES, BLANKS = (PUZZLE > 0).nonzero().flatten().tolist(), (PUZZLE == 0).nonzero().flatten().tolist()
HARD = sudoku.parse_puzzles("800000000003600000070090200050007000000045700000100030001000068008500010090000400")[0]


def all_small_grids():
    grids = torch.zeros(1, 16, dtype=torch.int64)
    for cell in range(16):
        grids = torch.cat([grids.index_fill(1, torch.tensor(cell), digit) for digit in range(1, 5)])
        grids = grids[F.one_hot(grids[:, units((2, 2))], 5)[..., 1:].sum(2).amax((1, 2)) < 2]
    return grids


SMALL = all_small_grids()


@settings(max_examples=300, deadline=None)
@given(st.dictionaries(st.integers(0, 15), st.integers(1, 4), max_size=7))
def test_the_count_is_that_of_all_288_small_grids(clues):
    fitting = (SMALL[:, [*clues]] == torch.tensor([*clues.values()])).all(1)
    assert count_solutions([clues.get(cell, 0) for cell in range(16)], (2, 2)) == min(2, fitting.sum())
    assert len(SMALL) == 288


def test_a_contradiction_in_a_corner_of_a_sparse_grid_takes_few_nodes():
    """Three digits have two cells left in the first box."""
    puzzle = sudoku.parse_puzzles(f"000123000{'0' * 8}0400000000" + "010000000020000000030000000" + "0" * 27)
    puzzle[0, 11] = 5
    for each in shuffled(puzzle.expand(30, 1, 81), (3, 3), Dice(30, torch.device("cpu")))[:, 0]:
        assert count_solutions(each.tolist(), most_nodes=1000) == 0


def test_the_check_keeps_to_its_bound_and_says_when_that_left_it_open():
    assert (count_solutions(HARD.tolist()), count_solutions(HARD.tolist(), most_nodes=5)) == (1, None)
    reading = Reading.typed(HARD)._replace(solutions=None)
    assert "not settled" in verdict_on(reading, sudoku.propagate_and_search(HARD[None]).grids[0]).reason


def seen(puzzle=PUZZLE, **odds):
    """As `c12={3: 0.1}`: the digit 3 has those odds against the puzzle's own in cell 12."""
    logits = 20.0 * F.one_hot(puzzle, 10)
    for name, others in odds.items():
        for digit, each in others.items():
            logits[int(name[1:]), digit] = 20 + torch.tensor(each).log()
    return Reading.seen(logits)


def with_digit(cell, digit, puzzle=PUZZLE):
    return puzzle.index_fill(0, torch.tensor(cell), digit)


FIRST, SECOND = next(pair for pair in itertools.pairwise(CLUES) if pair[0] // 9 == pair[1] // 9)
RIGHT, CLASHING = int(PUZZLE[FIRST]), with_digit(FIRST, PUZZLE[SECOND])


def test_an_unclear_clue_is_read_again_and_listed():
    reading = seen(CLASHING, **{f"c{FIRST}": {RIGHT: 0.1}})
    verdict = verdict_on(reading, SOLUTION)
    assert (verdict.name, verdict.cells, reading.clues.tolist()) == ("solved", (FIRST,), PUZZLE.tolist())
    assert f"looks most like {int(PUZZLE[SECOND])}, but only {RIGHT} fits" in verdict.reason


@pytest.mark.parametrize("odds", [{RIGHT: 0.001}, {0: 0.1}])
def test_a_clear_clue_is_never_overridden_and_its_clash_is_placed(odds):
    reading = seen(CLASHING, **{f"c{FIRST}": odds})
    verdict = verdict_on(reading)
    assert (verdict.name, reading.is_worth_solving, reading.clues.tolist()) == ("clues clash", False, CLASHING.tolist())
    assert {FIRST, SECOND} <= {*verdict.cells}


def test_a_clash_that_rests_on_an_unclear_clue_is_not_asserted():
    other = next(digit for digit in range(1, 10) if count_solutions(with_digit(FIRST, digit).tolist()) == 0)
    verdict = verdict_on(seen(CLASHING, **{f"c{FIRST}": {other: 0.5, other % 9 + 1: 1e-9}}))
    assert (verdict.name, verdict.cells) == ("clue unclear", (FIRST,))


def test_two_readings_with_a_solution_each_are_not_guessed_between():
    changes = ((cell, digit) for cell in CLUES for digit in range(1, 10) if digit != PUZZLE[cell])
    cell, digit = next(each for each in changes if count_solutions(with_digit(*each).tolist()) == 1)
    verdict = verdict_on(seen(**{f"c{cell}": {digit: 0.3}}), SOLUTION)
    assert (verdict.name, verdict.solved, verdict.cells) == ("clue unclear", False, (cell,))


def test_a_doubt_that_changes_no_answer_is_no_reason():
    verdict = verdict_on(seen(**{f"c{BLANKS[0]}": {int(SOLUTION[BLANKS[0]]): 0.9}}), SOLUTION)
    assert (verdict.name, verdict.cells) == ("solved", ())


def test_a_grid_of_nothing_but_doubts_is_given_up():
    assert verdict_on(Reading.seen(torch.rand(81, 10))).name == "clue unclear"
