"""Trains the trials of a file in bench/accuracy/studies, and sets each the same exams.

    python -m bench.accuracy.study dart --runs runs/dart --data DATA

The results go to bench/results/study-dart.json. A stopped command goes on when it is run again.
"""

import argparse
import itertools
import json
import math
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench import records
from path_fast._files import writing
from path_fast.curves.drawing import tidy, write_figure
from path_fast.engine.devices import default_device
from path_fast.evaluation.statistics import BY_STEP
from path_fast.solver import load
from path_fast.store.trained import CHECKPOINT
from path_fast.tasks import Data
from path_fast.training import launch
from path_fast.training.recipe import Recipe, load_recipe

HERE, BATCH = Path(__file__).parent, 32


def train(recipe: Recipe, out: Path, data: Data, start_from: Path | None = None) -> None:
    resume = (out / CHECKPOINT).exists()
    start_from = None if resume else start_from
    if not launch.train(recipe, out, data, default_device(), resume=resume, start_from=start_from).complete:
        raise SystemExit(130)


def examine(run: Path, overrides: list[str], data_folder: Path | None, limit: int) -> dict[str, Any]:
    """The result is kept in the run's folder, so it is measured once."""
    kept, key, device = run / "exams.json", json.dumps([*overrides, limit]), default_device()
    results = json.loads(kept.read_text()) if kept.exists() else {}
    if key not in results:
        solver = load(run, device, overrides=overrides, data=data_folder, batch=BATCH)
        result, trained = solver.evaluate(limit=limit), solver.trained
        assert trained.record is not None
        results[key] = {name: result[name] for name in ("split", "evaluated", "metrics", "profiles")}
        results[key]["training_minutes"] = round(trained.record.position.seconds / 60, 1)
        with writing(kept) as staged:
            staged.write_text(json.dumps(results))
    return results[key]


def draw(source: Path) -> None:
    """A panel of accuracy by step for each exam, or a map of accuracy by cell for each row."""
    results = json.loads(source.read_text())
    profile, rows, exams = results["study"]["profile"], results["rows"], list(results["study"]["exams"])
    trials, figure = list(results["study"]["trials"]), Figure(figsize=(10, 3.6), layout="constrained")
    if profile == BY_STEP:
        panels = figure.subplots(1, len(exams), sharey=True)
        for row in rows:
            shares, axes = row["profiles"][profile], panels[exams.index(row["exam"])]
            label = None if row["seed"] else row["trial"]
            axes.plot(range(1, len(shares) + 1), shares, color=f"C{trials.index(row['trial'])}", lw=1, label=label)
            axes.set(title=row["exam"], xlabel="iteration")
            tidy(axes, logarithmic=False)
        panels[0].set_ylabel("puzzles solved; a line a seed")
        panels[0].legend(frameon=False, fontsize="x-small", loc="lower right")
    else:
        figure.set_figheight(2.6 * len(exams))
        panels = figure.subplots(len(exams), len(trials))
        for row in (row for row in rows if row["exam"] in exams):
            shares, axes = (
                100 * np.array(row["profiles"][profile], float),
                panels[exams.index(row["exam"]), trials.index(row["trial"])],
            )
            figure.colorbar(axes.imshow(shares.reshape(math.isqrt(len(shares)), -1)), label="% of blanks right")
            axes.set(title=f"{row['trial']}, {row['exam']}", xticks=[], yticks=[])
    write_figure(source.with_suffix(".png"), figure)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and compare the trials of a study.")
    parser.add_argument("study", choices=sorted(path.stem for path in (HERE / "studies").glob("*.toml")))
    parser.add_argument("--runs", type=Path, required=True, help="folder for the runs")
    parser.add_argument("--data", type=Path, help="a folder to read data from, in place of the hub")
    parser.add_argument("--out", type=Path, help="the results file to write")
    args = parser.parse_args()

    study, rows = tomllib.loads((HERE / "studies" / f"{args.study}.toml").read_text()), []
    out = args.out or HERE.parent / "results" / f"study-{args.study}.json"
    seeds = {name: trial.get("seeds", study["seeds"]) for name, trial in study["trials"].items()}
    for seed, (name, trial) in itertools.product(sorted(set().union(*seeds.values())), study["trials"].items()):
        if seed not in seeds[name]:
            continue
        run, overrides = args.runs / f"{name.replace(' ', '-')}-{seed}", [*study["set"], *trial.get("set", ())]
        train(load_recipe(trial["recipe"], [*overrides, f"seed={seed}"]), run, Data(args.data))
        for exam, changes in (study["exams"] | trial.get("exams", {})).items():
            rows.append({"trial": name, "seed": seed, "exam": exam, **examine(run, changes, args.data, study["limit"])})
            print(name, seed, exam, rows[-1]["metrics"]["puzzle_accuracy"], flush=True)
        records.write(out, "rows", rows, study=study)
    if "profile" in study:
        draw(out)


if __name__ == "__main__":
    main()
