"""The first call in a new process, with an empty Triton cache and then with the one that it left."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = """
import time, torch, path_fast
pipe = path_fast.load_pipeline(name="sudoku-path")
pipe.set_progress_bar_config(disable=True)
c, picture = torch.randn(1, 81, 512).to(pipe.thinker.H_init), torch.rand(1, 1, 144, 144)
started = time.perf_counter()
with torch.no_grad():
    ({call}).cpu()
print(time.perf_counter() - started)
"""


@pytest.mark.parametrize(("work", "call"), [("think", "pipe.thinker(c).logits"), ("solve", "pipe(picture).images")])
def test_first_call(benchmark, report, tmp_path, work, call):
    def first_call():
        environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}
        return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(call=call)], env=environment))

    cold, warm = benchmark.pedantic(lambda: (first_call(), first_call()))
    for cache, seconds in (("empty", cold), ("warm", warm)):
        report({"work": f"first {work}, 1", "contender": f"path_fast, {cache} cache", "median": round(1e3 * seconds)})
