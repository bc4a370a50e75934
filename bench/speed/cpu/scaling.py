"""A simulation of more cores than there are: each task's time on one, replayed through the plan for many.

python -m bench.speed.cpu.scaling [--out FILE]
"""

import argparse
import heapq
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

import path_fast
from bench import records
from path_fast.engine.denoiser import GUIDED, NULL
from path_fast.kernels.cpu import cores

CORES = (8, 16, 64)
# Assumed, in nanoseconds: for a line of memory to go from one core to another, and to wake OpenMP's team.
HOP, WAKING = 100, 5000


def phase_time(tasks: np.ndarray, seats: int) -> float:
    """As csrc/cpu/team.h has it: each seat takes its own share, and then from the next seats that have some left."""
    if seats == 1:
        return float(tasks.sum())
    ends = [len(tasks) * (seat + 1) // seats for seat in range(seats)]
    nexts, free, finished = [0, *ends[:-1]], [(0.0, seat, 0) for seat in range(seats)], 0.0
    while free:
        now, seat, turn = heapq.heappop(free)
        if nexts[share := (seat + turn) % seats] < ends[share]:
            now, nexts[share] = now + tasks[nexts[share]], nexts[share] + 1
            finished = max(finished, now)
            heapq.heappush(free, (now, seat, turn))
        elif turn + 1 < seats and nexts != ends:
            heapq.heappush(free, (now + HOP, seat, turn + 1))
    return finished + HOP * (
        1 + min(seats, len(tasks))
    )  # each seat adds to the count of those done, and then all read it


def replayed(tasks: np.ndarray, threads: int) -> float:
    """Seconds. A job begins when as many cores are free as it has seats. No thread helps a job beyond those."""
    total = 0.0
    for region in _runs(tasks, "region"):
        free = [0.0] * threads
        for job in _runs(region, "job"):
            seats = int(job["seats"][0])
            began = max(heapq.heappop(free) for _ in range(seats))
            ended = began + sum(phase_time(phase["nanoseconds"], seats) for phase in _runs(job, "phase"))
            for _ in range(seats):
                heapq.heappush(free, ended)
        total += max(free) + WAKING * (threads > 1)
    return total / 1e9


def _runs(tasks: np.ndarray, field: str) -> list[np.ndarray]:
    return np.split(tasks, np.flatnonzero(np.diff(tasks[field])) + 1)


def simulated(work: Callable[[], Any], threads: int, turns: int) -> tuple[float, float]:
    """Seconds in the engine, and outside it. A task's time is its least over the turns, which drops interruptions."""
    traces, outside = [], []
    for _ in range(turns):
        with cores.traced(threads) as tracing:
            started = time.perf_counter()
            work()
            seconds = time.perf_counter() - started
        traces.append(tracing.tasks().copy())
        outside.append(seconds - traces[-1]["nanoseconds"].sum() / 1e9)
    tasks = traces[-1]
    tasks["nanoseconds"] = np.min([each["nanoseconds"] for each in traces if len(each) == len(tasks)], 0)
    return replayed(tasks, threads), min(outside)


def works() -> Iterator[tuple[str, Callable[[], Any]]]:
    for precision in ("fp32", "int8"):
        for batch, tokens in ((1, 81), (16, 81), (1, 916)):
            thinker, c = path_fast.Thinker(precision=precision).requires_grad_(False), torch.randn(batch, tokens, 512)
            depth = {"n_sup": 4} if batch * tokens < 100 else {"n_sup": 1}
            yield f"think in {precision}, {batch} × {tokens}", lambda t=thinker, c=c, depth=depth: t(c, **depth)

    for width, heads, batch in ((512, 8, 16), (128, 4, 32)):
        thinker, c = path_fast.Thinker(width, heads), torch.randn(batch, 81, width, requires_grad=True)

        def step(thinker: Any = thinker, c: torch.Tensor = c) -> None:
            torch.autograd.grad(thinker(c, n_sup=1).logits.square().mean(), [c, *thinker.parameters()])

        yield f"forward and backward, {batch} × 81, width {width}", step

    pipe = path_fast.load_pipeline("cpu", name="sudoku-path")
    for batch in (1, 16):
        with torch.no_grad(), pipe._denoiser(batch) as denoiser:
            denoiser.steer(GUIDED, logits := torch.randn(batch, 81, 11))
            denoiser.steer(NULL, -logits[:1])
            given = torch.randn(batch, 1, 144, 144), torch.tensor([50])
            yield f"guided Painter step, batch {batch}", lambda denoiser=denoiser, given=given: denoiser.paint(*given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    for name, work in works():
        work()
        alone, outside = simulated(work, 1, arguments.turns)
        row: dict[str, Any] = {"work": name, "ms on one core": round(1e3 * (alone + outside), 1)}
        for threads in CORES:
            engine, rest = simulated(work, threads, arguments.turns)
            whole = (alone + outside) / (engine + rest) / threads
            row[f"{threads} cores"] = f"{whole:.0%} ({alone / engine / threads:.0%})"
        rows.append(row)
    print(tabulate(rows, "keys"))
    if arguments.out:
        records.write(arguments.out, "rows", rows)


if __name__ == "__main__":
    main()
