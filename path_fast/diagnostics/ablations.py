"""Figs. 18 to 20 of the paper: the same puzzles on other schedules of thinking."""

import functools
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ..evaluation import difference
from ..sampling import Schedule
from .subject import Row, Subject, TestSet, interval, rounded

_RESET_INTERVALS = (1, 2, 5)
_PEAKS, _SPREADS = (0.1, 0.3, 0.5, 0.7, 0.9), (0.1, 0.2, 0.4)
_STOPS = (0.1, 0.25, 0.5, 0.75, 1)


def reset(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    """The state is carried from step to step, and reset every so often. The last interval is the whole solve."""
    steps = subject.steps
    budgets = sorted({subject.n_sup, *(2**power for power in range(subject.n_sup.bit_length()))})
    for every, n_sup in itertools.product(sorted({steps, *(n for n in _RESET_INTERVALS if n < steps)}), budgets):
        solved = _solved(subject, test_set, Schedule((n_sup,) * steps, carry=True, reset_every=every))
        yield {"reset_every": every, "n_sup": n_sup, "puzzle_accuracy": interval(solved)}


def allocation(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    """One budget, heaped at different points. It is a quarter of the usual one, which leaves room to gain."""
    n_sup = max(2, subject.n_sup // 4)
    solve = functools.cache(functools.partial(_solved, subject, test_set))  # over few steps, many heaps are alike
    even = solve(Schedule((n_sup,) * subject.steps, carry=True))
    for spread, peak in itertools.product(_SPREADS, _PEAKS):
        schedule = Schedule.heaped(n_sup, subject.steps, peak, spread)
        solved = solve(schedule)
        change = {"puzzle_accuracy": interval(solved), "against_even": rounded(difference(solved, even))}
        yield {"peak": peak, "spread": spread, "thinks": schedule.thinks} | change


def stop(subject: Subject, test_set: TestSet) -> Iterator[Row]:
    """The Thinker stops for good, and the Painter goes on with its last logits."""
    steps = subject.steps
    for thinking in sorted({1, *(max(1, round(share * steps)) for share in _STOPS)}):
        solved = _solved(subject, test_set, Schedule((subject.n_sup,) * thinking + (0,) * (steps - thinking)))
        yield {"thinking_steps": thinking, "sampled": thinking / steps, "puzzle_accuracy": interval(solved)}


def _solved(subject: Subject, test_set: TestSet, schedule: Schedule) -> Tensor:
    scores = (test_set.exam.mark(n, subject.solve(test_set, n, schedule=schedule)) for n in test_set.batches())
    return torch.cat([each["puzzle_accuracy"] for each in scores])
