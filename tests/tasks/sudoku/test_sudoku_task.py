import sys
import types
from importlib.machinery import ModuleSpec

import pytest
import torch

from path_fast.tasks import Data, DataError, Dice, sudoku
from path_fast.tasks.sudoku import _sources

CPU, SYNTHETIC = torch.device("cpu"), Data(synthetic=True)
SMALL = {"puzzles": "generated", "train_size": 3, "test_size": 8}


@pytest.mark.parametrize(("box", "clues"), [((2, 2), 5), ((2, 3), 12), ((3, 3), 40)])
def test_symmetries_keep_the_rules_and_the_clues(box, clues):
    task = sudoku.Sudoku(box=box, clues=clues, **SMALL)
    grids = task.training_grids(SYNTHETIC, CPU)(Dice(64, CPU))
    assert task.scores(grids, grids[:, 1])["puzzle_accuracy"].all()
    assert ((grids[:, 0] > 0).sum(1) == clues).all()
    assert len(grids.unique(dim=0)) > 55


def test_a_true_picture_gets_full_marks_and_a_wrong_cell_fails():
    task = sudoku.Sudoku(clues=40, **SMALL)
    exam, solutions = task.exam(SYNTHETIC, "test"), task.exam_grids(SYNTHETIC, "test")[1][:, 1]
    blank = int((task.exam_grids(SYNTHETIC, "test")[1][0, 0] == 0).int().argmax())
    solutions[0, blank] = solutions[0, blank] % 9 + 1
    scores = exam.mark(torch.arange(8), sudoku.render(solutions))
    assert scores["puzzle_accuracy"].tolist() == [False] + [True] * 7
    assert scores["violations"].tolist() == [3] + [0] * 7
    assert scores["cell_accuracy"].tolist() == pytest.approx([40 / 41] + [1] * 7)


def test_no_training_puzzle_is_a_test_puzzle():
    task = sudoku.Sudoku(puzzles="generated", box=(2, 2), clues=4, train_size=300, test_size=300)
    both = torch.cat([task.exam_grids(SYNTHETIC, split)[1][:, 0] for split in ("train", "test")])
    assert len(both.unique(dim=0)) == 600


def test_a_csv_from_a_spreadsheet_reads_like_a_clean_one(tmp_path):
    grids = torch.stack(sudoku.generate(2, clues=60), dim=1)
    rows = [";".join(map(sudoku.to_text, pair)) for pair in grids]
    (tmp_path / "sudoku").mkdir()
    text = "\r\n".join(["\ufeffMy puzzles;", "", "Question; ANSWER", rows[0], ";", rows[1], ""])
    (tmp_path / "sudoku" / "extreme-train.csv").write_text(text, encoding="utf-8")
    assert torch.equal(_sources.extreme(Data(tmp_path), "train")[1], grids)


def test_a_csv_with_a_wrong_answer_is_refused(tmp_path):
    puzzles, solutions = sudoku.generate(2, clues=60)
    rows = [f"{sudoku.to_text(puzzle)},{sudoku.to_text(solutions[0])}" for puzzle in puzzles]
    (tmp_path / "sudoku").mkdir()
    (tmp_path / "sudoku" / "extreme-train.csv").write_text("\n".join(["question,answer", *rows]))
    with pytest.raises(DataError, match="answer of puzzle 2 does not solve"):
        _sources.extreme(Data(tmp_path), "train")


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the `datasets` package, and serves what a test puts into it."""
    module, served = types.ModuleType("datasets"), {}
    module.__spec__, module.Features, module.Value = ModuleSpec("datasets", None), dict, str
    module.load_dataset = lambda name, split, features: served[name]
    monkeypatch.setitem(sys.modules, "datasets", module)
    return served


def test_other_data_than_expected_fails_its_checksum(hub):
    puzzle, solution = map(sudoku.to_text, sudoku.generate(1, clues=60))
    hub[_sources.EXTREME] = {"question": [puzzle], "answer": [solution]}
    with pytest.raises(DataError, match="its SHA-256 is"):
        _sources.extreme(Data(), "train")


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_checksums_are_those_of_the_public_files(hub, shared, split):
    rows = [line.split(",") for line in (shared / "data" / "sudoku" / f"extreme-{split}.csv").read_text().split()[1:]]
    hub[_sources.EXTREME] = {"question": [row[1] for row in rows], "answer": [row[2] for row in rows]}
    assert torch.equal(_sources.extreme(Data(), split)[1], _sources.extreme(Data(shared / "data"), split)[1])


def test_the_judge_reads_cells_of_eight_pixels():
    task = sudoku.Sudoku(box=(2, 2), clues=8, cell=8, shuffle=False, **SMALL | {"train_size": 1})
    solutions = task.examples(SYNTHETIC, CPU)(Dice(64, CPU)).solutions
    scores = task.exam(SYNTHETIC, "train").mark(torch.zeros(64, dtype=torch.int64), solutions)
    assert scores["cell_accuracy"].mean() > 0.98
