"""Writes docs/results.md and its figure from the files in bench/results.

python -m bench.report
"""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

from bench.speed.cpu import results as cpu_results
from path_fast.curves.drawing import write_figure
from path_fast.evaluation.statistics import figure as printed

ROOT = Path(__file__).resolve().parents[1]
RESULTS, DOCS = ROOT / "bench" / "results", ROOT / "docs"
OURS, TRITON, SAVINGS = "path_fast", "path_fast, Triton alone", "baseline with the savings"
MODELS = ("think", "Painter step", "training step", "whole training step", "solve")
LIBRARIES = ("torch", "triton", "onnxruntime", "openvino", "nncf", "torchao", "zentorch")
EXTREME = "extreme-test.csv"
SHIPPED_DEFAULT = "adaptive 16, tolerance 0.2, painted once, int8"  # among the trials of bench.accuracy

Results = dict[str, Any]


def _source(results: Results, name: str, with_libraries: bool = False) -> str:
    libraries = [f"{each} {results[each]}" for each in LIBRARIES if each in results] if with_libraries else []
    setup = [results["device"].replace(" 1 threads", " 1 thread"), *libraries, results["date"]]
    return f"From [{name}](../bench/results/{name}): {', '.join(setup)}."


def _table(rows: list[Any], *headers: str) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def _share(value: float, low: float, high: float) -> str:
    return f"{value:.1%} ({100 * low:.1f}-{100 * high:.1f})"


def _figure(text: str, name: str) -> str:
    return f"![{text}](../bench/results/{Path(name).with_suffix('.png')})"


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
        f"{_source(speed, 'speed.json', True)} Peak is {speed['peak_tflops']} TFLOP/s. Times are in milliseconds.",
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
    """Of the latest run. Those on other kinds of processor are of an earlier engine."""
    *earlier, name = sorted((name for name in found if name.startswith("speed-cpu-")), key=lambda n: found[n]["date"])
    rows, precisions = found[name]["milliseconds"], ("fp32", "bf16", "int8")
    races = [(work, *(cells.get(each, "") for each in precisions)) for work, cells in cpu_results.races(rows)]
    commands = [
        (work.removesuffix(", as a new process"), f"{own['the command']['median'] / 1e3:.1f}")
        for work, own in _by_work(found[name]).items()
        if "the command" in own
    ]
    others = ", ".join(f"[{each}](../bench/results/{each})" for each in earlier)
    sections = [
        "## Speed on a CPU",
        "A cell has our milliseconds, and our speed over the fastest peer at that precision, which it names. "
        f"{_source(found[name], name, True)} That file has every peer's time, error and memory."
        + f" Earlier runs on other processors are in {others}."
        * bool(earlier),
        _table(races, "work, batch × tokens", *precisions),
        _table(commands, "as a command, with its start-up", "seconds"),
    ]
    if "waterfall" in _by_work(found[name]):
        _draw_waterfall(found[name], found["accuracy-cpu.json"])
        sections.append("![What each gain contributes to a solve at the paper's size](waterfall.png)")
    return sections


def _draw_waterfall(speed: Results, accuracy: Results) -> None:
    tuning = {row["trial"]: row for row in accuracy["trials"] if row["puzzles"] == "tuning"}
    shown = {name: f"{row['solved']} of {row['count']} solved" for name, row in tuning.items()}
    shown = defaultdict(lambda: "accuracy not measured", shown | {"default": shown[SHIPPED_DEFAULT]})
    cpu_results.draw_waterfall(_by_work(speed)["waterfall"], shown, speed["device"], DOCS / "waterfall.png")


def sweep_sections(results: Results, name: str) -> list[str]:
    speeds = [row["speed"] for row in results["rows"]]
    median = statistics.median(speeds)
    about = f"Over {len(speeds)} shapes, the median speed-up is {median:.2f}×, and the least is {min(speeds)}×."
    return ["## Beside a model's own PyTorch", f"{about} {_source(results, name)}"]


def scaling_sections(results: Results, name: str) -> list[str]:
    cores = [key for key in results["rows"][0] if key.endswith("cores")]
    rows = [(row["work"], *(row[key].split()[0] for key in cores)) for row in results["rows"]]
    about = "These efficiencies of a whole call are **simulated**."
    return ["## More cores, simulated", f"{about} {_source(results, name)}", _table(rows, "work", *cores)]


