import itertools
import json

import pytest
import torch
from commands import app
from PIL import Image
from typer.testing import CliRunner

from path_fast.tasks import Data, Dice
from path_fast.tasks.symbols.marupeke import Marupeke
from path_fast.tasks.symbols.marupeke._generator import GRADES, generate
from path_fast.tasks.symbols.marupeke._rules import BLACK, EMPTY, MARK_O, MARK_X, triples


def solutions_by_trying_all(puzzle):
    empty = puzzle == EMPTY
    count = int(empty.sum())
    grids = puzzle.to(torch.uint8).repeat(2**count, 1, 1)
    grids[:, empty] = (MARK_O + (torch.arange(2**count)[:, None] >> torch.arange(count) & 1)).to(torch.uint8)
    return grids[triples(grids) == 0]


def forced(puzzle):
    """The grid after marking, again and again, each cell in which the other mark would make three."""
    grid = puzzle.clone()
    while True:
        before = grid.clone()
        for (row, column), mark in itertools.product((grid == EMPTY).nonzero().tolist(), (MARK_O, MARK_X)):
            trial = grid.clone()
            trial[row, column] = mark
            if triples(trial[None]):
                grid[row, column] = MARK_O + MARK_X - mark
        if torch.equal(grid, before):
            return grid


@pytest.mark.parametrize("cells", [(0, 1, 2), (1, 6, 11), (12, 18, 24), (4, 8, 12)])
def test_three_in_any_line_break_the_rule_unless_one_is_black(cells):
    grid = torch.full((25,), EMPTY).index_fill(0, torch.tensor(cells), MARK_X)
    assert triples(grid.view(1, 5, 5)) == 1
    grid[cells[1]] = BLACK
    assert triples(grid.view(1, 5, 5)) == 0


def test_lines_do_not_wrap_round_and_black_cells_are_no_marks():
    grid = torch.full((25,), BLACK).index_fill(0, torch.tensor([3, 4, 5]), MARK_O)
    assert triples(grid.view(1, 5, 5)) == 0


def test_every_puzzle_has_exactly_its_one_solution():
    small = [pair for pair in generate(24, side=5) if (pair[0] == EMPTY).sum() <= 15]
    assert len(small) >= 8
    for puzzle, solution in small:
        assert solutions_by_trying_all(puzzle).tolist() == [solution.tolist()]


@pytest.mark.parametrize("grade", GRADES)
def test_only_easy_puzzles_fall_to_the_direct_rule(grade):
    for puzzle, solution in generate(3, 6, [grade]):
        assert torch.equal(forced(puzzle), solution) == (grade == "easy")


def test_training_examples_and_marks():
    task = Marupeke(train_size=4, test_size=3)
    puzzles, solutions = task.examples(Data(), torch.device("cpu"))(Dice(32, torch.device("cpu")))
    assert not triples(solutions.view(-1, 8, 8)).any()
    assert ((puzzles == EMPTY) | (puzzles == solutions)).all()

    exam, (puzzles, answers) = task.exam(Data(), "test"), generate(3, 8, task.test_grades, "test").flatten(2).unbind(1)
    assert exam.mark(torch.arange(3), answers)["puzzle_accuracy"].all()
    answers[0, (puzzles[0] == EMPTY).nonzero()[0]] ^= 1  # the other mark
    answers[1, (puzzles[1] == EMPTY).nonzero()[0]] = EMPTY
    answers[2] = torch.where(answers[2] > EMPTY, answers[2] ^ 1, BLACK)  # obeys the rule, but not the clues
    assert not exam.mark(torch.arange(3), answers)["puzzle_accuracy"].any()


def test_the_portrait_has_a_frame_for_each_step_and_replaces_no_file(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    run("train", "eqr-marupeke", "--smoke", "--set", "task.side=5", "--out", tmp_path / "run")
    command = ("portrait", tmp_path / "run", "--out", tmp_path / "out.gif", "--steps", 3, "--starts", 2)
    assert run(*command).exit_code == 0
    with Image.open(tmp_path / "out.gif") as animation:
        assert animation.n_frames == 3
    assert "exists already" in run(*command).stderr

    marks = json.loads(run("eval", tmp_path / "run", "--breadth", 3, "--check", "--json").stdout)["metrics"]
    assert marks["rule_checked_accuracy"]["value"] >= marks["voted_accuracy"]["value"]
    assert "rule checked" not in run("eval", tmp_path / "run", "--breadth", 3).stdout
