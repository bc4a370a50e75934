"""What a GPU machine without a network lacks: packed here, into the checkout, and unpacked there.

That machine has PyTorch, Triton, nvcc and the usual scientific packages. Only the standard library is imported here.
"""

import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KIT, ARCHIVE = ROOT / ".kit", "results.tar.xz"
WHEELS = ("diffusers", "importlib_metadata", "nvtx", "tensorboardX")
WHEELS += ("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection")
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
TEST_DATA = ("mnist/t10k-*", "sudoku/extreme-*.csv")
BUILD = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]


def pack(python: str, data: Path | None, earlier: Path | None) -> int:
    """Returns the kit's bytes. The wheels have the versions that are installed here, for that version of `python`."""
    wheels = KIT / f"wheels-{python}"
    wanted = [f"{name}=={importlib.metadata.version(name)}" for name in WHEELS]
    target = ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={each}" for each in PLATFORMS)]
    shutil.rmtree(KIT, ignore_errors=True)
    _pip("download", *target, "--dest", str(wheels), *wanted)

    subprocess.run(BUILD, cwd=ROOT, check=True)
    with tarfile.open(_libraries(), "w:xz") as archive:
        for library in (ROOT / "kernels").rglob("*.so"):
            archive.add(library, library.relative_to(ROOT))

    for file in (file for pattern in TEST_DATA for file in data.glob(pattern)) if data else ():
        (KIT / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, KIT / "data" / file.parent.name / file.name)
    if earlier:
        shutil.copyfile(earlier, KIT / ARCHIVE)
    return sum(file.stat().st_size for file in KIT.rglob("*") if file.is_file())


def unpack(out: Path) -> None:
    """Child processes then find the wheels and the libraries, and `out` has what the earlier run left."""
    if KIT.exists():
        site = Path(tempfile.mkdtemp())
        wheels = KIT / f"wheels-{sys.version_info.major}.{sys.version_info.minor}"
        if not wheels.exists():
            sys.exit(f"{KIT} has no {wheels.name}: pack it again with that --python")
        _pip("install", "--no-index", "--no-compile", "--target", str(site), *map(str, wheels.iterdir()))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(site), str(ROOT), os.environ.get("PYTHONPATH"))))
    if _libraries().exists():
        shutil.unpack_archive(_libraries(), ROOT, filter="data")
        for library in (ROOT / "kernels").rglob("*.so"):
            library.touch()  # setup.py keeps what is newer than its sources
    if (KIT / ARCHIVE).exists() and not any(out.iterdir()):
        shutil.unpack_archive(KIT / ARCHIVE, out, filter="data")
    subprocess.run(BUILD, cwd=ROOT, check=True)


def _libraries() -> Path:
    """Named by their sources, so that those of another commit are never taken."""
    sources = [ROOT / "setup.py", ROOT / "kernels/cpu/instruction_sets.py", *sorted((ROOT / "csrc").rglob("*.*"))]
    return KIT / f"libraries-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:16]}.tar.xz"


def _pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)
