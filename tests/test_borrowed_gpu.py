"""A part that has tested nothing must not count as done."""

import sys
import time

import pytest

from bench import borrowed_gpu, kit
from bench.borrowed_gpu import Command, shortfall


@pytest.mark.parametrize(
    ("bodies", "cause"),
    [
        (["pass", "pytest.skip('needs two GPUs')"], None),
        (["pass", "pytest.skip('the CUDA kernels were not built')"], "were not built"),
        (["pytest.skip('needs two GPUs')"], "no test ran"),
        (["assert False"], "status 1"),
    ],
)
def test_a_skip_counts_only_if_the_card_could_not_have_run_it(tmp_path, monkeypatch, bodies, cause):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # --slow is unknown outside tests/
    tests = (f"def test_{number}(): {body}" for number, body in enumerate(bodies))
    (file := tmp_path / "test_part.py").write_text("\n".join(["import pytest", *tests]))
    command = Command([sys.executable, "-m", "pytest", "--rootdir", tmp_path, file])
    found = shortfall(command, tmp_path / "log", time.monotonic() + 120, on_gpu=True)
    assert found is None if cause is None else cause in found


def test_a_part_that_is_cut_short_is_not_done_even_if_it_ends_well(tmp_path):
    patient = Command(["sh", "-c", "trap 'exit 0' INT; while :; do sleep 0.1; done"])
    assert shortfall(patient, tmp_path / "log", time.monotonic() + 0.5, on_gpu=True) == "it ran out of time"


def test_another_machine_goes_on_from_the_archive(tmp_path, monkeypatch):
    first, second, packed = (tmp_path / name for name in ("first", "second", "kit"))
    for folder in (first / "cache", second, packed / f"wheels-{sys.version_info.major}.{sys.version_info.minor}"):
        folder.mkdir(parents=True)
    (first / "cache" / "winners.json").write_text("{}")
    (first / "tune.done").touch()
    borrowed_gpu._archive(first)
    (first / kit.ARCHIVE).rename(packed / kit.ARCHIVE)
    for name, value in {"KIT": packed, "BUILD": ["true"], "_pip": lambda *_: None}.items():
        monkeypatch.setattr(kit, name, value)
    monkeypatch.setenv("PYTHONPATH", "")
    kit.unpack(second)
    assert sorted(path.name for path in second.rglob("*")) == ["cache", "tune.done", "winners.json"]
