import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

from path_fast.kernels import hopper

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def _library(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("needs g++")
    folder = tmp_path_factory.mktemp("emulator")
    for source in (HERE.parents[2] / "csrc" / "cuda", HERE):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    flags = ["-std=c++20", "-O1", "-fno-strict-aliasing", "-w", "-shared", "-fPIC", "-x", "c++"]
    flags += ["-U_FORTIFY_SOURCE"]  # its longjmp refuses to change stacks
    subprocess.run(
        ["g++", *flags, "products.cu", "resident.cu", "conv.cu", "-o", "emulated.so"], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "emulated.so"))
    library.path_fast_error.restype = ctypes.c_char_p
    return library


@pytest.fixture
def emulated(_library, monkeypatch):
    """The launchers of csrc/cuda take CPU tensors."""
    monkeypatch.setattr(hopper, "_library", lambda: _library)
    monkeypatch.setattr(hopper, "queue", lambda _: (0, 0, 2))  # so few multiprocessors that each takes several tiles
    with torch.no_grad():
        yield
