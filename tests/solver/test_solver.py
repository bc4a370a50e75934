import itertools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import path_fast
from path_fast._shipped import ASSETS
from path_fast.tasks import Data, DataError, sudoku

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PUZZLES, SOLUTIONS = sudoku.generate(7, clues=26, seed=3)
TEXTS = [*map(sudoku.to_text, PUZZLES)]
HARD = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"
HARDER = "100007090030020008009600500005300900010080002600004000300000010040000007007000300"
CLASH = "55" + "0" * 79


@pytest.fixture(scope="module")
def solver():
    return path_fast.load(device="cpu")


def outcome(answer):
    return answer.grid.tolist(), answer.cost, answer.picture.tobytes()


def test_it_takes_a_puzzle_in_any_form(solver, tmp_path):
    grid, text = PUZZLES[0], TEXTS[0]
    (file := tmp_path / "one.txt").write_text(text)
    rows = "Monday's puzzle\n" + "\n".join(text[start : start + 9] for start in range(0, 81, 9))
    drawing = sudoku.render(grid[None], glyphs=sudoku.typical_glyphs())
    sudoku.write_picture(drawing[0], picture := tmp_path / "one.png")
    forms = [text, rows, file, str(file), grid, grid.view(9, 9).numpy(), grid.view(9, 9).tolist(), grid.tolist()]
    forms += [rows.splitlines()[1:], [digit or None for digit in grid.tolist()]]
    forms += [np.asarray(Image.open(picture).convert("RGB"))]
    forms += [picture, Image.open(picture), Image.open(picture).resize((432, 432), Image.Resampling.NEAREST), drawing]
    first, *others = map(solver, forms)
    assert first.solved
    assert torch.equal(first.grid, SOLUTIONS[0])
    assert all(outcome(each) == outcome(first) for each in others)


def test_an_answer_tells_its_verdict_and_cost_and_shows_its_picture(solver):
    answer = solver(HARD)
    assert (answer.verdict.name, answer.picture.size, len(str(answer).splitlines())) == ("solved", (144, 144), 11)
    assert answer.cost.guesses > 0
    assert answer.cost.flops == answer.cost.steps * solver.answerers[0].step_flops
    assert answer._repr_png_().startswith(b"\x89PNG")
    assert outcome(pickle.loads(pickle.dumps(answer))) == outcome(answer)
    assert solver.answerers[0].thinker.last_backend.name == "cpu"


def test_an_answer_follows_the_seed_and_not_its_neighbours(solver):
    texts = [HARD, *TEXTS, CLASH, HARDER]
    together = [*map(outcome, solver.solve(texts))]
    assert together == [outcome(solver(text)) for text in texts]
    assert together[::-1] == [*map(outcome, path_fast.load(device="cpu", batch=3).solve(reversed(texts)))]
    assert outcome(path_fast.load(device="cpu", seed=1)(HARD))[2] != together[0][2]


def test_an_endless_stream_is_answered_as_it_goes_and_the_callers_dice_stay(solver):
    before = torch.get_rng_state()
    answers = list(itertools.islice(solver.solve(itertools.cycle(TEXTS)), 20))
    assert [(answer.number, answer.solved) for answer in answers] == [(n, True) for n in range(1, 21)]
    assert torch.equal(before, torch.get_rng_state())


