"""Collects the learning curves of finished runs, each with its recipe, and draws them.

python -m bench.accuracy.learning "one glyph a digit=runs/pixels" --out bench/results/learning.json
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from bench import records
from bench.accuracy.drawing import tidy
from path_fast.training.checkpoint import Checkpoint
from path_fast.training.log import LOG

KEPT = ("step", "puzzle_accuracy", "cell_accuracy")


def draw(source: Path, picture: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), KEPT[:0:-1], strict=True):
        for run in json.loads(source.read_text())["runs"]:
            axes.plot(run["step"], run[metric], "o-", markersize=3, label=run["name"])
        axes.set(title=metric.replace("_", " "), xlabel="updates")
        tidy(axes, logarithmic=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(picture, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description="Collect learning curves.")
    parser.add_argument("runs", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--out", type=Path, required=True, help="the results file to write; the figure goes beside it")
    args = parser.parse_args()

    runs = []
    for name, _, folder in (run.rpartition("=") for run in args.runs):
        rows = [row for row in map(json.loads, Path(folder, LOG).read_text().splitlines()) if KEPT[1] in row]
        recipe = Checkpoint.load(Path(folder), tensors=False).record.recipe
        runs.append({"name": name, **{key: [row[key] for row in rows] for key in KEPT}, "recipe": recipe})
    records.write(args.out, "runs", runs)
    draw(args.out, args.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
