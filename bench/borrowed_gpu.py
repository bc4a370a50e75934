"""All that a GPU has to tell, in order of worth, in parts that each end within ten minutes and leave their results.

    python -m bench.borrowed_gpu --out DIR [--data DATA] [--only PART]...

DIR gets each part's log, and the files that `python -m bench.report` reads once they are in bench/results. A part that
has succeeded there is not run again. Without a GPU it rehearses every part at a tiny size.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

SECONDS, GRACE_SECONDS = 560, 25  # an interrupted part has the second to save what it has
ROOT = Path(__file__).resolve().parents[1]


def parts(out: Path, data: Path | None, on_gpu: bool) -> dict[str, list[list[object]]]:
    pytest, path_fast = ([sys.executable, "-m", module] for module in ("pytest", "path_fast"))
    reads = ["--data", data] if data else []
    bench = [*pytest, "--benchmark-only", "-q", *([] if on_gpu else ["--quick"])]
    tests = [*pytest, "-q", "--timeout=120", "--ignore=tests/kernels/test_compile_ahead.py"]
    tests += ["tests/kernels", "tests/engine/gpu", "tests/sampling", "tests/training/test_step.py"]
    resident = "tests/kernels/test_resident_kernel.py"  # its trap would end the process, so it has one of its own
    by_card = [["-m", "not hopper"], ["-m", "hopper", f"--ignore={resident}"]] if on_gpu else [["-k", "padding"]]
    tiny = [] if on_gpu else ["--model=sudoku-mini", "--batch=1", "--no-compare"]
    speed = [f"bench/speed/test_{name}.py" for name in ("think", "painter", "solve", "training_step")]
    profile = [*path_fast, "profile", "--no-graphs", "--bare", "--n-sup=1"]
    ncu = ["ncu", "--nvtx", "--profile-from-start=off", "--clock-control=none", "--set=full", "--launch-count=24", "-f"]
    run = out / "run"
    train = [*path_fast, "train", "sudoku-extreme-fast", "--out", run, *(reads if on_gpu else ["--smoke"])]
    return {
        "tests": [[*tests, *chosen] for chosen in by_card],
        "tune": [[*path_fast, "tune", "--json", *tiny]],
        "speed": [[*bench, *speed, "--results", out / "speed.json"]],
        "ncu": [[*ncu, "-o", out / "think", *profile] if on_gpu else profile],
        "train": [[*train, *(["--resume"] if (run / "checkpoint.safetensors").exists() else [])]],
        "curves": [[*bench, "bench/accuracy/test_curves.py", "--long", *reads, "--curves", out / "curves-gpu.json"]],
        "resident": [[*pytest, "-q", "--timeout=120", resident]],
    }


def succeeds(command: list[object], log: Path, report: Path | None, deadline: float) -> bool:
    words = [*map(str, command)]
    with log.open("a") as errors, (report or log).open("w" if report else "a") as output:
        print(f"$ {shlex.join(words)}", file=errors, flush=True)
        if shutil.which(words[0]) is None:
            print(f"{words[0]} is not installed", file=errors)
            return False
        child = subprocess.Popen(words, cwd=ROOT, stdout=output, stderr=errors, start_new_session=True)
        try:
            return child.wait(max(0, deadline - time.monotonic())) == 0
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            return False
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description="Test, tune, measure, profile and train on a GPU.")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), help="folder with mnist/ and sudoku/")
    parser.add_argument("--only", action="append", choices=parts(Path(), None, True))
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    os.environ["PATH_FAST_CACHE"] = str(args.out / "cache")  # so that the winners travel with the results
    failed = []
    for name, commands in parts(args.out, args.data, torch.cuda.is_available()).items():
        if name not in (args.only or [name]) or (done := args.out / f"{name}.done").exists():
            continue
        began, log = time.monotonic(), args.out / f"{name}.log"
        report = args.out / "tune.json" if name == "tune" else None
        outcomes = [succeeds(command, log, report, began + SECONDS) for command in commands]
        done.touch() if all(outcomes) else failed.append(name)
        verdict = "done" if all(outcomes) else f"not done, see {log}"
        print(f"{name}: {verdict}, {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