def test_a_fault_is_raised_after_the_answers_before_it_unless_somebody_listens(solver, tmp_path):
    sources, faults = (*TEXTS[:3], tmp_path / "none.txt", TEXTS[3]), []
    answers = solver.solve(*sources)
    assert [next(answers).solved for _ in range(3)] == [True] * 3
    with pytest.raises(sudoku.PuzzleError, match=r"none\.txt"):
        next(answers)
    assert (len([*solver.solve(*sources, on_fault=faults.append)]), len(faults)) == (4, 1)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (TEXTS[:2], "several puzzles"),
        ([], "no puzzle"),
        ([[1, 2], [3]], "rows of one length"),
        ([1] * 80, "grids of 81"),
        ([10] + [0] * 80, "digits 1 to 9"),
        (PUZZLES[0].float(), "whole numbers"),
        (torch.full((1, 144, 144), 255.0), r"\[0, 1\]"),
        (Image.new("L", (300, 200)), "blank"),
        (b"123", "this is a bytes"),
    ],
)
def test_what_is_not_one_puzzle_is_refused(solver, given, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        solver(given)


def test_its_effort_can_change_and_a_wrong_one_is_named(solver):
    short = solver.using(n_sup=3).using(guidance=1)(HARD)
    assert (short.verdict.name, short.cost.steps, solver(HARD).solved) == ("budget spent", 3, True)
    with pytest.raises(TypeError, match="takes no budget"):
        path_fast.load(budget=3)
    with pytest.raises(ValueError, match=r"effort\.n_sup"):
        path_fast.load(n_sup=0)


def test_a_picture_task_is_painted_in_the_puzzles_size_and_not_called_solved():
    mazes, maze = path_fast.load("maze-mini", "cpu"), Image.open(EXAMPLES / "maze.png").resize((333, 333))
    answer = mazes(maze)
    assert (answer.picture.size, answer.grid, answer.solved, answer.verdict.name) == (maze.size, None, None, "painted")
    with pytest.raises(DataError, match="unlike"):
        mazes(Image.new("RGB", (50, 50), "grey"))


def test_a_symbolic_task_takes_and_gives_tokens():
    marupeke = path_fast.load("marupeke-mini", "cpu", overrides=["task.test_size=4"])
    exam = marupeke.task.exam(Data(synthetic=True), "test")
    grids = torch.stack([answer.grid for answer in marupeke.solve(map(exam.puzzle, range(4)))])
    assert exam.mark(torch.arange(4), grids)["puzzle_accuracy"].sum() >= 2


def test_a_shipped_model_imports_neither_diffusers_nor_training():
    program = f"""
import sys, path_fast
assert path_fast.load(device="cpu")({HARD!r}).solved
path_fast.load("maze-mini", "cpu")({str(EXAMPLES / "maze.png")!r})
path_fast.load("sudoku-path", "cpu", n_sup=1)({HARD!r})
print(*sys.modules.keys() & ["diffusers", "torch._dynamo", "path_fast.training", "path_fast.solver"])
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["path_fast.solver"]


@pytest.mark.slow
def test_a_script_that_evaluates_needs_no_main_guard(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path))
    (script := tmp_path / "script.py").write_text(
        "import path_fast\n"
        "print(path_fast.load('maze-mini', 'cpu', overrides=['task.test_size=101']).evaluate(limit=2)['evaluated'])"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "2\n"


def printed_by(processes, *arguments):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launcher * (processes > 1), "-m", "path_fast", *map(str, arguments), "--device=cpu"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.mark.slow
def test_two_processes_solve_a_file_as_one_does(tmp_path):
    unsolvable = "12345678" + "0" * 9 + "9" + "0" * 63
    (file := tmp_path / "puzzles.txt").write_text("\n".join([HARD, *TEXTS, unsolvable, HARDER, *TEXTS]))
    one, two = (printed_by(n, "solve", file, "--json", "--out", tmp_path / "out") for n in (1, 2))
    assert one == two
    assert [json.loads(line)["solved"] for line in two.splitlines()] == [n != 8 for n in range(17)]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["maze-mini", "marupeke-mini"])
def test_two_processes_mark_as_one_does(model):
    arguments = ("eval", ASSETS / model, "--json", "--limit=22", "--batch=4", "--set=task.test_size=22")
    one, two = (json.loads(printed_by(n, *arguments)) | {"seconds": 0} for n in (1, 2))
    assert one == two
    assert two["evaluated"] == 22
