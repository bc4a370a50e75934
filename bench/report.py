"""Writes docs/results.md and its figure from the files in bench/results.

python -m bench.report
"""

import json
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scipy import stats
from tabulate import tabulate

from bench.speed.cpu import results as cpu_results
from path_fast.curves.drawing import write_figure
from path_fast.evaluation.statistics import figure as printed
from path_fast.evaluation.statistics import shown

ROOT = Path(__file__).resolve().parents[1]
RESULTS, DOCS = ROOT / "bench" / "results", ROOT / "docs"
OURS, TRITON, SAVINGS = "path_fast", "path_fast, Triton alone", "baseline with the savings"
MODELS = ("think", "Painter step", "training step", "whole training step", "solve")
LIBRARIES = ("path_fast", "torch", "triton", "diffusers", "onnxruntime", "openvino", "nncf", "torchao", "zentorch")
EXTREME = "extreme-test.csv"
SHIPPED_DEFAULT = "adaptive 16, tolerance 0.2, painted once, int8"  # among the trials of bench.accuracy
_RULE_METRICS = ("read_right", "puzzle_accuracy")

Results = dict[str, Any]


def _source(results: Results, name: str) -> str:
    versions = ", ".join(f"{library} {results[library]}" for library in LIBRARIES if library in results)
    return f"{results['device']}; {versions}; {results['date']}. From [{name}](../bench/results/{name})."


def _table(rows: list[Any], *headers: str) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def _by_work(speed: Results) -> dict[str, dict[str, Any]]:
    return cpu_results.by_work(speed["milliseconds"])


def _ratio(rows: dict[str, Any], contender: str, against: str = "baseline") -> float:
    return rows[against]["median"] / rows[contender]["median"]


def _comparison(works: dict[str, dict[str, Any]], scale: int) -> str:
    def cells(rows: dict[str, Any]) -> list[str]:
        times = [
            f"{scale * rows[name]['median']:.5g}" if name in rows else ""
            for name in ("eager", "baseline", TRITON, OURS)
        ]
        ours = rows[OURS]
        rate = f"{ours['tflops']:.0f} ({ours['share_of_peak']:.0%})" if ours["tflops"] else ""
        return [*times, f"**{_ratio(rows, OURS):.2f}×**", rate, f"{ours['peak_mib']} / {rows['baseline']['peak_mib']}"]

    headers = ("eager", "baseline", "Triton alone", OURS, "speed-up", "TFLOP/s (of peak)", "MiB, ours / baseline")
    return _table([(work, *cells(rows)) for work, rows in works.items()], "work, batch × tokens", *headers)


def waterfall(speed: Results, accuracy: Results | None) -> list[tuple[str, float, bool]]:
    """Each stage of a solve of 256: its name, its seconds, and whether it can change results."""
    solve = {name: row["median"] / 1e3 for name, row in _by_work(speed)["solve, 256"].items()}
    names = {"eager": "eager", "baseline": "baseline", SAVINGS: "+ four savings", TRITON: "+ Triton kernels"}
    stages = [
        (label, solve[name], False) for name, label in (names | {OURS: "+ CUDA kernels"}).items() if name in solve
    ]
    stages += [("+ FP8", seconds, True) for name, seconds in solve.items() if "FP8" in name]
    for trial in accuracy["trials"] if accuracy else ():
        if trial["puzzles"] == EXTREME and trial["trial"] in ("adaptive 32", "quick 16"):
            stages.append(
                (f"{trial['trial'].split()[0]} schedule, bf16", trial["seconds"] * 256 / trial["count"], True)
            )
    return stages


