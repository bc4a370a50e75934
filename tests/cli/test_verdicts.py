"""Every answer of `solve` is right, or says why it is not."""

import json
import subprocess
import sys

import pytest
import torch
from commands import app
from typer.testing import CliRunner

from path_fast.sampling.solve import Solve
from path_fast.tasks import sudoku

(PUZZLE,), (SOLUTION,) = sudoku.generate(1, clues=26, seed=7)
LINE, HOPELESS = sudoku.to_text(PUZZLE), "0" + "23456789" + "0" * 27 + "1" + "0" * 44


def solve(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["solve", *map(str, arguments), "--json", "--device=cpu"], input=stdin)
    return result, [*map(json.loads, result.stdout.splitlines())]


def grids(answers, key):
    return torch.tensor([[*map(int, answer[key])] for answer in answers])


def test_every_count_of_clues_is_solved():
    ranks = (torch.rand(82, 81) - (PUZZLE > 0).float()).argsort().argsort()  # its own clues come first
    puzzles = SOLUTION * (ranks < torch.arange(82)[:, None])
    result, answers = solve(stdin="\n".join(map(sudoku.to_text, puzzles)))
    assert sudoku.is_solved(puzzles, grids(answers, "solution")).all()
    verdicts = [answer["verdict"] for answer in answers]
    assert ({*verdicts[:17]}, {*verdicts[26:]}) == ({"several solutions"}, {"solved"})
    assert "solved 82 of 82" in result.stderr
    assert "(cpu on " in result.stderr


def test_each_verdict_comes_in_its_place_and_holds_up_no_other(tmp_path):
    lines = [HOPELESS, HOPELESS, LINE, "0" * 9 + "55" + "0" * 70, HOPELESS, HOPELESS, "0" * 81]
    result, answers = solve("--batch", 2, "--out", tmp_path, stdin="\n".join(lines))
    verdicts = ["no solution"] * 2 + ["solved", "clues clash"] + ["no solution"] * 2 + ["several solutions"]
    assert [(answer["puzzle"], answer["verdict"]) for answer in answers] == [*zip(lines, verdicts, strict=True)]
    assert (answers[3]["cells"], answers[3]["reason"][:18]) == ([[2, 1], [2, 2]], "5 repeats in row 2")
    for answer in answers:
        assert answer["solved"] or (answer["solution"], answer["steps"]) == (answer["puzzle"], 0)
        assert sudoku.to_text(sudoku.load_judge().read(sudoku.read_picture(answer["picture"]))) == answer["solution"]
    assert (result.exit_code, "line 4: clues clash" in result.stderr) == (2, True)


def test_a_puzzle_without_a_solution_waits_for_no_model():
    command = [sys.executable, "-X", "importtime", "-m", "path_fast", "solve", HOPELESS]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "NOT solved, no solution" in result.stdout
    assert ("torch" in result.stderr, "diffusers" in result.stderr) == (True, False)


def test_a_spent_budget_is_told_from_a_puzzle_without_a_solution():
    _, (answer,) = solve(
        "800000000003600000070090200050007000000045700000100030001000068008500010090000400", "--n-sup=2"
    )
    assert (answer["verdict"], answer["solved"]) == ("budget spent", False)
    assert answer["reason"] == "the model reached no solution in 2 steps, though there is one"


def test_a_grid_that_changes_the_clues_is_not_shown(monkeypatch):
    monkeypatch.setattr(sudoku.Sudoku, "reader", lambda _: lambda _: SOLUTION[None] % 9 + 1)
    assert solve(LINE)[1][0]["solution"] == LINE


def test_a_garbled_digit_is_painted_again(monkeypatch):
    painted, calls = Solve._painted, []

    def garbled_at_first(*arguments):
        calls.append(pictures := painted(*arguments))
        if len(calls) == 1:
            pictures[..., :16, :16] = pictures[..., :16, 16:32]
        return pictures

    monkeypatch.setattr(Solve, "_painted", garbled_at_first)
    assert (solve(LINE)[1][0]["solution"], len(calls)) == (sudoku.to_text(SOLUTION), 2)


@pytest.mark.parametrize(
    "link",
    ["https://example.org/play.html?bd={}", "www.example.org/?s={}&v=2", "example.org/#{}", "http://a.org/p/{}/"],
)
def test_a_link_is_read_for_its_puzzle(link):
    assert solve(link.format(HOPELESS.replace("0", ".")))[1][0]["puzzle"] == HOPELESS


def test_a_link_without_a_puzzle_is_not_followed():
    result, _ = solve("https://example.org/sudoku/today")
    assert (result.exit_code, "links are not opened" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("one-blank.txt", ["solved"]),
        ("clues70.txt", ["solved"] * 20),
        ("typed-misread.txt", ["solved"]),
        ("no-solution.txt", ["no solution"]),
        ("typo.txt", ["no solution"]),
        ("many-solutions.txt", ["several solutions"]),
        ("sadman.sdk", ["solved"]),
        ("qq-solution.txt", ["solved"]),
        ("newline-in-text.csv", ["solved"] * 4),
        ("app-53-digits.png", ["solved"]),
        ("app-pale-lines.png", ["solved"]),
        ("two-grids.png", ["solved"] * 2),
        ("odd-exif.jpg", ["solved"]),
        ("photo.heic", ["solved"]),
    ],
)
def test_known_cases(shared, name, verdicts):
    assert [answer["verdict"] for answer in solve(shared / "cases" / name)[1]] == verdicts


def test_known_pictures(shared):
    cases, photos = shared / "cases", shared / "data" / "sudoku-photos"
    names = ("wrong-entry.png", "app-clash.png", "app-pencil-marks.png", "rotated90.jpg", "photo.pdf")
    result, answers = solve(*(cases / name for name in names), photos / "image10.jpg", photos / "image199.jpg")
    wrong, clash, marked, turned, upright, blurred = answers
    assert ("6 repeats in row 7" in wrong["reason"], "8 repeats in row 9" in clash["reason"]) == (True, True)
    assert [answer["solved"] for answer in answers] == [False, False, True, True, True, True]
    assert (81 - marked["puzzle"].count("0"), turned["puzzle"], blurred["puzzle"][21]) == (24, upright["puzzle"], "8")
    assert "a PDF is not read" in result.stderr
