"""Builds csrc/cpu once for each instruction set, and csrc/cuda when nvcc is there.

Every library is optional. Without one the install still works, and the first call that wants it says what is missing.
"""

import functools
import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from setuptools import Extension, find_namespace_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

KERNELS = Path("kernels")  # installed as path_fast.kernels
TABLE = KERNELS / "cpu/instruction_sets.py"
CPU = runpy.run_path(str(TABLE))
CXX = shlex.split(os.environ.get("CXX") or next(filter(shutil.which, ("c++", "g++", "clang++")), "c++"))
NVCC = shutil.which("nvcc") or shutil.which("nvcc", path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"))
NVCC_FLAGS = ["-O3", "-std=c++17", "-lineinfo", "-gencode=arch=compute_90a,code=sm_90a", "-shared", "-Xcompiler=-fPIC"]


class Library(Extension):
    """Loaded by ctypes. Without an instruction set it is the CUDA one."""

    def __init__(self, name: str, folder: str, instruction_set: Any = None) -> None:
        sources = sorted(str(file) for file in Path(folder).rglob("*") if file.suffix in (".cpp", ".cu"))
        super().__init__(f"path_fast.kernels.{name}", sources, optional=True)
        self.instruction_set, self.in_place = instruction_set, KERNELS / f"{name.replace('.', '/')}.so"
        self.inputs = [Path("setup.py"), *Path(folder).rglob("*"), *([TABLE] if instruction_set else [])]

    def is_fresh(self) -> bool:
        """A build takes a minute, so what an earlier one left is used until one of its inputs changes."""
        return self.in_place.exists() and all(self.in_place.stat().st_mtime > i.stat().st_mtime for i in self.inputs)


def run(command: Sequence[str], target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run([*command, "-o", target], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CompileError(error) from error  # only a warning, since the library is optional
    return target


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split(".")).with_suffix(".so"))  # ctypes needs no Python ABI tag

    def run(self) -> None:
        """The checkout keeps the libraries, since Python that is started there imports it and not the installed copy.

        For an editable install, the package also gets a link to the kernels, where mypy looks for them.
        """
        super().run()
        if self.inplace or self.editable_mode:
            with suppress(OSError):  # it is there already, or Windows allows no link
                Path("path_fast/kernels").symlink_to(".." / KERNELS, target_is_directory=True)
            return
        for library in self.extensions:
            if library.name in self._started:
                with suppress(OSError):  # it did not build, or the checkout is read-only
                    shutil.copy(self.get_ext_fullpath(library.name), library.in_place)

    def build_extensions(self) -> None:
        """All the compilers start first, a core each."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            compile_part = functools.cache(functools.partial(self._compile_part, pool))
            self._started: dict[str, list[Future[Path]]] = {}
            for library in self.extensions:
                Path(self.get_ext_fullpath(library.name)).unlink(missing_ok=True)
                if library.is_fresh():
                    continue
                library.in_place.unlink(missing_ok=True)  # if this build fails, an old one must not be loaded
                if own := library.instruction_set:
                    sets = (own.builder_of(part).name for part in CPU["PARTS"])
                    self._started[library.name] = list(map(compile_part, sets, CPU["PARTS"]))
                else:
                    command = [str(NVCC), *NVCC_FLAGS, *library.sources]
                    self._started[library.name] = [pool.submit(run, command, Path(self.build_temp, "cuda.so"))]
            super().build_extensions()

    def _compile_part(self, pool: ThreadPoolExecutor, name: str, part: str) -> Future[Path]:
        command = [*CXX, *CPU["INSTRUCTION_SETS"][name].compiler_flags, "-c", f"csrc/cpu/{part}/entry.cpp"]
        return pool.submit(run, command, Path(self.build_temp, f"{name}-{part}.o"))

    def build_extension(self, ext: Library) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        if ext.name not in self._started:
            shutil.copy(ext.in_place, target)
        elif ext.instruction_set is None:
            shutil.copy(self._started[ext.name][0].result(), target)
        else:
            run([*CXX, "-shared", "-pthread", *(str(part.result()) for part in self._started[ext.name])], target)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


architecture = platform.machine().replace("aarch64", "arm64")
libraries = [Library("libpath_fast", "csrc/cuda")] if NVCC and sys.platform == "linux" else []
libraries += [
    Library(f"cpu.{each.library}", "csrc/cpu", each)
    for each in CPU["INSTRUCTION_SETS"].values()
    if os.name == "posix" and each.architecture in (architecture, None)
]
setup(
    packages=sorted({*find_namespace_packages(include=["path_fast*"]), "path_fast.kernels", "path_fast.kernels.cpu"}),
    package_dir={"path_fast.kernels": str(KERNELS)},
    ext_modules=libraries,
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": WheelForAnyPython},
)
