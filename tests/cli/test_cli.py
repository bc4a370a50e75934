import json
import re
import socket
import subprocess
import sys

import pytest
import torch
from commands import app
from small_model import small_model
from typer.testing import CliRunner

import path_fast
from path_fast.engine.backends import Options, Request, choose
from path_fast.kernels.cpu import library
from path_fast.tasks import sudoku

PUZZLES, SOLUTIONS = sudoku.generate(2, seed=0)
LINES = [sudoku.to_text(puzzle) for puzzle in PUZZLES]
BRIEF = ["--n-sup", "1", "--steps", "1", "--guidance", "1", "--json", "--device", "cpu"]


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin)


def records(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.slow
def test_the_shipped_model_solves_a_puzzle_and_saves_its_picture(tmp_path):
    command = [sys.executable, "-m", "path_fast", "solve", LINES[0].replace("0", "."), "--json", "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    (picture,) = tmp_path.iterdir()
    solution = sudoku.to_text(SOLUTIONS[0])
    record = json.loads(result.stdout)
    assert record.pop("flops") > record.pop("steps") > record.pop("guesses")
    assert record == {
        "puzzle": LINES[0],
        "solution": solution,
        "solved": True,
        "verdict": "solved",
        "reason": "the grid keeps the clues and the rules, and no other does",
        "cells": [],
        "picture": str(picture),
    }
    assert sudoku.to_text(sudoku.load_judge().read(sudoku.read_picture(picture))) == solution
    assert "solved 1 of 1" in result.stderr


def test_a_file_and_standard_input_give_the_same_answers_in_order(tmp_path):
    (tmp_path / "two.txt").write_text("\n".join(LINES))
    from_file = records(run("solve", tmp_path / "two.txt", *BRIEF))
    assert [record["puzzle"] for record in from_file] == LINES
    assert records(run("solve", "-", *BRIEF, "--batch", 1, stdin="\n".join(LINES[::-1]))) == from_file[::-1]
    assert records(run("solve", *BRIEF, "--limit", 1, stdin="\n".join(LINES))) == from_file[:1]


@pytest.mark.slow
def test_an_adaptive_stream_over_two_devices_keeps_the_order():
    lines = [LINES[0], LINES[1], LINES[0]]
    arguments = [*BRIEF[:-2], "--devices", "cpu,cpu", "--batch", 1, "--schedule", "adaptive"]
    first, second, third = records(run("solve", *arguments, stdin="\n".join(lines)))
    assert (first["puzzle"], second["puzzle"], first["steps"], third) == (LINES[0], LINES[1], 1, first)


def test_a_search_reports_what_it_spent():
    (record,) = records(run("solve", LINES[0], "--json", "--model=sudoku-path", "--schedule", "search", "--n-sup", 1))
    assert (record["steps"], record["guesses"]) == (1, 0)
    assert record["flops"] == pytest.approx(23.7e9, rel=0.01)


def test_a_picture_is_a_puzzle(tmp_path):
    sudoku.write_picture(sudoku.render(PUZZLES[:1])[0], tmp_path / "puzzle.PNG")
    assert records(run("solve", tmp_path / "puzzle.PNG", *BRIEF, "--sampler", "ddpm"))[0]["puzzle"] == LINES[0]


def test_a_valid_grid_that_drops_the_clues_is_not_solved(monkeypatch):
    monkeypatch.setattr(sudoku.Sudoku, "reader", lambda _: lambda _: SOLUTIONS[1:])
    assert records(run("solve", LINES[0], *BRIEF))[0]["solved"] is False
    assert "puzzle 1: NOT solved" in run("solve", LINES[0], *BRIEF[:6]).stdout


def test_a_second_run_replaces_no_picture(tmp_path):
    for seed in (0, 1):
        records(run("solve", LINES[0], "--json", "--out", tmp_path, "--seed", seed))
    assert len(list(tmp_path.glob("0001-*.png"))) == 2


def assert_refused(result, message):
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.strip().splitlines()) == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"), [("", "line 1: no puzzle found"), (f"\n{LINES[1][:-1]}\n{LINES[0]}", "line 2: 80 cells")]
)
def test_a_bad_file_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "bad.txt").write_text(text)
    assert_refused(run("solve", tmp_path / "bad.txt"), f"bad.txt, {message}")
    assert_refused(run("solve", stdin=text), message)


