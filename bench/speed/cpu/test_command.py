"""`path-fast` as a user runs it, a new process each time, beside the first release."""

import functools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bench.speed.cpu.conftest import Contender
from path_fast.tasks import sudoku

ROOT = Path(__file__).resolve().parents[3]
RELEASE = "827af90"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder, archive = (
        tmp_path_factory.mktemp("release"),
        subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True),
    )
    if archive.returncode:
        pytest.skip(f"needs a clone with commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run(folder, *arguments, cache=""):
    """`python -m` takes the package from the folder that it is started in."""
    command, started = [sys.executable, "-m", "path_fast", *arguments], time.perf_counter()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment | {"PATH_FAST_CACHE": str(cache)},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stderr, time.perf_counter() - started


@pytest.mark.parametrize("count", [1, 8])
def test_solve(in_turns, released, tmp_path, count):
    (file := tmp_path / "puzzles.txt").write_text(
        "\n".join(map(sudoku.to_text, sudoku.generate(count, clues=32, seed=2026)[0]))
    )
    facts, caches = {RELEASE: {}, "path_fast, first run": {}, "path_fast": {}}, []

    def solve(name):
        same_weights = () if name == RELEASE else ("--model", "sudoku-path")
        if "first run" in name:
            caches.append(tmp_path / f"cache-{len(caches)}")
        printed, whole = run(
            released if name == RELEASE else ROOT,
            "solve",
            file,
            "--device",
            "cpu",
            *same_weights,
            cache=caches[-1] if caches else "",
        )
        solved, seconds = re.search(r"solved (\d+) of \d+ in ([\d.]+) s", printed).groups()
        facts[name]["solved"] = int(solved)
        return {name: float(seconds), f"{name}, with start-up": whole}

    run(released, "--help")  # Python compiles its modules
    in_turns(
        f"solve by sudoku-path, {count} puzzle{'s' * (count > 1)}",
        {name: Contender(functools.partial(solve, name), facts[name], True) for name in facts},
        3 if count == 1 else 2,
    )
    assert facts["path_fast"]["solved"] >= facts[RELEASE]["solved"]


def test_help(in_turns, released):
    folders = {RELEASE: released, "path_fast": ROOT}
    for folder in folders.values():
        run(folder, "--help")
    in_turns(
        "path-fast --help",
        {name: Contender(functools.partial(run, folder, "--help")) for name, folder in folders.items()},
        3,
    )
