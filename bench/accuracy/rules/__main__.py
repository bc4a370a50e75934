"""Trains `pictures-mini`, unchanged, on each rule, and diffusion alone for as long.

    python -m bench.accuracy.rules --runs runs/rules

The results go to bench/results/rules.json. A stopped command goes on when it is run again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench import records
from bench.accuracy.study import examine, train
from path_fast.tasks import Data
from path_fast.training.recipe import load_recipe

from . import puzzles
from .pictures import Symbols, printed, shapes, write_folder

PAIRS, TEST = 3000, 200
JUDGED = ["task.kind=bench.accuracy.rules.judge:Judged"]


class Trial(NamedTuple):
    make: puzzles.Maker
    symbols: Symbols
    side: int
    is_unseen: bool = False  # it was invented after the recipe had been settled, and has one seed and no baseline


TRIALS = {
    "6×6 Sudoku in shapes": Trial(puzzles.sudoku, shapes, 6),
    "Scrambled 6×6 Sudoku": Trial(puzzles.scrambled, shapes, 6),
    "Marupeke": Trial(puzzles.marupeke, printed("OX■"), 8),
    "Queens": Trial(puzzles.queens, printed("●"), 6),
    "Twins": Trial(puzzles.twins, shapes, 6, is_unseen=True),
    "Ladder": Trial(puzzles.ladder, printed("123"), 6, is_unseen=True),
    "Orchards": Trial(puzzles.orchards, printed("●x"), 7, is_unseen=True),
}


def measured(name: str, runs: Path) -> Iterator[dict[str, Any]]:
    make, symbols, side, is_unseen = TRIALS[name]
    home = runs / make.__name__
    if not (home / "data" / "test" / "solutions" / f"{PAIRS + TEST - 1}.png").exists():
        write_folder(home / "data", make, symbols, PAIRS, TEST)

    def row(model: str, seed: int, recipe: str, *overrides: str) -> dict[str, Any]:
        train(load_recipe(recipe, [*overrides, f"seed={seed}"]), run := home / f"{model}-{seed}", Data(home / "data"))
        return {"rule": name, "model": model, "seed": seed, **examine(run, JUDGED, home / "data", TEST)}

    yield (first := row("PaTh", 0, "pictures-mini"))
    if not is_unseen:
        yield from (row("PaTh", seed, "pictures-mini") for seed in (1, 2))
        # Cells of 8 pixels, as in its own recipe. With 16 it would get a quarter of the updates.
        task = f'task={{ kind = "pictures", grid = {side}, pixels = {8 * side}, channels = 0 }}'
        budget = ("stages.denoiser.steps=100_000", f"minutes={first['training_minutes']}")
        yield row("diffusion", 0, "maze-mini-dm", task, *budget)


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn several rules from pictures alone.")
    parser.add_argument("--runs", type=Path, required=True, help="folder for the pictures and the runs")
    parser.add_argument("--only", nargs="+", choices=[*TRIALS], default=[*TRIALS])
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "results" / "rules.json")
    args, rows = parser.parse_args(), []
    for row in (row for name in args.only for row in measured(name, args.runs)):
        print(row["rule"], row["model"], row["seed"], row["training_minutes"], row["metrics"], flush=True)
        records.write(args.out, "rows", rows := [*rows, row], pairs=PAIRS)


if __name__ == "__main__":
    main()