def speed_sections(speed: Results, accuracy: Results | None) -> list[str]:
    works = _by_work(speed)
    compared = {work: rows for work, rows in works.items() if {"baseline", OURS} <= rows.keys()}
    models = {work: rows for work, rows in compared.items() if work.split(",")[0] in MODELS}
    others = [
        (
            work,
            name,
            f"{row['median']:g}",
            f"{_ratio(rows, name):.2f}×" if "baseline" in rows else "",
            row.get("peak_mib"),
        )
        for work, rows in works.items()
        for name, row in rows.items()
        if name not in ("eager", "baseline", TRITON, OURS)
    ]
    stages = waterfall(speed, accuracy)
    baseline = next(seconds for name, seconds, _ in stages if name == "baseline")
    steps = [
        (name, f"{s:.2f}", f"{baseline / s:.2f}×", "may change" if changes else "same") for name, s, changes in stages
    ]
    return [
        "## Speed on a GPU",
        f"{_source(speed, 'speed.json')} Peak is {speed['peak_tflops']} TFLOP/s. Times are in milliseconds.",
        _comparison(models, scale=1),
        "### What each gain contributes",
        "A solve of 256 puzzles. The rows for other schedules are the accuracy run's times on Sudoku-Extreme.",
        _table(steps, "stage", "seconds", "over the baseline", "answers"),
        "### Kernels",
        "Times are in microseconds.",
        _comparison({work: rows for work, rows in compared.items() if work not in models}, scale=1000),
        "### Other contenders, and first calls",
        _table(others, "work", "contender", "ms", "over the baseline", "MiB"),
    ]


def cpu_speed_sections(found: dict[str, Results]) -> list[str]:
    """A section for each kind of processor, the latest first."""
    names = sorted((name for name in found if name.startswith("speed-cpu-")), key=lambda name: found[name]["date"])
    sections = ["## Speed on a CPU"]
    for name in reversed(names):
        sections += [f"### {Path(name).stem.removeprefix('speed-cpu-')}", _source(found[name], name)]
        for work, table in cpu_results.tables(found[name]["milliseconds"]):
            sections += [f"#### {work}", table, *["![The waterfall](waterfall.png)"] * (work == "waterfall")]
            if work == "waterfall":
                _draw_waterfall(found[name], found["accuracy-cpu.json"])
    return sections


def _draw_waterfall(speed: Results, accuracy: Results) -> None:
    tuning = {row["trial"]: row for row in accuracy["trials"] if row["puzzles"] == "tuning"}
    shown = {name: f"{row['solved']} of {row['count']} solved" for name, row in tuning.items()}
    shown = defaultdict(lambda: "accuracy not measured", shown | {"default": shown[SHIPPED_DEFAULT]})
    cpu_results.draw_waterfall(_by_work(speed)["waterfall"], shown, speed["device"], DOCS / "waterfall.png")


def sweep_sections(results: Results, name: str) -> list[str]:
    rows = results["rows"]
    about = f"The median of {len(rows)} shapes is {rows[len(rows) // 2]['speed']}×, and these are the worst."
    return ["## Beside a model's own PyTorch", f"{about} {_source(results, name)}", _rows_as_they_are(rows[:6])]


def scaling_sections(results: Results, name: str) -> list[str]:
    about = "**A simulation.** Each cell is the efficiency of the whole call, and in brackets that of the engine alone."
    return ["## More cores, simulated", f"{about} {_source(results, name)}", _rows_as_they_are(results["rows"])]


def accuracy_sections(accuracy: Results, name: str, where: str) -> list[str]:
    def cells(row: dict[str, Any]) -> dict[str, str]:
        low, high = row["interval"]
        texts = {"puzzles": row["puzzles"], "schedule and n_sup": row["trial"]}
        texts["solved"] = f"{row['solved']} of {row['count']}"
        texts["share (95% interval)"] = f"{row['solved'] / row['count']:.1%} ({low} to {high})"
        if "against" in row:
            texts["paired, in points"] = f"{row['points_better']:+.2f} ± {row['plus_or_minus']:.2f} on {row['against']}"
            texts["disagree"] = str(row["disagree"])
        return texts

    kept = Counter(row["measured"] for row in accuracy["trials"] if "measured" in row)
    table = tabulate(list(map(cells, accuracy["trials"])), "keys", tablefmt="github", disable_numparse=True)
    sections = [
        f"## Accuracy on {where}",
        f"{_source(accuracy, name)} Puzzles are in handwriting. A row that names no model is of `sudoku-path`."
        + "".join(f" {count} rows are from another run: {run}." for run, count in kept.items()),
        table,
    ]
    for row in accuracy["trials"]:
        if row["puzzles"] == EXTREME and (within := row.get("solved_within_steps")):
            sections.append(
                f"On {row['puzzles']} with {row['trial']}, a search took {row['mean_steps']} steps on average."
            )
            sections.append(_table([("solved", *within.values())], "ended within supervision steps", *within))
    return sections