def accuracy_sections(accuracy: Results, name: str, where: str) -> list[str]:
    rows = [
        (
            row["puzzles"],
            row["trial"] if row["trial"].startswith("sudoku-") else f"sudoku-path, {row['trial']}",
            row["count"],
            _share(row["solved"] / row["count"], *(each / 100 for each in row["interval"])),
        )
        for row in accuracy["trials"]
        if "tuning" not in row["puzzles"]
    ]
    about = f"The puzzles are in handwriting. {_source(accuracy, name)} The tuning trials are there too."
    return [f"## Accuracy on {where}", about, _table(rows, "puzzles", "model and schedule", "count", "solved")]


def curve_sections(results: Results, name: str) -> list[str]:
    last = {(row["model"], row["curve"]): row for row in results["points"]}.values()
    rows = [
        (
            f"{row['model']}, {row['curve']}",
            _share(row["value"], row["low"], row["high"]),
            row["gflops"],
            row["seconds"],
        )
        for row in last
    ]
    first = next(iter(results["models"].values()))
    about = f"Each point solves {first['count']} puzzles of {first['puzzles']}. {_source(results, name)}"
    variant = Path(name).stem.removeprefix("curves").replace("-gpu", " on a GPU").replace("-", ", ", 1)
    table = _table(rows, "curve", "solved at its end", "GFLOP", "seconds")
    return [f"## Accuracy against compute{variant}", about, _figure("Accuracy against FLOPs and time", name), table]


def diagnosis_sections(results: Results, name: str) -> list[str]:
    kind = Path(name).stem.removeprefix("diagnosis-")
    about = f"[{name}](../bench/results/{name}) has the figures of `path-fast diagnose` for `sudoku-small`."
    return [f"## {kind.capitalize()} during denoising", about, _figure(kind.capitalize(), name)]


def steering_sections(results: Results, name: str) -> list[str]:
    steered, alone = (_share(**row["metrics"]["square_accuracy"]) for row in results["painters"])
    about = (
        f"After {results['minutes']} minutes of training, `{results['painter']}` paints {steered} of the squares in "
        f"{results['painters'][0]['evaluated']} test puzzles in the right colour. Unsteered, it gets {alone}."
    )
    figure = _figure("Puzzles, their steered answers, and the same noise without steering", name)
    return ["## Steering a pretrained Painter", f"{about} {_source(results, name)}", figure]


def photo_sections(results: Results, name: str) -> list[str]:
    keys = ("set", "pictures", "solved", "rightly_not_solved", "wrongly_called_solved")
    rows = [[row[key] for key in keys] for row in results["sets"] if "tuning" not in row["set"]]
    table = _table(rows, *(key.replace("_", " ") for key in keys))
    return [f"## {Path(name).stem.capitalize()}", _source(results, name), table]


def typed_sections(results: Results, name: str) -> list[str]:
    lists = [row for row in results["sets"] if not row["puzzles"].endswith(" clues")]
    pooled = [sum(row[key] for row in results["sets"] if row not in lists) for key in ("count", "solved")]
    rows = [*((row["puzzles"], row["count"], row["solved"]) for row in lists), ("0 to 81 clues", *pooled)]
    return ["## Typed puzzles", _source(results, name), _table(rows, "puzzles", "count", "solved")]


def tuning_sections(results: Results, name: str) -> list[str]:
    rows = [[row.get(key) for key in ("work", "batch", "winner", "ms", "speed_up")] for row in results["results"]]
    source = f"{results['machine']['processor']}. From [{name}](../bench/results/{name})."
    return ["## Tuning on a GPU", source, _table(rows, "work", "batch", "last to win", "ms", "over the baseline")]


