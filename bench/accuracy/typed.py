"""How many typed puzzles `path-fast solve` solves with its defaults: hard ones, and those with each number of clues.

    python -m bench.accuracy.typed DATA --out bench/results/typed.json

DATA/sudoku holds extreme-test.csv, top1465.txt and 17-clue.txt. It goes on where it was stopped.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from typer.testing import CliRunner

from bench import records
from path_fast.cli import app_of
from path_fast.tasks import sudoku

HARD, COUNT = ("extreme-test.csv", "top1465.txt", "17-clue.txt"), 1000


def puzzle_sets(folder: Path, per_count: int) -> Iterator[tuple[str, Tensor]]:
    """From 17 clues on, every other puzzle is one of 17 with right entries added. The rest keep random cells."""
    hard = {name: sudoku.read_puzzles(folder / name)[:COUNT] for name in HARD}
    yield from hard.items()
    solutions = sudoku.propagate_and_search(starts := hard["17-clue.txt"]).grids
    for clues in range(82):
        dice = torch.Generator().manual_seed(clues)
        rows = torch.randperm(len(starts), generator=dice)[: per_count if clues >= 17 else per_count // 10]
        first = (starts[rows] > 0) & (torch.arange(len(rows)) % 2 * (clues >= 17) > 0)[:, None]
        ranks = (torch.rand(len(rows), 81, generator=dice) - first.float()).argsort().argsort()
        yield f"{clues} clues", solutions[rows] * (ranks < clues)


def measured(puzzles: Tensor) -> dict[str, Any]:
    """The printed grids are checked here, whatever the command says of them."""
    typed = "\n".join(map(sudoku.to_text, puzzles))
    answers = [*map(json.loads, CliRunner().invoke(app_of("solve"), ["solve", "--json"], typed).stdout.splitlines())]
    right = sudoku.is_solved(puzzles, torch.tensor([[*map(int, answer["solution"])] for answer in answers]))
    assert right.tolist() == [answer["solved"] for answer in answers]
    steps = [answer["steps"] for answer in answers]
    several = sum(answer["verdict"] == "several solutions" for answer in answers)
    facts = {"count": len(puzzles), "solved": int(right.sum()), "with_several_solutions": several}
    return facts | {"mean_steps": round(sum(steps) / len(steps), 1), "most_steps": max(steps)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve typed puzzles.")
    parser.add_argument("data", type=Path, help="folder with sudoku/")
    parser.add_argument("--per-count", type=int, default=500, help="puzzles with each number of clues from 17 on")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    rows = json.loads(args.out.read_text())["sets"] if args.out.exists() else []
    for name, puzzles in puzzle_sets(args.data / "sudoku", args.per_count):
        if all(row["puzzles"] != name for row in rows):
            rows.append({"puzzles": name} | measured(puzzles))
            print(rows[-1], flush=True)
            records.write(args.out, "sets", rows)


if __name__ == "__main__":
    main()
