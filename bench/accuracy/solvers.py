"""Every trained 9 × 9 Sudoku solver and the classical one, on the same puzzles: accuracy against FLOPs and time.

    python -m bench.accuracy.solvers DATA runs/baselines/* --out bench/results/solvers.json

The shipped sudoku-path is always among them. Each run is swept over the effort that its kind of model has.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import records
from path_fast._shipped import ASSETS, PAPER_SIZE
from path_fast.curves.drawing import plot_band, tidy, write_figure
from path_fast.engine.devices import default_device, default_dtype
from path_fast.evaluation import Answerer, evaluate, summarise
from path_fast.models import Effort
from path_fast.store.trained import Trained
from path_fast.tasks import Data, Exam, PictureTask, sudoku
from path_fast.tasks.symbols.sudoku_symbols import SudokuSymbols

DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
PUZZLES, BATCH = (1000, 256) if ON_GPU else (48, 16)
SETS = {"easy": {"puzzles": "generated", "clues": 32}, "hard": {"puzzles": "extreme"}}
SWEEPS: dict[str, list[dict[str, Any]]] = {
    "painter-thinker": [{"schedule": "quick", "n_sup": n} for n in ((1, 4, 16, 64) if ON_GPU else (1, 4, 16))],
    "grid-thinker": [{"n_sup": n} for n in (16, 256, 4096)],
    "trm": [{"n_sup": n} for n in (1, 4, 16, 64)],
    "masked-diffusion": [{"reveal": k} for k in (81, 10, 5, 1)],
    "uniform-diffusion": [{"steps": n} for n in (1, 10, 50)],
    "diffusion": [{"steps": n} for n in (5, 20)],
}
CLASSICAL = "propagate and search"


def measure(exam: Exam, answer: Answerer, count: int) -> dict[str, Any]:
    if ON_GPU:
        evaluate(exam, answer, min(count, BATCH), BATCH)  # compiles and captures
    began = time.perf_counter()
    scores = summarise(evaluate(exam, answer, count, BATCH))
    row = {
        name: [round(value, 4) for value in scores[name]] for name in ("puzzle_accuracy", "cell_accuracy", "violations")
    }
    return row | {"ms_per_puzzle": float(f"{1e3 * (time.perf_counter() - began) / count:.3g}")}


def flops(trained: Trained, exam: Exam, effort: Effort) -> float:
    """Of the products, as they are executed for the first puzzle, or for a pipeline in a full batch."""
    model: Any = trained.recipe.model
    network = trained.network(torch.device("cpu"), "reference")
    if hasattr(model, "pipeline"):
        pipe = model.pipeline(network, effort)
        return pipe.flops(pipe.make_schedule(effort.schedule, effort.steps, effort.n_sup), batch=BATCH).executed
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # it misses the CPU's fused attention
        evaluate(exam, model.answerer(network, effort, torch.float32), 1, 1)
    return counter.get_total_flops()


def learned(folder: Path, data: Data, count: int) -> Iterator[dict[str, Any]]:
    trained = Trained(folder)
    model, task, network = trained.recipe.model, trained.recipe.task, trained.network(DEVICE)
    if getattr(task, "box", None) != (3, 3):
        raise SystemExit(f"{folder} is not a solver of 9 × 9 Sudoku")
    # Two runs may share a recipe, so the folder names the line.
    facts = {"solver": folder.name, "reads": "pixels" if isinstance(task, PictureTask) else "symbols"}
    for name, puzzles in SETS.items():
        exam = task.model_copy(update=puzzles | {"masked": None, "test_size": count}).exam(data, "test")
        for changes in SWEEPS.get(model.kind, [{}]):
            effort = trained.recipe.effort.model_copy(update=changes | {"trace": False})
            row = measure(exam, model.answerer(network, effort, default_dtype(DEVICE, network)), count)
            yield facts | {"set": name, "effort": changes, "flops": round(flops(trained, exam, effort))} | row


def classical(data: Data, count: int) -> Iterator[dict[str, Any]]:
    for name, puzzles in SETS.items():
        exam = SudokuSymbols.model_validate(puzzles | {"test_size": count}).exam(data, "test")
        row = measure(exam, Answerer(lambda tokens, _: sudoku.propagate_and_search(tokens - 1).grids + 1), count)
        visits = sudoku.propagate_and_search(torch.stack([*map(exam.puzzle, range(count))]) - 1).visits
        yield {
            "solver": CLASSICAL,
            "reads": "symbols",
            "set": name,
            "effort": {},
            "flops": int(visits.sum()) // count,
        } | row


def draw(source: Path, picture: Path) -> None:
    results = json.loads(source.read_text())
    figure = Figure(figsize=(11.5, 6), layout="constrained")
    costs = {"flops": "FLOPs a puzzle (classical: visits to a cell)", "ms_per_puzzle": "milliseconds a puzzle"}
    titles = {"easy": "32 clues", "hard": "Sudoku-Extreme"}
    solvers = {row["solver"]: row["reads"] for row in results["points"]}
    for panels, (name, title) in zip(figure.subplots(2, 2, sharex="col", sharey=True), titles.items(), strict=True):
        for axes, (cost, label) in zip(panels, costs.items(), strict=True):
            for solver, reads in solvers.items():
                rows = (row for row in results["points"] if (row["solver"], row["set"]) == (solver, name))
                columns = zip(*((row[cost], *row["puzzle_accuracy"]) for row in rows), strict=True)
                plot_band(axes, *columns, style="s--" if reads == "pixels" else "o-", label=f"{solver} ({reads})")
            axes.set(xlabel=label, ylabel=f"solved: {title}")
            axes.label_outer()
            tidy(axes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    figure.supxlabel(f"{results['count']} puzzles each, with 95% intervals; {results['device']}.", fontsize="small")
    write_figure(picture, figure)


def main() -> None:
    parser = argparse.ArgumentParser(description="Chart the Sudoku solvers.")
    parser.add_argument("data", type=Path, help="folder with mnist/ and sudoku/")
    parser.add_argument("runs", type=Path, nargs="*")
    parser.add_argument("--puzzles", type=int, default=PUZZLES, help="of each set")
    parser.add_argument("--out", type=Path, required=True, help="the results file to write; the figure goes beside it")
    args = parser.parse_args()

    data, rows = Data(args.data), []
    for points in (
        classical(data, args.puzzles),
        *(learned(run, data, args.puzzles) for run in (*args.runs, ASSETS / PAPER_SIZE)),
    ):
        for row in points:
            print(row, flush=True)
            rows.append(row)
    records.write(args.out, "points", rows, count=args.puzzles, threads=torch.get_num_threads())
    draw(args.out, args.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
