import pytest
import torch

from path_fast.tasks import Data, Dice
from path_fast.tasks.symbols.maze_symbols import OPEN, PATH, WALL, MazeSymbols, _mazes


@pytest.mark.parametrize("source", ["made up", "public"])
def test_the_true_path_gets_full_marks_and_one_error_fails(source, request):
    data = Data(synthetic=True) if source == "made up" else Data(request.getfixturevalue("shared") / "data")
    answers = _mazes(data, "test")[1][:4, 1].flatten(1).long()
    for answer, (old, new) in zip(answers[1:], ((PATH, OPEN), (WALL, PATH), (OPEN, PATH)), strict=True):
        answer[(answer == old).nonzero()[0]] = new
    marks = MazeSymbols().exam(data, "test").mark(torch.arange(4), answers)
    assert marks["puzzle_accuracy"].tolist() == marks["shortest_path_accuracy"].tolist() == [True, False, False, False]
    assert marks["violations"].tolist() == [0, 1, 1, 0]


def test_a_maze_and_its_path_turn_together():
    cpu = torch.device("cpu")
    puzzles, solutions = MazeSymbols().examples(Data(synthetic=True), cpu)(Dice(400, cpu))
    assert torch.equal(solutions.masked_fill(solutions == PATH, OPEN), puzzles)
    assert len(puzzles.unique(dim=0)) == 4 * 8
