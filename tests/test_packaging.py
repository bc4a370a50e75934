import os
import shutil
import subprocess
import sys
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from path_fast.kernels.library import LIBRARY

ROOT = Path(__file__).resolve().parents[1]


def build_wheel(tmp_path, path):
    """By way of an sdist. Without a C++ compiler, though nvcc finds its own."""

    def build(kind, source):
        program = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path)!r})"
        environment = os.environ | {"PATH": path, "CXX": "no-such-compiler"}
        subprocess.run([sys.executable, "-c", program], cwd=source, env=environment, check=True)

    leave_out = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=leave_out)
    (source / "path_fast" / "kernels").unlink(missing_ok=True)  # an editable install's link, which a clone lacks
    build("sdist", source)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "sdist")
    build("wheel", next((tmp_path / "sdist").iterdir()))
    return zipfile.ZipFile(next(tmp_path.glob("*.whl")))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (folder / "nvcc").write_text("#!/bin/sh\nexit 1\n")
    (folder / "nvcc").chmod(0o755)
    return build_wheel(folder, f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_a_broken_nvcc_and_no_compiler_still_give_a_whole_wheel(wheel):
    names = set(wheel.namelist())
    assert {"path_fast/kernels/attention.py", "path_fast/engine/backends/gpu/plans_sm90.json"} <= names
    assert {"path_fast/training/recipes/sudoku-mini.toml", "path_fast/assets/sudoku-mini/training.json"} <= names
    assert "path_fast/assets/sudoku-search/painter/diffusion_pytorch_model.safetensors" in names
    assert not any(name.endswith(".so") or name.startswith("kernels") for name in names)


def test_a_wheel_serves_every_python(wheel):
    assert Path(wheel.filename).name.split("-")[2:4] == ["py3", "none"]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_no_symbolic_link_is_tracked():
    """Git for Windows checks one out as a text file."""
    staged = subprocess.run(["git", "ls-files", "--stage"], cwd=ROOT, capture_output=True, text=True, check=True)
    assert [line for line in staged.stdout.splitlines() if line.startswith("120000")] == []


@pytest.mark.slow
def test_a_wheel_runs_elsewhere(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    command = [sys.executable, "-m", "path_fast", "solve", "0" * 81, "--n-sup", "1", "--steps", "1", "--device", "cpu"]
    result = subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True, check=True)
    assert "puzzle 1" in result.stdout
    assert "the CPU engine was not built" in result.stderr


def test_the_repository_does_not_hide_another_package_named_kernels(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "__init__.py").touch()
    assert PathFinder.find_spec("kernels", [str(ROOT), str(tmp_path)]).origin == str(tmp_path / "kernels/__init__.py")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_the_cuda_kernels_compile_for_sm_90a(tmp_path):
    sources = (ROOT / "setup.py", *(ROOT / "csrc" / "cuda").rglob("*"))
    if LIBRARY.exists() and LIBRARY.stat().st_mtime > max(source.stat().st_mtime for source in sources):
        library = LIBRARY.read_bytes()  # the install has just built it
    else:
        library = build_wheel(tmp_path, os.environ["PATH"]).read("path_fast/kernels/libpath_fast.so")
    assert b"thinker_product" in library
    assert b"thinker_resident" in library
    assert b"painter_conv" in library