def curve_sections(results: Results, name: str) -> list[str]:
    figure = f"![Accuracy against FLOPs and time](../bench/results/{Path(name).with_suffix('.png')})"
    last = {(row["model"], row["curve"]): row for row in results["points"]}.values()
    rows = [
        (
            *(row[key] for key in ("model", "curve")),
            ", ".join(f"{key} {value}" for key, value in row["settings"].items() if key != "schedule"),
            f"{shown('accuracy', row['value'], row['low'], row['high'])} of {results['models'][row['model']]['count']}",
            *(row[key] for key in ("gflops", "seconds")),
        )
        for row in last
    ]
    table = _table(rows, "model", "curve", "its last point", "solved", "GFLOP", "seconds")
    variant = Path(name).stem.removeprefix("curves").replace("-gpu", " on a GPU").replace("-", ", ", 1)
    return [f"## Accuracy against compute{variant}", _source(results, name), figure, table]


def steering_sections(results: Results, name: str) -> list[str]:
    def cells(row: dict[str, Any]) -> list[str]:
        return [row["painter"], *(shown(metric, **each) for metric, each in row["metrics"].items())]

    first = results["painters"][0]
    trained = f"{results['updates']} updates in {results['minutes']} minutes, and {first['evaluated']} test puzzles."
    return [
        "## Steering a pretrained Painter",
        f"`{results['painter']}`, after {trained} {_source(results, name)}",
        _table(
            [*map(cells, results["painters"])], "Painter", *(metric.replace("_", " ") for metric in first["metrics"])
        ),
        "![Puzzles, their steered answers, and the same noise without steering](../bench/results/steering.png)",
    ]


def _rows_as_they_are(rows: list[Results]) -> str:
    return _table([[*row.values()] for row in rows], *(key.replace("_", " ") for key in rows[0]))


def photo_sections(results: Results, name: str) -> list[str]:
    return [f"## {Path(name).stem.capitalize()}", _source(results, name), _rows_as_they_are(results["sets"])]


def typed_sections(results: Results, name: str) -> list[str]:
    """Counts of clues are pooled in bands. The file has each."""
    rows = [row for row in results["sets"] if not row["puzzles"].endswith(" clues")]
    by_count = {int(row["puzzles"].split()[0]): row for row in results["sets"] if row not in rows}
    for least, most in ((0, 16), (17, 24), (25, 35), (36, 59), (60, 81)):
        band = [by_count[clues] for clues in range(least, most + 1)]
        sums = {key: sum(row[key] for row in band) for key in ("count", "solved", "with_several_solutions")}
        steps = {"mean_steps": round(statistics.mean(row["mean_steps"] for row in band), 1)}
        steps["most_steps"] = max(row["most_steps"] for row in band)
        rows.append({"puzzles": f"{least} to {most} clues, {band[0]['count']} of each"} | sums | steps)
    return ["## Typed puzzles", _source(results, name), _rows_as_they_are(rows)]


def tuning_sections(results: Results, name: str) -> list[str]:
    rows = [[row.get(key) for key in ("work", "batch", "winner", "ms", "speed_up")] for row in results["results"]]
    source = f"{results['machine']['processor']}. From [{name}](../bench/results/{name})."
    return ["## Tuning on a GPU", source, _table(rows, "work", "batch", "last to win", "ms", "over the baseline")]


def breadth_sections(results: Results, name: str) -> list[str]:
    figure = f"![Accuracy against depth and breadth](../bench/results/{Path(name).with_suffix('.png')})"
    rows = [
        (row["depth"], row["breadth"], *(shown("accuracy", *row[choice]) for choice in ("convergence", "vote")))
        for row in results["points"]
    ]
    table = _table(rows, "depth", "breadth", "chosen by convergence", "chosen by vote")
    scope = f"{results['count']} puzzles of {results['puzzles']}. {_source(results, name)}"
    return [f"## Depth and breadth of {results['model']}", scope, figure, table]


def solver_sections(results: Results, name: str) -> list[str]:
    return [
        "## Sudoku solvers",
        _source(results, name),
        "![Accuracy against FLOPs and time](../bench/results/solvers.png)",
    ]


