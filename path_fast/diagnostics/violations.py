"""Fig. 5 of the paper: how well the predicted clean picture obeys the rules, at each denoising step."""

from collections.abc import Iterator

import torch

from .subject import Row, Subject, TestSet, interval


def violations(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    """Every metric of the task is kept, so it serves any task."""
    steps: dict[int, list[dict[str, torch.Tensor]]] = {}
    for numbers in test_set.batches():
        for moment in subject.trace(test_set, numbers):
            steps.setdefault(moment.t, []).append(test_set.exam.mark(numbers, subject.finished(moment.clean)))
    for step, (t, parts) in enumerate(steps.items()):
        scores = {name: torch.cat([part[name] for part in parts]) for name in parts[0] if parts[0][name].ndim == 1}
        yield {"step": step, "sampled": step / subject.steps, "t": t} | {k: interval(v) for k, v in scores.items()}
