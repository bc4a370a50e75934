"""Measures which kernel and tile is fastest for each operation of a block, and writes the engine's table.

    python -m bench.tune --out path_fast/engine/backends/gpu/plans_sm90.json

A candidate is timed where it will work: inside a graph of whole network calls. Timed alone, it would find its inputs
in the wrong cache and overlap with the wrong neighbours.
"""

import argparse
import dataclasses
import itertools
import math
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton

from bench import records
from path_fast import reference
from path_fast.engine.backends.gpu.layout import core_of
from path_fast.engine.backends.gpu.plan import OPERATIONS, Plan, can_reside, portable_plan
from path_fast.engine.backends.gpu.recursion import recurse
from path_fast.engine.backends.gpu.thinker_check import Architecture, check_forward
from path_fast.kernels.tiles import HOPPER_TILES, AttentionTile, ProductTile

SHAPES = [(batch, 81) for batch in (1, 2, 4, 8, 16, 24, 38, 64, 128, 256, 768)]
SHAPES += [(1, 144), (256, 144), (1, 266), (64, 266), (1, 916), (32, 916)]
SMALL_TILES = [ProductTile(64, cols, 128, 4, 4) for cols in (32, 64)] + [ProductTile(64, 128, 64, 4, 4)]
LARGE_TILES = [
    ProductTile(128, 128, 64, 4, 3),
    ProductTile(128, 128, 64, 8, 4, persistent=True),
    ProductTile(128, 256, 64, 8, 3, persistent=True),
    ProductTile(128, 256, 32, 8, 5, persistent=True),
]
ATTENTION_TILES = [
    AttentionTile(*tile) for tile in ((16, 128, 4), (32, 64, 2), (64, 64, 4), (64, 128, 4), (128, 64, 8), (128, 64, 4))
]


def candidates(operation: str, backend: str, rows: int) -> list[Any]:
    if operation == "attention":
        return [*ATTENTION_TILES, "sdpa"]
    tiles = HOPPER_TILES[operation] if backend == "cuda" else SMALL_TILES + LARGE_TILES
    smallest, largest = (64 * 128, math.inf) if rows > 4000 else (0, 64 * 128 if rows < 400 else math.inf)
    narrowest = 32 if operation in ("out", "down") else 64  # the others need whole heads, or gate and up
    return [tile for tile in tiles if tile.cols >= narrowest and smallest <= tile.rows * tile.cols <= largest]


class Bench:
    def __init__(self, batch: int, tokens: int) -> None:
        self.thinker = reference.Thinker().to("cuda", torch.bfloat16)
        self.c, self.y, self.z = torch.randn(3, batch, tokens, 512, device="cuda", dtype=torch.bfloat16)
        self.core = core_of(self.thinker.L_level, self.thinker.rope_tables(self.c))
        self.calls = 14 if batch * tokens < 4000 else 3
        self.start = portable_plan(batch * tokens, 512, 64, torch.bfloat16)

    def run(self, plan: Plan, calls: int) -> None:
        recurse(self.core, plan, self.c, self.y, self.z, 1, calls - 1)

    def fits(self, plan: Plan) -> bool:
        """Compiles and loads the plan's kernels."""
        try:
            self.run(plan, 2)
        except triton.OutOfResources:
            return False
        return True

    def microseconds_a_block(self, plan: Plan) -> float:
        if not self.fits(plan):
            return math.inf
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        self.run(plan, self.calls)
        graph.capture_end()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(9)]
        graph.replay()
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times = (before.elapsed_time(after) for before, after in itertools.pairwise(events))
        return 1e3 * statistics.median(times) / (2 * self.calls)


def descend(bench: Bench, plan: Plan, backend: str) -> Plan:
    """One pass over the operations. Each keeps its tile unless another makes the whole block faster."""
    for operation in OPERATIONS:
        if backend == "cuda" and operation == "attention":
            continue
        tiles = dict.fromkeys([getattr(plan, operation), *candidates(operation, backend, bench.c[..., 0].numel())])
        times = {tile: bench.microseconds_a_block(plan._replace(**{operation: tile})) for tile in tiles}
        plan = plan._replace(**{operation: min(times, key=times.__getitem__)})
        ranking = (f"{'/'.join(map(str, _fields(tile)))} {times[tile]:.1f}" for tile in sorted(times, key=times.get))
        print(tuple(bench.c.shape[:2]), backend, operation, *ranking, sep=" | ", flush=True)
    return plan


def resident_wins(bench: Bench, plan: Plan) -> bool:
    """Whether one launch for the whole recursion beats the best tiles."""
    if not can_reside(bench.core, bench.c.device):
        return False
    check_forward(plan._replace(resident=True), Architecture.of(bench.core, bench.c), bench.c)
    launches, resident = (bench.microseconds_a_block(plan._replace(resident=choice)) for choice in (False, True))
    print(tuple(bench.c.shape[:2]), f"launches {launches:.1f}", f"resident {resident:.1f}", sep=" | ", flush=True)
    return resident < launches


def _fields(tile: Any) -> list[Any]:
    return [type(tile).__name__, *(dataclasses.astuple(tile) if dataclasses.is_dataclass(tile) else [tile])]


def _compile(job: tuple[str, Any, int]) -> None:
    operation, tile, tokens = job
    bench = Bench(1, tokens)
    bench.fits(bench.start._replace(**{operation: tile}))


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune the Thinker's kernels on an sm_90 GPU.")
    parser.add_argument("--out", type=Path, required=True, help="the table to write")
    args = parser.parse_args()

    jobs = [(op, tile, 81) for op in OPERATIONS if op != "attention" for tile in candidates(op, "triton", 1000)]
    jobs += [("attention", tile, tokens) for tokens in {tokens for _, tokens in SHAPES} for tile in ATTENTION_TILES]
    with ProcessPoolExecutor(min(16, os.cpu_count() or 1), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, jobs))  # fills Triton's cache on disk

    rows, plans = [], []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch, tokens in SHAPES:
            bench, row = Bench(batch, tokens), {"batch": batch, "tokens": tokens}
            plan = bench.start
            for backend in ("triton", "cuda"):  # a CUDA kernel has to beat the best Triton one
                plan = descend(bench, plan, backend)
                row[backend] = {operation: _fields(tile) for operation, tile in zip(OPERATIONS, plan, strict=False)}
            rows.append(row)
            plans.append(plan)
            records.write(args.out, "plans", rows)
            torch.cuda.empty_cache()
        # Last, so that a machine which refuses a cooperative launch still gets its tiles.
        for shape, row, plan in zip(SHAPES, rows, plans, strict=True):
            row["cuda"]["resident"] = resident_wins(Bench(*shape), plan)
            records.write(args.out, "plans", rows)


if __name__ == "__main__":
    main()
