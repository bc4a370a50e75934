import dataclasses
import gc
import importlib.util
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it must be set before any of them is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

os.environ["HF_HUB_OFFLINE"] = "1"  # the tests of the hub bring their own

HAS_TRITON = importlib.util.find_spec("triton") is not None
SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests, which a GPU always does")
    parser.addoption("--every-card", action="store_true", help="compile every variant of each kernel, and not just one")


def pytest_configure(config):
    # The reference has to be as exact as its dtype, or the error rule would allow the kernels too much.
    torch.backends.cudnn.allow_tf32 = False
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for the commands that tests start


def pytest_collection():
    gc.disable()  # imports make a great many objects, and little garbage


def pytest_collection_modifyitems(items):
    # They are by far the longest, and the other workers can take over the rest only if they start early.
    items.sort(key=lambda item: item.path.name not in ("test_compile_ahead.py", "test_cpu_builds.py"))


def pytest_collection_finish():
    gc.freeze()  # or every collection that Triton's interpreter sets off would walk all the imported libraries
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not (item.config.getoption("--slow") or torch.cuda.is_available()):
        pytest.skip("slow on a CPU: pass --slow")
    if not HAS_TRITON and (item.get_closest_marker("triton") or item.get_closest_marker("hopper")):
        pytest.skip("needs Triton")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("hopper"):
        from path_fast.kernels import hopper

        if cause := hopper.why_unsupported(
            torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
        ):
            pytest.skip(cause)


def pytest_runtest_teardown():
    """After a kernel's fault every call in the process fails, so a worker ends with that test, and is replaced."""
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _interpreter():
    """Mends Triton 3.6's interpreter, and spares it work that takes most of its time and checks nothing."""
    if not HAS_TRITON:
        yield
        return
    from triton.runtime import interpreter

    patch_tensor, patch_language, patched = interpreter._patch_lang_tensor, interpreter._patch_lang, set()

    def with_run_time_loop_bounds(tensor, scope):
        """It calls int() on an array of one element, which NumPy 2.4 refuses."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def once_a_module(function):
        """It replaces all of triton.language anew at every call of a device function."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch_language(function)
        return SimpleNamespace(restore=lambda: None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter, "_patch_lang_tensor", with_run_time_loop_bounds)
        patch.setattr(interpreter, "_patch_lang", once_a_module)
        # It does all integer arithmetic a second time in 64 bits, for an assertion that is off.
        builder = interpreter.interpreter_builder
        patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH_FAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def poisoned():
    """Every `torch.empty` starts as NaN, so an element that a kernel fails to write cannot pass."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the data folder ../shared, which is not part of the repository")
    return SHARED


@pytest.fixture
def released(tmp_path):
    """From a commit and a name to the folder of a model that was shipped then."""

    def unpacked(commit, name):
        command = ["git", "archive", f"{commit}:path_fast/assets"]
        if (archive := subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)).returncode:
            pytest.skip(f"needs a clone with commit {commit}")
        subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
        return tmp_path / name

    return unpacked
