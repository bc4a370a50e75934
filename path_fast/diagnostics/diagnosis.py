"""Which diagnostics there are, which models each suits, and the two files that each writes."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from tqdm import tqdm

from .._files import staging
from . import ablations, figures, probe, recovery
from .subject import Row, Subject, TestSet
from .violations import violations

FORMAT_VERSION = 1
DIAGNOSTICS = {
    "violations": (violations, figures.violations),
    "recovery": (recovery.recovery, figures.recovery),
    "probe": (probe.probe, figures.probe),
    "reset": (ablations.reset, figures.reset),
    "allocation": (ablations.allocation, figures.allocation),
    "stop": (ablations.stop, figures.stop),
}


def unfit(name: str, subject: Subject) -> str | None:
    """Why this diagnostic cannot be made of this model."""
    if name in ("violations", "recovery"):
        return recovery.unfit(subject) if name == "recovery" else None
    if subject.pipe is None:
        return "it needs a model with a Thinker"
    return probe.unfit(subject) if name == "probe" else None


@torch.no_grad()
def write(name: str, subjects: Sequence[Subject], test_set: TestSet, about: Row, folder: Path) -> None:
    """`name`.json and `name`.png, for those of the models that it suits. `about` goes into the JSON."""
    (measure, draw), began = DIAGNOSTICS[name], time.perf_counter()
    subjects, count = [subject for subject in subjects if not unfit(name, subject)], sum(map(len, test_set.batches()))
    torch.manual_seed(test_set.seed)
    measured = ({"model": subject.name} | row for subject in subjects for row in measure(subject, test_set))
    rows = list(tqdm(measured, name, unit=" settings", leave=False, disable=None))
    efforts = {each.name: each.effort.model_dump() | {"steps": each.steps} for each in subjects}
    report = {"format_version": FORMAT_VERSION, "diagnostic": name, **about, "split": test_set.exam.name}
    report |= {"puzzles": count, "seed": test_set.seed, "effort": efforts}
    report |= {"seconds": round(time.perf_counter() - began, 1), "rows": rows}

    figure = Figure(layout="constrained")
    draw(figure, rows)
    figure.suptitle(f"{count} of {test_set.exam.name}", fontsize="medium", wrap=True)
    with staging(folder) as scratch:
        (scratch / f"{name}.json").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        figure.savefig(scratch / f"{name}.png", dpi=110)
