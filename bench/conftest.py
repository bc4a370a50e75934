"""How every benchmark is timed, and the closing table."""

import functools
import gc
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest
import torch
from tabulate import tabulate
from torch.utils.benchmark import Timer

import path_fast
from bench import records
from bench.speed.cpu import results

ON_GPU = torch.cuda.is_available()
BASELINE = "baseline"
_rows: list[dict[str, Any]] = []
_cpu_rows: list[dict[str, Any]] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path, help="write the closing table there, in place of the same works")
    parser.addoption(
        "--cpu-results", type=Path, help="write the rows of bench/speed/cpu there, in place of those of the same work"
    )
    parser.addoption(
        "--quick", action="store_true", help="one turn of the first case of each, only to see that it runs"
    )
    group = parser.getgroup("curves", "the compute-versus-accuracy curves")
    group.addoption("--curves", type=Path, default=".benchmarks/curves.json", help="their file; the figure goes beside")
    group.addoption("--breadth-curves", type=Path, default=".benchmarks/breadth.json", help="the same for breadth")
    group.addoption("--model", type=Path, help="a run or saved model, in place of the shipped ones")
    group.addoption("--diffusion", type=Path, help="a run of the diffusion baseline")
    group.addoption("--data", type=Path, help="folder with mnist/ and sudoku/")
    group.addoption("--long", action="store_true", help="200 puzzles, going on where an earlier run was stopped")
    group.addoption("--puzzles", type=int, help="how many each point solves")


def pytest_configure() -> None:
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 1000  # past the limit, a baseline would quietly run uncompiled


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """--quick keeps one case of each benchmark for each of its contenders and curves."""
    if config.getoption("--quick"):
        first_cases: dict[tuple[Any, ...], pytest.Function] = {}
        for item in items:
            case = item.callspec.params if hasattr(item, "callspec") else {}
            first_cases.setdefault((item.function, case.get("contender"), case.get("curve")), item)
        items[:] = first_cases.values()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shipped() -> path_fast.PaThPipeline:
    pipe = path_fast.load_pipeline(name="sudoku-path")
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture
def pipe(shipped: path_fast.PaThPipeline) -> Iterator[path_fast.PaThPipeline]:
    yield shipped.run_on("auto")
    shipped.release_graphs()


@pytest.fixture
def held() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def report() -> Callable[[dict[str, Any]], None]:
    return _rows.append


@pytest.fixture
def cpu_report() -> Callable[[dict[str, Any]], None]:
    return _cpu_rows.append


@pytest.fixture
def quick(pytestconfig: pytest.Config) -> bool:
    return pytestconfig.getoption("--quick")


@functools.cache
def _peak_tflops() -> float:
    """What the card sustains on a large bf16 product of random numbers, once its power limit has taken hold."""
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    product = Timer("matrix @ matrix", globals={"matrix": matrix})
    product.timeit(300)
    return 2 * 8192**3 / product.timeit(300).mean / 1e12


def _reserved() -> int:
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() if ON_GPU else 0


@pytest.fixture
def measure(benchmark: Any) -> Iterator[Callable[..., None]]:
    """Times `call` by the wall clock, up to a synchronisation, after `warm_up` (by default two calls).

    `call` does the work `repeats` times, and once it costs `flops`. `facts` about its last result join the row.
    """
    torch.manual_seed(0)
    before = _reserved()

    def run(
        work: str,
        contender: str,
        call: Callable[[], Any],
        flops: float,
        rounds: int,
        repeats: int = 1,
        warm_up: Callable[[], Any] | None = None,
        facts: Callable[[], dict[str, Any]] | None = None,
    ) -> None:
        def timed() -> None:
            call()
            if ON_GPU:
                torch.cuda.synchronize()

        (warm_up or call)()  # compiles and captures
        if benchmark.disabled:  # as under xdist, where many workers fill the compilers' caches for a timed run
            return
        _reserved()
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        (warm_up or call)()
        if ON_GPU:
            torch.cuda.synchronize()
        benchmark.group = work
        benchmark.pedantic(timed, rounds=rounds)
        stats = benchmark.stats.stats
        row = {"work": work, "contender": contender, "rounds": rounds, **(facts() if facts else {})}
        row |= {name: float(f"{1e3 * getattr(stats, name) / repeats:.4g}") for name in ("median", "min", "max")}
        row["tflops"] = round(flops * repeats / stats.median / 1e12, 2)
        row["peak_mib"] = (torch.cuda.max_memory_reserved() - before) >> 20 if ON_GPU else None
        row["share_of_peak"] = round(row["tflops"] / _peak_tflops(), 3) if ON_GPU else None
        benchmark.extra_info.update(row | records.machine())
        _rows.append(row)

    with torch.no_grad():
        yield run


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for file, option in (("test_curves.py", "--curves"), ("test_breadth.py", "--breadth-curves")):
        if any(file in report.nodeid for report in terminalreporter.stats.get("passed", ())):
            terminalreporter.line(f"Curves are in {config.getoption(option)}, and their figure is beside it.")
    if _cpu_rows:
        terminalreporter.section(records.cpu())
        terminalreporter.line(results.summary(_cpu_rows))
    if _cpu_rows and (path := config.getoption("--cpu-results")):
        earlier = json.loads(path.read_text()) if path.exists() else {}
        kept = results.by_work(earlier["milliseconds"] if earlier.get("device") == records.cpu() else [])
        rows = [row for work in (kept | results.by_work(_cpu_rows)).values() for row in work.values()]
        peers = {
            name: version(name) if find_spec(name) else earlier[name]
            for name in ("onnxruntime", "openvino", "nncf", "torchao", "zentorch")
            if find_spec(name) or (kept and name in earlier)
        }
        records.write(path, "milliseconds", rows, device=records.cpu(), **peers)
    if not _rows:
        return
    against = BASELINE if ON_GPU else "eager"
    times = {row["work"]: row["median"] for row in _rows if row["contender"] == against}
    works = [row["work"] for row in _rows]
    table = [
        (
            *(row.get(name) or None for name in ("work", "contender", "median", "tflops", "share_of_peak", "peak_mib")),
            f"{times[row['work']] / row['median']:.2f}×" if row["work"] in times else None,
        )
        for row in sorted(_rows, key=lambda row: works.index(row["work"]))
    ]
    headers = ("work", "contender", "ms", "TFLOP/s", "of peak", "MiB", f"speed over {against}")
    terminalreporter.section(", ".join(records.machine().values()))
    terminalreporter.line(tabulate(table, headers, floatfmt=("", "", "g", "g", ".0%")))
    if path := config.getoption("--results"):
        earlier = json.loads(path.read_text()) if path.exists() else {}
        kept = results.by_work(earlier["milliseconds"] if earlier.get("device") == records.machine()["device"] else [])
        rows = [row for work in (kept | results.by_work(_rows)).values() for row in work.values()]
        records.write(path, "milliseconds", rows, **({"peak_tflops": round(_peak_tflops())} if ON_GPU else {}))
