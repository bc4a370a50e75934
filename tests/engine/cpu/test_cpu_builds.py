"""Builds of csrc/cpu that the install did not make: under sanitizers, for Arm, and with stand-ins for instructions."""

import copy
import functools
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from cpu_support import assert_as_exact, assert_follows_the_emulation, gradients, pair

from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library
from path_fast.kernels.cpu.instruction_sets import INSTRUCTION_SETS, PARTS

HERE = Path(__file__).parent
SOURCES = HERE.parents[2] / "csrc" / "cpu"
ARM = "aarch64-linux-gnu-g++"


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"needs {program}")


def compiled(folder, compiler, name, part, *flags):
    source = HERE / "exercise.cpp" if part == "exercise" else SOURCES / part / "entry.cpp"
    command = [compiler, *INSTRUCTION_SETS[name].compiler_flags, *flags, f"-I{SOURCES}", "-c", source]
    subprocess.run([*command, "-o", target := folder / f"{name}-{part}.o"], check=True)
    return target


def results(folder, linker, objects, *, runner=(), bf16=False):
    subprocess.run([*linker, *objects, "-pthread", "-o", folder / "exercise"], check=True)
    printed = subprocess.run(
        [*runner, folder / "exercise", *["bf16"] * bf16], check=True, stdout=subprocess.PIPE, text=True
    )
    lines = map(str.split, printed.stdout.splitlines())
    return {name: torch.tensor(list(map(float, numbers))) for name, *numbers in lines}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """What the library in use gives. The other tests hold that one to PyTorch."""
    require("c++")
    folder, own = tmp_path_factory.mktemp("installed"), library.current().instruction_set
    return results(
        folder, ["c++"], [compiled(folder, "c++", own.name, "exercise"), library.FOLDER / f"{own.library}.so"]
    )


def assert_agree(found, installed):
    assert installed.keys() <= found.keys()
    for name, values in found.items():
        precision, _, case = name.partition("/")
        error = relative_error(values, installed[f"fp32/{case}"])
        assert error < {"fp32": 5e-6, "bf16": 2e-2, "int8": 4e-2}[precision], name


def test_sanitizers_find_nothing(tmp_path, installed):
    require("g++")
    own, flags = library.current().instruction_set, ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    objects = [compiled(tmp_path, "g++", own.name, part, "-O0", *flags) for part in (*PARTS, "exercise")]
    assert_agree(results(tmp_path, ["g++", *flags], objects, bf16=own.has_bf16), installed)


def test_neon_under_qemu(tmp_path, installed):
    require(ARM, "qemu-aarch64")
    part_of, found = functools.cache(lambda name, part: compiled(tmp_path, ARM, name, part, "-O1")), {}
    for name, processor in (("neon", "neoverse-n1"), ("neon-bf16", "max"), ("neon-i8mm", "max")):
        own, runner = INSTRUCTION_SETS[name], ["qemu-aarch64", "-cpu", processor]
        objects = [part_of("neon", "exercise"), *(part_of(own.builder_of(part).name, part) for part in PARTS)]
        found[name] = results(tmp_path, [ARM, "-static"], objects, runner=runner, bf16=own.has_bf16)
        assert_agree(found[name], installed)
    assert all(torch.equal(values, found["neon-bf16"][name]) for name, values in found["neon-i8mm"].items())


@pytest.mark.slow
def test_clang_builds_it_too(tmp_path, installed):
    require("clang++")
    own = library.current().instruction_set
    objects = [compiled(tmp_path, "clang++", own.name, part) for part in (*PARTS, "exercise")]
    assert_agree(results(tmp_path, ["clang++"], objects, bf16=own.has_bf16), installed)


@pytest.mark.parametrize("name", ["avx512-bf16", "amx"])  # the first holds all of avx512-vnni
def test_sets_that_this_processor_lacks_with_stand_ins(tmp_path, monkeypatch, name):
    require("g++")
    lacking, base = INSTRUCTION_SETS[name], INSTRUCTION_SETS["avx512"]
    if lacking in library.supported():
        pytest.skip("this processor runs the real instructions")
    if base not in library.supported():
        pytest.skip("the stand-ins need AVX-512")
    command = ["g++", *lacking._replace(flags=base.flags).compiler_flags, "-O1", "-include", HERE / "stand_ins.h"]
    sources = [SOURCES / part / "entry.cpp" for part in ("thinker", "training")]
    subprocess.run([*command, "-shared", *sources, "-o", tmp_path / "stand_in.so"], check=True)
    emulated = library.Library(lacking, tmp_path / "stand_in.so")
    monkeypatch.setattr(library, "current", lambda: emulated)
    for precision in ("int8", "bf16"):
        assert_follows_the_emulation(precision, 288, 4, 33)
        assert_follows_the_emulation(precision, 54, 3, 81)
    for mlp_t_tokens in (None, 35):
        (fast, plain), c = pair(54, 3, num_layers=1, mlp_t_tokens=mlp_t_tokens), torch.randn(2, 35, 54).bfloat16()
        given, exact = torch.randn(2, 35, 11), copy.deepcopy(plain).double()
        for each in zip(
            gradients(fast, c, given), gradients(plain, c, given), gradients(exact, c.double(), given), strict=True
        ):
            assert_as_exact(*each)
