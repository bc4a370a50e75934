"""The CPU benchmarks' rows as tables, and the waterfall as a figure."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tabulate import tabulate

from bench import records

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


def _rivals(name: str, rows: dict[str, Row]) -> list[str]:
    """torch.compile, and the fastest other contender of the same kind."""

    def kind(contender: str) -> tuple[bool, bool]:
        return "with start-up" in contender, rows[contender].get("precision") == "int8"

    alike = [other for other in rows if not other.startswith(OURS) and kind(other) == kind(name)]
    fastest = sorted(alike, key=lambda other: speed_up(rows[name], rows[other]))[:1]
    return list(dict.fromkeys([*["torch.compile"] * ("torch.compile" in rows), *fastest]))


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "median": ("ms", "{:g}".format),
    "gflops": ("GFLOP/s", str),
    "share_of_peak": ("of peak", "{:.0%}".format),
    "peak_mib": ("MiB", str),
    "error": ("error", "{:.0e}".format),
    "solved": ("solved", str),
}


def tables(rows: list[Row]) -> Iterator[tuple[str, str]]:
    """Each work's name and its table."""
    for work, own in by_work(rows).items():
        keys = [key for key in _COLUMNS if any(row.get(key) is not None for row in own.values())]
        cells = [
            [
                name,
                *("" if row.get(key) is None else _COLUMNS[key][1](row[key]) for key in keys),
                "; ".join(f"**{speed_up(row, own[rival]):.2f}×** {rival}" for rival in _rivals(name, own))
                * name.startswith(OURS),
            ]
            for name, row in own.items()
        ]
        headers = ["contender", *(_COLUMNS[key][0] for key in keys), "speed over"]
        if not any(row[-1] for row in cells):
            cells, headers = [row[:-1] for row in cells], headers[:-1]
        yield work, tabulate(cells, headers, tablefmt="github", disable_numparse=True)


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
    records.write_figure(path, figure)
