"""The figure of accuracy against depth and breadth."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from path_fast.curves.drawing import plot_band, tidy, write_figure


def draw(source: Path, picture: Path) -> None:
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
    write_figure(picture, figure)
