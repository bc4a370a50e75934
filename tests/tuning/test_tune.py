import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from commands import app
from small_model import small_model
from typer.testing import CliRunner

import path_fast
from path_fast.engine import tuned
from path_fast.kernels.cpu import library
from path_fast.tuning import Session, Subject, trials
from path_fast.tuning.worker import JobError, Worker

CPU = torch.device("cpu")
TINY = {"hidden_size": 64, "num_heads": 2, "num_layers": 1, "h_cycles": 1, "l_cycles": 1}


@pytest.fixture(autouse=True)
def _own_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH_FAST_CACHE", str(tmp_path / "cache"))
    tuned._stored.cache_clear()
    yield
    tuned._stored.cache_clear()


def test_a_crash_a_hang_and_an_error_each_cost_one_job():
    with Worker() as worker:
        with pytest.raises(JobError, match="crashed with SIGABRT"):
            worker.run(30, os.abort)
        with pytest.raises(JobError, match="no answer in 0 s"):
            worker.run(0.1, time.sleep, 600)
        child = worker.run(30, os.getpid)
        with pytest.raises(JobError, match="ValueError"):
            worker.run(30, int, "x")
        assert worker.run(30, os.getpid) == child != os.getpid()


def test_the_command_checks_and_times_the_cpu_engine_beside_torch_compile(tmp_path):
    small_model().save_pretrained(tmp_path / "model")
    result = CliRunner().invoke(
        app, ["tune", "--model", str(tmp_path / "model"), "--batch=2", "--json", "--device=cpu"]
    )
    report = json.loads(result.stdout)
    assert (result.exit_code, report["complete"]) == (0, True)
    fp32, int8, painter = report["results"]
    assert not [each for row in report["results"] for each in row["candidates"] if "fault" in each]
    assert fp32["speed_up"] == pytest.approx(fp32["baseline_ms"] / fp32["ms"], abs=0.01)
    assert (int8["baseline_ms"], "Painter" in painter["work"]) == (fp32["baseline_ms"], True)
    (winner,) = tuned.winners(CPU, "think")
    assert winner.choice["instruction_set"] == library.current().name


def test_the_engine_runs_the_instruction_set_that_was_kept():
    choice = {"instruction_set": "portable"}
    tuned.keep(CPU, tuned.Winner(work="think", network="any", tokens=0, batch=0, backend="cpu", choice=choice))
    (thinker := path_fast.Thinker(**TINY))(torch.randn(1, 3, 64), n_sup=1)
    assert thinker.last_backend.reason.startswith("portable")


def test_a_set_that_has_to_be_asked_for_is_tried_only_then(monkeypatch):
    def tried():
        session = Session(CPU, torch.float32, 600, lambda _: None, as_gpu=False)
        session.run([Subject("tiny", TINY, 5)], [1], compares=False)
        return {each["name"] for each in session.results[0]["candidates"]}

    monkeypatch.setattr(library, "supported", lambda: [library.INSTRUCTION_SETS[name] for name in ("amx", "avx2")])
    monkeypatch.setattr(library, "is_built", lambda _: True)
    monkeypatch.setattr(Worker, "run", lambda *_: 1.0)
    assert tried() & {"amx", "avx2"} == {"avx2"}
    monkeypatch.setenv(library.VARIABLE, "amx")
    assert tried() >= {"amx", "avx2"}


def test_winners_outlive_a_rebuild_but_not_a_change_of_the_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "_KERNELS", tmp_path / "kernels")
    digests = []
    for name in ("csrc/a.cu", "kernels/a.so", "kernels/a.so", "csrc/a.cu", "kernels/a.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(str(len(digests)))
        digests.append(tuned.machine.__wrapped__(CPU)["kernels"])
    assert (digests[1] == digests[2], len(set(digests))) == (True, 4)


@pytest.mark.gpu
def test_only_the_child_opens_the_card():
    program = """if __name__ == "__main__":
        import torch, path_fast.cli
        try:
            path_fast.cli.main()
        finally:
            assert not torch._C._cuda_hasPrimaryContext(0)
    """
    arguments = ["tune", "--model=sudoku-mini", "--batch=1", "--minutes=0.4", "--no-compare", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments]))
    assert report["results"][0]["ms"]


def test_a_damaged_file_is_passed_over_with_a_warning():
    tuned.file_for(CPU).parent.mkdir(parents=True)
    tuned.file_for(CPU).write_text('{"format_version": 1, "winners": [{')
    with pytest.warns(path_fast.SlowPathWarning, match="cannot be read"):
        assert tuned.winners(CPU, "think") == []


def test_ctrl_c_keeps_what_was_found_and_leaves_no_child(tmp_path):
    command = [sys.executable, "-m", "path_fast", "tune", "--model=sudoku-mini", "--json", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tuner:
        next(line for line in tuner.stderr if "int8" in line)
        children = Path(f"/proc/{tuner.pid}/task/{tuner.pid}/children")
        children = children.read_text().split() if children.exists() else []
        tuner.send_signal(signal.SIGINT)
        report = json.loads(tuner.communicate()[0])
    assert (tuner.returncode, report["complete"], len(tuned.winners(CPU, "think"))) == (130, False, 1)
    assert not [
        pid
        for pid in children
        if Path(f"/proc/{pid}/cmdline").exists() and b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


@pytest.mark.triton
def test_a_gpus_search_keeps_the_fastest_plan_that_passed(monkeypatch):
    """In the interpreter, with made-up times, and with one tile that gives wrong numbers."""
    from path_fast.engine.backends.gpu import plan, recursion
    from path_fast.kernels.tiles import ProductTile
    from path_fast.tuning import gpu_candidates

    wrong, good = ProductTile(16, 64, 32, 4, 2), ProductTile(16, 64, 64, 4, 2)
    monkeypatch.setattr(gpu_candidates, "PRODUCT_TILES", [wrong, good])
    monkeypatch.setattr(gpu_candidates, "ATTENTION_TILES", [])
    monkeypatch.setattr(recursion, "gate", lambda *args, gate=recursion.gate: gate(*args) * (1 + (args[2] == wrong)))

    def seconds(call, _):
        call()
        tried = plan.parsed(tuned.on_trial().choice)
        return {wrong: 0.1, good: 0.5, "cublas": 1}.get(tried.gate_up, 2) + tried.reference

    def in_this_process(_, limit, function, *arguments):
        try:
            return function(*arguments)
        except path_fast.KernelMismatchError as error:
            raise JobError(str(error)) from None

    monkeypatch.setattr(trials, "_seconds", seconds)
    monkeypatch.setattr(Worker, "run", in_this_process)
    device = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    session = Session(device, torch.float16, 600, lambda _: None, as_gpu=True)
    session.run([Subject("tiny", TINY, 5)], [2], compares=False)
    (row,) = session.report()["results"]
    assert [each["name"] for each in row["candidates"] if "fault" in each] == [f"gate_up: {wrong}"]
    assert row["candidates"][-1]["name"] == "the backward kernels"

    sizes = plan.Sizes(64, 32, 256, None)
    assert plan.sourced_plan(sizes, device, torch.float16, 8, 5, "auto")[0] == plan.LIBRARY._replace(gate_up=good)
    for other in ((torch.float16, 9, 5), (torch.float16, 2, 6), (torch.float32, 2, 5)):
        assert plan.sourced_plan(sizes, device, *other, "auto")[0] == plan.LIBRARY
