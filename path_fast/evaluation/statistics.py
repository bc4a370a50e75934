"""What can be said of scores, with 95% intervals."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

BY_STEP = "accuracy_by_step"
_Z = 1.96


class Estimate(NamedTuple):
    """A mean, and its 95% interval."""

    value: float
    low: float
    high: float


def estimate(scores: Tensor, low: float = 0, high: float = math.inf) -> Estimate:
    """Wilson's interval for booleans. Otherwise a normal one over puzzles, since a puzzle's cells fail together.

    Shares that are all 0 or 1 count as booleans, or the interval of 0 out of 12 would have no width.
    """
    count, mean = len(scores), scores.double().mean().item()
    if scores.dtype == torch.bool or ((low, high) == (0, 1) and ((scores == 0) | (scores == 1)).all()):
        middle, half = count * mean + _Z**2 / 2, _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4)
        return Estimate(mean, max(0, (middle - half) / (count + _Z**2)), min(1, (middle + half) / (count + _Z**2)))
    half = _Z * scores.double().std().item() / math.sqrt(count) if count > 1 else math.inf
    return Estimate(mean, max(low, mean - half), min(high, mean + half))


def summarise(scores: dict[str, Tensor]) -> dict[str, Estimate]:
    """Fractions from 0 to 1 are taken for shares. The peak is that of the step at which most were solved."""
    known = {name: each[~each.isnan()] for name, each in scores.items() if each.ndim == 1 and not each.isnan().all()}
    if BY_STEP in scores:
        known["peak_accuracy"] = scores[BY_STEP][:, scores[BY_STEP].sum(0).argmax()]
    return {name: estimate(each, *_bounds(each)) for name, each in known.items()}


def _bounds(scores: Tensor) -> tuple[float, float]:
    if (scores < 0).any():
        return -math.inf, math.inf
    return 0, 1 if scores.is_floating_point() and (scores <= 1).all() else math.inf


def profiles(scores: dict[str, Tensor]) -> dict[str, list[float | None]]:
    """The mean over puzzles of each score that is a row."""
    means = {name: each.double().nanmean(0).tolist() for name, each in scores.items() if each.ndim == 2}
    return {name: [None if math.isnan(mean) else round(mean, 4) for mean in row] for name, row in means.items()}


def difference(ours: Tensor, theirs: Tensor) -> Estimate:
    """How much larger a share of the same puzzles the first solved."""
    return estimate(ours.double() - theirs.double(), -1, 1)


def reported(scores: dict[str, Tensor]) -> dict[str, Any]:
    metrics = {
        name: {key: round(value, 5) if math.isfinite(value) else None for key, value in each._asdict().items()}
        for name, each in summarise(scores).items()
    }
    return {"evaluated": len(next(iter(scores.values()))), "metrics": metrics}


def shown(name: str, value: float, low: float | None, high: float | None) -> str:
    return f"{figure(name, value)} ({figure(name, low)} to {figure(name, high)})"


def figure(name: str, value: float | None) -> str:
    """Ratios to an optimum differ in their fourth decimal."""
    kind = name.partition("@")[0].rpartition("_")[2]
    return (
        "any" if value is None else format(value, {"accuracy": ".1%", "pass": ".1%", "ratio": ".4f"}.get(kind, ".3g"))
    )
