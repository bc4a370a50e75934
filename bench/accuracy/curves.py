"""The figures of accuracy against FLOPs and time, and against depth and breadth."""

import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import records
from bench.accuracy.drawing import plot_band, tidy

# What the paper's text states for its own model on Sudoku-Extreme. The first count of FLOPs is ours, by its method.
PAPERS = ((16.08e12, 0.712, "standard"), (1e12, 0.47, "efficient"), (1e12, 0, "standard"))
COLOURS = {"search": "C3", "adaptive": "C0", "efficient": "C2", "standard": "C1", "diffusion": "C7"}


def draw(source: Path, picture: Path) -> None:
    results = json.loads(source.read_text())
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    by_flops, by_time = panels = figure.subplots(1, 2, sharey=True)
    for model, curve in dict.fromkeys((row["model"], row["curve"]) for row in results["points"]):
        rows = [row for row in results["points"] if (row["model"], row["curve"]) == (model, curve)]
        style = "o-" if model == results["points"][0]["model"] else "s--"
        for axes, cost in ((by_flops, "gflops"), (by_time, "seconds")):
            columns = ([row[name] for row in rows] for name in (cost, "value", "low", "high"))
            plot_band(axes, *columns, style=style, color=COLOURS[curve], label=f"{model}, {curve}")
    if is_sudoku := results["points"][0]["model"].startswith("sudoku"):
        _mark_the_papers(by_flops)
    by_flops.set(xlabel="mean GFLOPs a puzzle, as executed", ylabel="puzzles solved, with 95% intervals")
    by_time.set(xlabel="mean seconds a puzzle, one at a time")
    for axes in panels:
        tidy(axes)
    figure.legend(*by_flops.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    glyphs = ", drawn with the shipped glyphs" * (is_sudoku and not results["all_test_glyphs"])
    scope = f"{results['count']} puzzles of {results['puzzles']}{glyphs}; seed {results['seed']}; {results['device']}."
    sizes = f"Standard and efficient have n = {results['n_sup']} and {results['steps']} denoising steps."
    remarks = f" Search is our addition. {sizes}" * is_sudoku
    figure.supxlabel(f"{scope}\nEach point is a budget of steps.{remarks}", fontsize="small", parse_math=False)
    records.write_figure(picture, figure)


def _mark_the_papers(axes: Axes) -> None:
    flops, accuracies, _ = zip(*PAPERS, strict=True)
    label = "the paper's own figures,\nby its count of FLOPs"
    axes.plot([each / 1e9 for each in flops], accuracies, "k*", markersize=10, label=label)
    for cost, accuracy, note in PAPERS:
        axes.annotate(note, (cost / 1e9, accuracy), (0, 7), textcoords="offset points", ha="center", size="small")


def draw_breadth(source: Path, picture: Path) -> None:
    results = json.loads(source.read_text())
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    titles = {"convergence": "chosen by convergence", "vote": "chosen by vote", "rule_check": "with a rule check"}
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (choice, title) in zip(panels, titles.items(), strict=True):
        for breadth in sorted({row["breadth"] for row in results["points"]}):
            points = ((row["depth"], *row[choice]) for row in results["points"] if row["breadth"] == breadth)
            plot_band(axes, *zip(*points, strict=True), label=f"breadth {breadth}")
        axes.set(title=title, xlabel="depth, in supervision steps")
        tidy(axes)
    panels[0].set_ylabel("puzzles solved, with 95% intervals")
    panels[0].legend(frameon=False)
    scope = f"{results['model']} on {results['count']} puzzles of {results['puzzles']}; {results['device']}."
    figure.supxlabel(scope, fontsize="small", parse_math=False)
    records.write_figure(picture, figure)
