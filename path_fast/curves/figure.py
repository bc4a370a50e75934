"""The figure of a file of points."""

import itertools
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .drawing import plot_band, tidy, write_figure

# What the paper's text states for its own model on Sudoku-Extreme. The first count of FLOPs is ours, by its method.
PAPERS = ((16.08e12, 0.712, "standard"), (1e12, 0.47, "efficient"), (1e12, 0, "standard"))
COLOURS = {"search": "C3", "adaptive": "C0", "efficient": "C2", "standard": "C1", "depth": "C4", "steps": "C7"}
STYLES = ("o-", "s--", "^:", "D-.", "v-", "P--", "X:")


def draw(results: dict[str, Any], picture: Path) -> None:
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    by_flops, by_time = panels = figure.subplots(1, 2, sharey=True)
    styles = dict(zip(results["models"], itertools.cycle(STYLES)))
    for model, curve in dict.fromkeys((row["model"], row["curve"]) for row in results["points"]):
        rows = [row for row in results["points"] if (row["model"], row["curve"]) == (model, curve)]
        rows.sort(key=lambda row: row["gflops"] or row["seconds"])
        label = f"{model}, {curve}\n({results['models'][model]['told']})"
        for axes, cost in ((by_flops, "gflops"), (by_time, "seconds")):
            x, y, low, high = ([row[name] for row in rows if row[cost]] for name in (cost, "value", "low", "high"))
            plot_band(axes, x, y, low, high, styles[model], color=COLOURS.get(curve), label=label)
    if any("extreme" in each["puzzles"].lower() and not each["made_up"] for each in results["models"].values()):
        _mark_the_papers(by_flops)
    by_flops.set(xlabel="mean GFLOPs a puzzle, as executed", ylabel="puzzles solved, with 95% intervals")
    by_time.set(xlabel="seconds a puzzle, in batches")
    for axes in panels:
        tidy(axes)
    legend = figure.legend(*by_flops.get_legend_handles_labels(), loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set(fontsize="small", parse_math=False)
    scopes = (f"{m['count']} puzzles of {m['puzzles']}; {m['device']}." for m in results["models"].values())
    remark = ["Search is our addition."] * any(row["curve"] == "search" for row in results["points"])
    figure.supxlabel(" ".join([*dict.fromkeys(scopes), *remark]), fontsize="small", parse_math=False, wrap=True)
    write_figure(picture, figure)


def _mark_the_papers(axes: Axes) -> None:
    gflops, accuracies = [each[0] / 1e9 for each in PAPERS], [each[1] for each in PAPERS]
    label = "the paper's own figures,\nby its count of FLOPs"
    axes.plot(gflops, accuracies, "k*", markersize=10, label=label)
    for cost, accuracy, note in PAPERS:
        axes.annotate(note, (cost / 1e9, accuracy), (0, 7), textcoords="offset points", ha="center", size="small")
