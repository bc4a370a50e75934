"""How fast puzzles are generated, drawn and cached. PATH_FAST_BENCH_PUZZLES sets how many one core makes."""

import os
import time

import pytest

from path_fast.tasks import Data, Task, _cache
from path_fast.tasks.pairs import blocks

COUNT = int(os.environ.get("PATH_FAST_BENCH_PUZZLES", 0))
CORES, PUZZLES, SECONDS = 16, 30_000, 120


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path))


@pytest.mark.parametrize("kind", ["maze", "queens", *("polygon", "steiner", "square") * bool(COUNT)])
def test_one_core(benchmark, report, monkeypatch, tmp_path, kind):
    task, count = Task.model_validate({"kind": kind}), COUNT or 7
    monkeypatch.setattr(_cache, "cores", lambda: 1)
    began = time.process_time()  # not the wall clock, so that a busy machine does not count against it
    benchmark.pedantic(_cache.filled, (kind, "train", blocks(count), task.generate))
    if not benchmark.disabled:
        each = (time.process_time() - began) / count
        size = sum(file.stat().st_size for file in tmp_path.rglob("*.npz")) / count
        benchmark.extra_info.update(extrapolated_seconds=each * PUZZLES / CORES, bytes_a_puzzle=size)
        report({"work": f"generate {kind}, each of {count}", "contender": "CPU time", "median": round(1e3 * each, 1)})


@pytest.mark.skipif(_cache.cores() < CORES, reason=f"needs {CORES} cores")
@pytest.mark.parametrize("kind", ["maze", "queens"])
def test_a_training_set_takes_under_two_minutes(benchmark, kind):
    benchmark.pedantic(Task.model_validate({"kind": kind, "train_size": PUZZLES}).pairs, (Data(), "train"))
    assert benchmark.disabled or benchmark.stats.stats.median < SECONDS
