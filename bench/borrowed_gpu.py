"""All that a GPU has to tell, in order of worth, in parts that each end within ten minutes and leave their results.

    python -m bench.borrowed_gpu --pack [--data DATA] [--earlier ARCHIVE]   # here, for a machine without a network
    python -m bench.borrowed_gpu --out DIR [--data DATA] [--only PART]...   # there

DIR gets each part's log, the files that `python -m bench.report` reads once they are in bench/results, and an archive
of all that. A part that is done is not run again. Without a GPU it makes a dry run of every part at a tiny size.
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from bench import kit

SECONDS, GRACE_SECONDS = 560, 20  # an interrupted part has the second to save what it has
LONG_PARTS = ("train", "curves")  # they run only when they are named
# A test that is skipped for any other reason leaves its part undone.
EXCUSES = re.compile(r"flash_attn|needs two GPUs|\.\./shared|needs --data|are for sm_90|needs 16 cores")
HEADLINES = ["test_think[1-81-", "test_think[256-81-", "in_fp8", "test_painter_step[256", "test_solve["]
HEADLINES += ["test_training_step[", "test_default_model["]


class Command(NamedTuple):
    words: list[object]
    report: Path | None = None  # takes its standard output
    only_compiles: bool = False  # so its failure is none of the part's


def parts(out: Path, data: Path | None, on_gpu: bool) -> dict[str, list[Command]]:
    pytest, path_fast = ([sys.executable, "-m", module] for module in ("pytest", "path_fast"))
    reads, workers = ["--data", data] if data else [], f"--numprocesses={min(12, os.cpu_count() or 1)}"
    bench = [*pytest, "--benchmark-only", "-q", *reads, *([] if on_gpu else ["--quick"])]
    # A test that hangs in a kernel hears no signal, so its worker has to end.
    tests = [*pytest, "-q", "--timeout=200", "--timeout-method=thread", "--tb=short", workers, "--dist=worksteal"]
    kernels = ["tests/kernels", "--ignore=tests/kernels/test_compile_ahead.py", "--ignore=tests/kernels/emulator"]
    others = ["tests/sampling", "tests/training/test_step.py", "tests/interop", "tests/tuning"]
    others += [f"tests/engine/test_{name}.py" for name in ("groups", "sessions", "stress")]
    few = [] if on_gpu else ["-k", "test_inject or test_sessions"]

    def timed(chosen: str) -> list[Command]:
        """Compiling takes far longer than timing, so it comes first and on all cores."""
        which = ["bench/speed", "--ignore=bench/speed/cpu", "-k", chosen]
        compiling = Command([*pytest, "-q", workers, *reads, *which, "--deselect=bench/speed/test_first"], None, True)
        return [*[compiling] * on_gpu, Command([*bench, *which, "--results", out / "speed.json"])]

    headline = f"({' or '.join(HEADLINES)})"
    profile = [*path_fast, "profile", "--no-graphs", "--bare", "--n-sup=1"]
    ncu = ["ncu", "--nvtx", "--profile-from-start=off", "--clock-control=none", "--set=full", "--launch-count=12", "-f"]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name=kns=path_fast"]
    sanitized = [*pytest, "-q", "tests/kernels/test_sanitized.py"]
    tiny = [] if on_gpu else ["--model=sudoku-mini", "--batch=1"]
    cores = [*bench, "bench/speed/cpu/test_solver.py", "-k", "test_command", "--cpu-results", out / "speed-cpu.json"]
    run = out / "run"
    train = [*path_fast, "train", "sudoku-extreme-fast", "--out", run, *(reads if on_gpu else ["--smoke"])]
    return {
        "kernels": [Command([*tests, *kernels, "tests/engine/gpu", *few])],
        "tune": [Command([*path_fast, "tune", "--json", "--no-compare", *tiny], out / "tune.json")],
        "headlines": timed(f"{headline} and not eager and not Triton and not savings" if on_gpu else "generators"),
        "tests": [Command([*tests, *others, *few])],
        "sanitizer": [
            Command([*sanitizer, f"--tool={tool}", *sanitized]) for tool in ("memcheck", "synccheck") * on_gpu
        ],
        "ncu": [Command([*ncu, "-o", out / "think", *profile] if on_gpu else profile)],
        "speed": timed(f"not {headline}" if on_gpu else "generators"),
        "cpu": [Command(cores)],
        "train": [Command([*train, *(["--resume"] if (run / "checkpoint.safetensors").exists() else [])])],
        "curves": [Command([*bench, "bench/accuracy/test_curves.py", "--long", "--curves", out / "curves-gpu.json"])],
    }


def shortfall(command: Command, log: Path, deadline: float, on_gpu: bool) -> str | None:
    """Run it, and say why it does not count."""
    words = [*map(str, command.words)]
    if shutil.which(words[0]) is None:
        return f"{words[0]} is not installed"
    with (
        log.open("a") as errors,
        (command.report or log).open("w" if command.report else "a") as output,
        tempfile.TemporaryDirectory() as scratch,
    ):
        print(f"$ {shlex.join(words)}", file=errors, flush=True)
        junit = Path(scratch, "junit.xml")
        words += [f"--junitxml={junit}"] * ("pytest" in words)
        child = subprocess.Popen(words, cwd=kit.ROOT, stdout=output, stderr=errors, start_new_session=True)
        try:
            status = child.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            return "it ran out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        if command.only_compiles:
            _forget_choices_made_in_a_crowd()
            return None
        if status:
            return f"it ended with status {status}"
        if command.report and '"complete": false' in command.report.read_text():
            return "it ran out of time"
        return unexcused_skip(junit) if on_gpu and junit.exists() else None


def unexcused_skip(junit: Path) -> str | None:
    cases = list(ElementTree.parse(junit).iter("testcase"))
    reasons = [f"{skip.get('message')} {skip.text}" for case in cases for skip in case.iter("skipped")]
    if unexcused := [reason for reason in reasons if not EXCUSES.search(reason)]:
        return f"{len(unexcused)} tests were skipped, the first since {unexcused[0]}"
    return "no test ran" if len(reasons) == len(cases) else None


def _forget_choices_made_in_a_crowd() -> None:
    """Inductor times its candidates, and keeps the winners. With others on the card, those would slow the baseline."""
    for file in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        file.unlink()


def run_parts(out: Path, data: Path | None, only: list[str] | None) -> bool:
    out.mkdir(parents=True, exist_ok=True)
    kit.unpack(out)
    os.environ["PATH_FAST_CACHE"] = str(out / "cache")  # so that the winners travel with the results
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(tempfile.gettempdir(), "path_fast_inductor")))
    on_gpu = subprocess.run([sys.executable, "-c", "import torch; exit(torch.cuda.is_available())"]).returncode == 1
    data, all_done = data or next(kit.KIT.glob("data"), None), True
    for name, commands in parts(out, data, on_gpu).items():
        if (name not in only if only else name in LONG_PARTS) or (done := out / f"{name}.done").exists():
            continue
        began, log = time.monotonic(), out / f"{name}.log"
        causes = [cause for each in commands if (cause := shortfall(each, log, began + SECONDS, on_gpu))]
        if on_gpu and not causes:
            done.touch()
        all_done &= not causes
        verdict = f"not done: {causes[0]}. See {log}" if causes else "done" if on_gpu else "dry run done"
        print(f"{name}, {time.monotonic() - began:.0f} s: {verdict}", flush=True)
        _archive(out)
    return all_done


def _archive(out: Path) -> None:
    with tarfile.open(staged := out / f"{kit.ARCHIVE}.part", "w:xz", preset=1) as archive:
        for entry in (each for each in out.iterdir() if not each.name.startswith(kit.ARCHIVE)):
            archive.add(entry, entry.name)
    staged.replace(out / kit.ARCHIVE)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description="Test, tune, measure, profile and train on a GPU.")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--out", type=path, help="run the parts, and leave their results here")
    action.add_argument("--pack", action="store_true", help=f"put what an offline machine lacks into {kit.KIT.name}")
    parser.add_argument("--data", type=path, help="folder with mnist/ and sudoku/")
    parser.add_argument("--only", action="append", choices=parts(Path(), None, True))
    parser.add_argument("--earlier", type=path, help=f"with --pack: the {kit.ARCHIVE} to go on from")
    parser.add_argument("--python", default="3.12", help="with --pack: that machine's version")
    args = parser.parse_args()
    if args.pack:
        print(f"{kit.KIT} has {kit.pack(args.python, args.data, args.earlier) / 2**20:.1f} MiB")
    else:
        sys.exit(not run_parts(args.out, args.data, args.only))


if __name__ == "__main__":
    main()
