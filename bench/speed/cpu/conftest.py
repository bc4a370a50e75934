"""Contenders take turns, so that a noisy machine slows them alike."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pytest
import torch

from bench import records
from path_fast.kernels.cpu import library

PAUSE = 0.05  # seconds between two contenders, in which the idle threads of the first stop spinning


class Contender(NamedTuple):
    call: Callable[[], Any]
    facts: Mapping[str, Any] = {}
    times_itself: bool = False  # `call` then gives its seconds, by name


def _enter(benchmark: Any, row: dict[str, Any]) -> None:
    """A row of pytest-benchmark's own, for `--benchmark-compare`. Its public calls cannot take turns."""
    benchmark._mode, own = "in turns", copy.copy(benchmark)
    own.name, own.fullname = (f"{name} {row['contender']}" for name in (benchmark.name, benchmark.fullname))
    own.group, own.extra_info = row["work"], row | records.machine()
    stats = own._make_stats(iterations=1)
    for milliseconds in row["turns_ms"]:
        stats.update(milliseconds / 1e3)


@pytest.fixture
def in_turns(
    benchmark: Any, cpu_report: Callable[[dict[str, Any]], None], quick: bool
) -> Iterator[Callable[..., None]]:
    """Times each contender once a turn, and reports a row for each. They must be warm. One call costs `flops`.

    `turns_ms` keeps every time, so that a ratio can be taken within each turn.
    """

    def run(work: str, contenders: Mapping[str, Contender], turns: int, flops: float | None = None) -> None:
        times: dict[str, list[float]] = {}
        peaks: dict[str, list[float]] = {
            facts["precision"]: [] for _, facts, _ in contenders.values() if flops and "precision" in facts
        }

        def turn() -> None:
            for precision, rates in peaks.items():
                rates.append(library.current().peak(precision))
            for name, contender in contenders.items():
                time.sleep(PAUSE)
                started = time.perf_counter()
                result = contender.call()
                own = result if contender.times_itself else {name: time.perf_counter() - started}
                for label, seconds in own.items():
                    times.setdefault(label, []).append(1e3 * seconds)

        for _ in range(1 if quick else turns):
            turn()
        for name, each in times.items():
            facts = contenders[name].facts if name in contenders else {}
            row = {"work": work, "contender": name, "median": float(f"{statistics.median(each):.4g}"), **facts}
            if flops:
                row["gflops"] = round(flops / row["median"] / 1e6)
                if peak := max(peaks.get(facts.get("precision", ""), [0])):
                    row["share_of_peak"] = round(1e9 * row["gflops"] / peak, 2)
            cpu_report(row := row | {"turns_ms": [float(f"{one:.4g}") for one in each]})
            _enter(benchmark, row)

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield run
