"""How the engine shares its work, and how many threads it takes."""

import ctypes

import numpy as np
import pytest
import torch
from cpu_support import pair

from bench.speed.cpu import scaling
from path_fast.kernels.cpu import cores, library


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, None),
        (
            {
                "proc/self/cgroup": "0::/pod/job",
                "sys/fs/cgroup/pod/cpu.max": "50000 100000",
                "sys/fs/cgroup/pod/job/cpu.max": "800000 100000",
            },
            1,
        ),
        (
            {
                "proc/self/cgroup": "5:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            4,
        ),
        (
            {
                "proc/self/cgroup": "4:cpu:/",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            None,
        ),
        ({}, None),
    ],
)
def test_the_quota_of_either_version_of_control_groups(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 12), (5, 5)])
def test_openmp_is_asked_for_teams_of_one_size(threads, monkeypatch, quota, expected):
    sizes, work = [], ctypes.CFUNCTYPE(None, ctypes.c_void_p)

    @ctypes.CFUNCTYPE(None, work, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    def parallel(enter, given, size, _):
        sizes.append(size)
        enter(given)  # one thread has to be able to do it all

    fast, c = pair(128, 4)[0], torch.randn(3, 40, 128)
    usual = fast(c).logits
    threads(12)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    monkeypatch.setattr(library, "_borrowed", lambda: [ctypes.cast(parallel, ctypes.c_void_p).value, None, None, None])
    for batch in (1, 3):
        (logits := fast(c[:batch]).logits).sum().backward()
        torch.testing.assert_close(logits, usual[:batch])
    assert len(sizes) > 4
    assert set(sizes) == {expected}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@torch.no_grad()
def test_every_product_has_a_task_for_each_of_64_cores(precision):
    fast, c = pair(512, 8, num_layers=1, l_cycles=1)[0], torch.randn(1, 81, 512)
    fast.precision = precision
    usual = fast(c).state.y
    with cores.traced(64) as tracing:
        assert torch.equal(fast(c).state.y, usual)
    think = tracing.tasks()[tracing.tasks()["region"] == tracing.trace.regions - 1]
    _, tasks = np.unique(think["phase"], return_counts=True)
    assert set(think["seats"]) == {64}
    assert tasks.min() >= 24  # attention's: 8 heads, and at least 3 strips of queries
    assert (tasks >= 64).sum() >= 2 * 8  # two updates of QKV, out, and three slices of the MLP each way


def test_the_simulation_on_cases_that_can_be_worked_out(monkeypatch):
    monkeypatch.setattr(scaling, "HOP", 0)
    monkeypatch.setattr(scaling, "WAKING", 0)
    assert scaling.phase_time(np.array([5, 5, 5, 5, 5]), 4) == 10
    assert scaling.phase_time(np.array([9, 1, 1, 1, 1, 1]), 2) == 9  # the second seat takes what the first has left
    kinds = [(name, int) for name in ("region", "job", "phase", "seats", "nanoseconds")]
    jobs = [(0, 0, 0, 1, 4), (0, 1, 0, 1, 6), (0, 2, 0, 2, 3), (0, 2, 0, 2, 3), (0, 2, 2, 2, 1), (1, 0, 0, 2, 7)]
    assert scaling.replayed(np.array(jobs, kinds), 2) == pytest.approx((6 + 3 + 1 + 7) / 1e9)