def rule_sections(results: Results, name: str) -> list[str]:
    by_rule: dict[str, list[Results]] = {}
    for row in results["rows"]:
        by_rule.setdefault(row["rule"], []).append(row)

    def cells(rows: list[Results], model: str) -> list[str]:
        own = [row for row in rows if row["model"] == model]
        scores = ([printed("accuracy", row["metrics"][mark]["value"]) for row in own] for mark in _RULE_METRICS)
        return [*map(", ".join, scores), ", ".join(str(row["training_minutes"]) for row in own)]

    table = _table(
        [(rule, *cells(rows, "PaTh"), *cells(rows, "diffusion")) for rule, rows in by_rule.items()],
        *(
            "rule",
            "PaTh: symbols right",
            "pixels right",
            "minutes",
            "diffusion: symbols right",
            "pixels right",
            "minutes",
        ),
    )
    sizes = f"{results['pairs']:,} pairs and {results['rows'][0]['evaluated']} test puzzles"
    about = f"`pictures-mini`, unchanged, with {sizes}. There is a figure for each seed."
    return ["## Rules learned from pictures", f"{about} {_source(results, name)}", table]


def study_sections(results: Results, name: str) -> list[str]:
    study, groups = results["study"], dict[tuple[str, str], list[Results]]()
    for row in results["rows"]:
        groups.setdefault((row["trial"], row["exam"]), []).append(row)

    def cell(rows: list[Results], metric: str) -> str:
        found = [row["metrics"].get(metric) for row in rows]
        if len(found) == 1:
            return shown(metric, **found[0]) if found[0] else ""
        values = [each["value"] if each else 0 for each in found]
        mean, margin = statistics.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        interval = shown(metric, mean, max(0, mean - margin), min(1, mean + margin))
        return f"{interval}; worst seed {printed(metric, min(values))}"

    rows = [
        (*names, *(cell(rows, metric) for metric in study["metrics"]), rows[0]["training_minutes"])
        for names, rows in groups.items()
    ]
    over = "puzzles" if len(study["seeds"]) == 1 else f"{len(study['seeds'])} seeds"
    method = f"An exam has {study['limit']} test puzzles, and the 95% intervals are over {over}."
    scores = (metric.replace("_", " ") for metric in study["metrics"])
    table = _table(rows, "trial", "exam", *scores, "minutes of training")
    figure = (
        [f"![{study['profile'].replace('_', ' ')}](../bench/results/{Path(name).with_suffix('.png')})"]
        if "profile" in study
        else []
    )
    return [f"## {study['title']}", f"{study['about']} {method} {_source(results, name)}", table, *figure]


def draw(speed: Results, accuracy: Results | None, path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    works = {work: rows for work, rows in _by_work(speed).items() if work.split(",")[0] in MODELS and OURS in rows}
    left.bar_label(left.barh(list(works), [_ratio(rows, OURS) for rows in works.values()]), fmt="%.2f×", padding=3)
    left.axvline(1, color="black", linewidth=1)
    left.set_title("Speed over torch.compile with CUDA graphs, in bf16")
    names, seconds, changes = zip(*waterfall(speed, accuracy)[1:], strict=True)
    right.bar_label(right.barh(names, seconds, color=[f"C{int(c)}" for c in changes]), fmt="%.2f s", padding=3)
    right.set_title("Solving 256 puzzles (orange may change answers)")
    for axes in (left, right):
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(speed["device"], fontsize="small")
    write_figure(path, figure)


def main() -> None:
    found = {path.name: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    sections = ["# Results", "Written by `python -m bench.report`. [Benchmarks](../bench/README.md) gives the method."]
    sections += cpu_speed_sections(found)
    if speed := found.get("speed.json"):
        sections += speed_sections(speed, found.get("accuracy-gpu.json"))
        draw(speed, found.get("accuracy-gpu.json"), DOCS / "speed.png")
    else:
        sections += ["## Speed on a GPU", "Not measured."]
    for name, where in (("accuracy-gpu.json", "a GPU"), ("accuracy-cpu.json", "a CPU")):
        if name in found:
            sections += accuracy_sections(found[name], name, where)
    writers = {
        "sweep": sweep_sections,
        "scaling": scaling_sections,
        "typed": typed_sections,
        "rules": rule_sections,
        "curves": curve_sections,
        "photos": photo_sections,
        "screenshots": photo_sections,
        "steering": steering_sections,
        "tune": tuning_sections,
        "study": study_sections,
        "breadth": breadth_sections,
        "solvers": solver_sections,
    }
    for prefix, write in writers.items():
        for name in sorted((name for name in found if name.startswith(prefix)), key=lambda name: Path(name).stem):
            sections += write(found[name], name)
    (DOCS / "results.md").write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