def breadth_sections(results: Results, name: str) -> list[str]:
    depths, breadths = ([*dict.fromkeys(row[key] for row in results["points"])] for key in ("depth", "breadth"))
    voted = {(row["depth"], row["breadth"]): f"{row['vote'][0]:.0%}" for row in results["points"]}
    rows = [(breadth, *(voted.get((depth, breadth), "") for depth in depths)) for breadth in breadths]
    about = f"The starts vote, on {results['count']} puzzles of {results['puzzles']}. {_source(results, name)}"
    table = _table(rows, "starts", *(f"depth {depth}" for depth in depths))
    return [f"## Depth and breadth of {results['model']}", about, _figure("Accuracy by depth and breadth", name), table]


def solver_sections(results: Results, name: str) -> list[str]:
    return ["## Sudoku solvers", _source(results, name), _figure("Accuracy against FLOPs and time", name)]


def rule_sections(results: Results, name: str) -> list[str]:
    def cells(rule: str, model: str) -> list[str]:
        if not (own := [row for row in results["rows"] if (row["rule"], row["model"]) == (rule, model)]):
            return ["", ""]
        worst = min(row["metrics"]["puzzle_accuracy"]["value"] for row in own)
        return [f"{worst:.1%}", f"{statistics.mean(row['training_minutes'] for row in own):.1f}"]

    rules = dict.fromkeys(row["rule"] for row in results["rows"])
    rows = [(rule, *cells(rule, "PaTh"), *cells(rule, "diffusion")) for rule in rules]
    sizes = f"{results['pairs']:,} pairs, and is tested on {results['rows'][0]['evaluated']}"
    about = f"`pictures-mini` learns from {sizes}. Of several seeds, the worst is shown. {_source(results, name)}"
    return ["## Rules learned from pictures", about, _table(rows, "rule", "PaTh", "minutes", "diffusion", "minutes")]


def study_sections(results: Results, name: str) -> list[str]:
    """A column for each exam that all trials take, with the first metric. Without such exams, one for each metric."""
    study, rows = results["study"], results["rows"]

    def cell(trial: str, exam: str | None, metric: str) -> str:
        own = [row for row in rows if row["trial"] == trial]
        found = [row["metrics"].get(metric) for row in own if row["exam"] == (exam or own[-1]["exam"])]
        if not (found and found[0]):
            return ""
        if len(found) > 1:
            values = [each["value"] for each in found]
            return _share(statistics.mean(values), min(values), max(values))
        return _share(**found[0]) if "%" in printed(metric, 0) else printed(metric, found[0]["value"])

    first = study["metrics"][0]
    columns = {exam: (exam, first) for exam in study["exams"]}
    columns = columns or {metric.replace("_", " "): (None, metric) for metric in study["metrics"]}
    minutes = {row["trial"]: row["training_minutes"] for row in rows}
    cells = [(trial, *(cell(trial, *each) for each in columns.values()), minutes[trial]) for trial in minutes]
    repeated = dict.fromkeys(row["trial"] for row in rows if row["seed"] != study["seeds"][0])
    which = "" if len(repeated) == len(minutes) else f" for {' and '.join(repeated)}"
    count = len({row["seed"] for row in rows})
    seeds = f" The brackets{which} span {count} seeds, beside their mean." if repeated else ""
    figure = [_figure(study["profile"].replace("_", " "), name)] if "profile" in study else []
    about = f"{study['about']}{seeds} {_source(results, name)}"
    return [f"## {study['title']}", about, _table(cells, "trial", *columns, "minutes"), *figure]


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
    sections = [
        "# Results",
        "`python -m bench.report` writes this page, and [Benchmarks](../bench/README.md) gives the method. A "
        "percentage is the share of test puzzles solved, with its 95% interval. Minutes are of training on one core.",
    ]
    sections += cpu_speed_sections(found)
    if speed := found.get("speed.json"):
        sections += speed_sections(speed, found.get("accuracy-gpu.json"))
        draw(speed, found.get("accuracy-gpu.json"), DOCS / "speed.png")
    else:
        sections += ["## Speed on a GPU", "It is not measured."]
    for name, where in (("accuracy-gpu.json", "a GPU"), ("accuracy-cpu.json", "a CPU")):
        if name in found:
            sections += accuracy_sections(found[name], name, where)
    writers = {
        "sweep": sweep_sections,
        "scaling": scaling_sections,
        "typed": typed_sections,
        "rules": rule_sections,
        "curves": curve_sections,
        "diagnosis": diagnosis_sections,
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