@pytest.mark.parametrize("flags", [[], ["--devices", "cpu,cpu", "--schedule", "quick", "--n-sup", 1, "--steps", 1]])
def test_a_bad_row_loses_none_of_the_answers_before_it(flags):
    result = run("solve", "--json", *flags, stdin="\n".join([*LINES, LINES[0], LINES[1][:-1], LINES[1]]))
    assert [json.loads(line)["puzzle"] for line in result.stdout.splitlines()] == [*LINES, LINES[0]]
    assert (result.exit_code, "line 4" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "missing.txt: No such file"),
        (["missing.png"], "missing.png: No such file"),
        ([LINES[0][:-1]], "the argument, line 1: 80 cells"),
        ([LINES[0], "--device", "cuda:99"], "--device cuda:99"),
        ([LINES[0], "--device", "abacus"], "--device abacus"),
        ([LINES[0], "--model", "nowhere"], "nowhere: there is no such file"),
        ([LINES[0], "--steps", "101"], "at most 100"),
        ([LINES[0], "--backend", "cuda", "--device", "cpu"], "backend 'cuda' cannot run"),
        ([LINES[0], "--fp8", "all", "--device", "cpu"], "FP8 needs the cuda backend"),
        ([LINES[0], "--out", __file__], "--out"),
        ([LINES[0], "--breadth", 10**10, "--device", "cpu"], "out of memory: take a smaller batch"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    assert_refused(run("solve", *arguments), message)


def test_a_model_that_does_not_fit_or_is_damaged_is_refused(tmp_path):
    small_model().save_pretrained(tmp_path)
    assert_refused(run("solve", LINES[0], "--model", tmp_path), "whose puzzles are not Sudoku")
    weights = tmp_path / "steering" / "diffusion_pytorch_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert_refused(run("solve", LINES[0], "--model", tmp_path), str(tmp_path))


@pytest.mark.parametrize(("model", "precision"), [([], "fp32"), (["--model=sudoku-path"], "int8")])
def test_the_shipped_models_solve_on_the_cpu_engine_by_default(model, precision):
    result = run("solve", "--json", "--device", "cpu", *model, stdin="\n".join(LINES))
    assert [json.loads(line)["solution"] for line in result.stdout.splitlines()] == [*map(sudoku.to_text, SOLUTIONS)]
    assert re.fullmatch(rf"solved 2 of 2 in [\d.]+ s \(cpu on \S+ kernels in {precision}\)\n", result.stderr)


SMALL = "0020000400003100"


@pytest.mark.parametrize(
    "text",
    [
        SMALL,
        "Puzzle 1\n. . | 2 .\n. . | . 4\n----+----\n. . | . .\n3 1 | . .\n",
        "\ufeff;;2;\r\n;;;4\r\n;;;\r\n3;1;;\r\n",
        f"quiz,answer\n{SMALL},1423231442313142",
    ],
)
def test_the_small_model_solves_its_small_puzzles_however_they_are_saved(tmp_path, text):
    (tmp_path / "small.csv").write_text(text, newline="")
    (record,) = records(run("solve", tmp_path / "small.csv", "--model=sudoku-mini", "--json", "--out", tmp_path))
    assert (record["puzzle"], record["solved"]) == (SMALL, True)


@pytest.mark.parametrize(("text", "message"), [(LINES[0], "takes 4 × 4"), ("0020", "incomplete")])
def test_what_is_no_small_puzzle_is_refused(text, message):
    assert_refused(run("solve", "--model=sudoku-mini", stdin=text), message)


def test_a_small_puzzle_has_its_verdict_too():
    result = run("solve", "--model=sudoku-mini", "--json", stdin=f"1200003000000000\n11{'0' * 14}\n1200000000300003")
    assert [json.loads(line)["verdict"] for line in result.stdout.splitlines()][1:] == ["clues clash"] * 2
    assert (result.exit_code, result.stderr.count("clues clash\n")) == (2, 1)


def test_other_kinds_of_model_solve_too(tmp_path):
    assert len(records(run("solve", SMALL, "--model=sudoku-mini-dm", "--json"))[0]["solution"]) == 16
    assert run("train", "masked-diffusion", "--smoke", "--out", tmp_path).exit_code == 0
    (record,) = records(run("solve", LINES[0], "--model", tmp_path, "--json"))
    assert all(clue in ("0", digit) for clue, digit in zip(LINES[0], record["solution"], strict=True))
    assert_refused(run("solve", LINES[0], "--model=marupeke-mini"), "not Sudoku")


def test_eval_of_the_default_model_needs_no_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    result = run("eval", "--limit=3", "--json", "--set=task.test_size=3")
    assert (records(result)[0]["metrics"]["puzzle_accuracy"]["value"], "generated puzzles" in result.stderr) == (
        1,
        True,
    )


def test_an_apple_gpu_is_a_device_and_gets_the_reference():
    with pytest.warns(path_fast.SlowPathWarning, match="no kernels for the device mps"):
        assert choose(Request("think", Options(), torch.device("mps"), torch.float32)).name == "reference"
    result = run("info", "--device", "mps")
    assert "reference" in result.stdout if torch.backends.mps.is_available() else "no Apple GPU" in result.stderr


def test_info_names_the_backend_and_the_reason():
    lines = dict(line.split(maxsplit=1) for line in run("info", "--device", "cpu").stdout.splitlines())
    assert (lines["backend"], lines["dtype"]) == ("cpu", "float32")
    assert lines["isa"].split()[0] == lines["why"].split()[0] == library.current().name


@pytest.mark.parametrize(("flag", "shown"), [("--help", "95% intervals"), ("--version", "path-fast 0.")])
def test_help_and_version_import_no_torch(flag, shown):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "path_fast", flag], capture_output=True, text=True
    )
    assert (result.returncode, shown in result.stdout, "torch" in result.stderr) == (0, True, False)
