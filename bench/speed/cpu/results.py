"""The CPU benchmarks' rows as tables, and the waterfall as a figure."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tabulate import tabulate

from path_fast.curves.drawing import write_figure

Row = dict[str, Any]
OURS = "path_fast"


def by_work(rows: list[Row]) -> dict[str, dict[str, Row]]:
    works: dict[str, dict[str, Row]] = {}
    for row in rows:
        works.setdefault(row["work"], {})[row["contender"]] = row
    return works


def speed_up(ours: Row, theirs: Row) -> float:
    """The median of the ratios within each turn."""
    return statistics.median(their / our for our, their in zip(ours["turns_ms"], theirs["turns_ms"], strict=True))


def rival_of(name: str, rows: dict[str, Row]) -> str | None:
    """The fastest peer at the same precision, or if there is none, at any."""
    peers = [other for other in rows if not other.startswith(OURS)] if name.startswith(OURS) else []
    alike = [other for other in peers if rows[other].get("precision", "fp32") == rows[name].get("precision", "fp32")]
    return min(alike or peers, key=lambda other: speed_up(rows[name], rows[other]), default=None)


def summary(rows: list[Row]) -> str:
    """A line for each of our contenders."""
    lines = [
        (work, name, f"{row['median']:g}", f"{speed_up(row, own[rival]):.2f}×", rival)
        for work, own in by_work(rows).items()
        for name, row in own.items()
        if (rival := rival_of(name, own))
    ]
    return tabulate(lines, ("work", "contender", "ms", "speed", "over the fastest peer"), disable_numparse=True)


def races(rows: list[Row]) -> Iterator[tuple[str, dict[str, str]]]:
    """For each work that has peers, and each precision: our time, and our speed over the fastest of them."""
    for work, own in by_work(rows).items():
        cells: dict[str, str] = {}
        for name, row in own.items():
            if rival := rival_of(name, own):
                cell = f"{row['median']:.4g}, **{speed_up(row, own[rival]):.2f}×** {rival.partition(',')[0]}"
                cells.setdefault(row.get("precision", "fp32"), cell)  # a later one mixes precisions
        if cells:
            yield work, cells


def draw_waterfall(stages: dict[str, Row], accuracy: dict[str, str], device: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes, seconds = figure.subplots(), [row["median"] / 1e3 for row in stages.values()]
    names = [name if index == 0 else f"+ {name}" for index, name in enumerate(stages)]
    bars = axes.barh(names, seconds, color=["C0" if row["exact"] else "C1" for row in stages.values()], log=True)
    labels = [f"{time:.3g} s, {accuracy[row['trial']]}" for time, row in zip(seconds, stages.values(), strict=True)]
    axes.bar_label(bars, labels, padding=4, fontsize="small")
    axes.legend(
        handles=[Patch(color="C0", label="exact"), Patch(color="C1", label="may change an answer")], loc="lower right"
    )
    axes.set(xlabel=f"seconds for one ordinary puzzle ({device})", xlim=(min(seconds) / 3, max(seconds) * 40))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    write_figure(path, figure)
