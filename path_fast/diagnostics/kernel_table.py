"""Where the time of a run goes, kernel by kernel."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from ..kernels.cpu import timing
from ..kernels.ledger import Entry

_OURS = re.compile(r"\b(thinker|painter|adapter|encoder)_[a-z_]+")
_EPILOGUE = re.compile(r"(QkvRope|SwiGlu\w*|Residual)<")


class Launch(NamedTuple):
    name: str
    start: float  # microseconds
    end: float


@dataclass
class Row:
    name: str
    calls: int = 0
    microseconds: float = 0
    flops: int = 0  # these two are known for path_fast's own kernels only
    bytes: int = 0


def run_profiled(work: Callable[[], object], device: torch.device) -> profile:
    on_gpu = device.type == "cuda"
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
    with profile(activities=activities, record_shapes=not on_gpu) as profiled:
        work()
        if on_gpu:
            torch.cuda.synchronize(device)
    return profiled


def gpu_launches(profiled: profile) -> list[Launch]:
    events = (event for event in profiled.events() or () if event.device_type == torch.autograd.DeviceType.CUDA)
    return [Launch(event.name, event.time_range.start, event.time_range.end) for event in events]


def kernel_rows(launches: Iterable[Launch], ledger: Sequence[Entry]) -> list[Row]:
    """`ledger` has an entry for each launch of path_fast's own, in order."""
    launches = sorted(launches, key=lambda launch: launch.end)
    if (seen := sum(bool(_OURS.search(launch.name)) for launch in launches)) != len(ledger):
        raise ValueError(f"the profiler saw {seen} of {len(ledger)} launches; profile less work")
    rows: dict[str, Row] = {}
    entries, previous_end = iter(ledger), 0.0
    for launch in launches:
        entry = next(entries) if _OURS.search(launch.name) else Entry("", 0, 0)
        name = ", ".join(filter(None, (_short(launch.name), entry.label)))
        row = rows.setdefault(name, Row(name))
        # A dependent launch starts early and waits. That time belongs to the kernel that it waits for.
        row.microseconds += launch.end - max(launch.start, previous_end)
        row.calls, row.flops, row.bytes = row.calls + 1, row.flops + entry.flops, row.bytes + entry.bytes
        previous_end = launch.end
    return sorted(rows.values(), key=lambda row: -row.microseconds)


def operator_rows(profiled: profile) -> list[Row]:
    """What stands in for kernels on a CPU. The shapes tell one product from another."""
    rows = []
    for event in profiled.key_averages(group_by_input_shape=True):
        shapes = ", ".join("×".join(map(str, shape)) for shape in event.input_shapes[:2] if shape)
        rows.append(Row(f"{event.key} {shapes}".strip(), event.count, event.self_cpu_time_total))
    return sorted(rows, key=lambda row: -row.microseconds)


def _short(name: str) -> str:
    if ours := _OURS.search(name):
        return " ".join([ours[0], *_EPILOGUE.findall(name)[:1]])
    return re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", name)[:60]


def stage_rows(run: Callable[[], object]) -> list[Row]:
    """The CPU engine's fused stages. A convolution counts as a plain one, though Winograd's does a quarter of that."""
    with timing.recording() as recorded:
        started = time.perf_counter()
        run()
        outside = time.perf_counter() - started - sum(recorded.seconds.values())
    rows = [
        Row(stage, recorded.calls[stage], 1e6 * s, int(recorded.flops[stage])) for stage, s in recorded.seconds.items()
    ]
    return sorted(
        [*rows, Row("Python, PyTorch and hashing the weights", 1, 1e6 * outside)], key=lambda row: -row.microseconds
    )
