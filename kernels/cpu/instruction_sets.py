"""The builds of csrc/cpu, and how each is compiled. setup.py runs this file, so it imports nothing of the package."""

from typing import NamedTuple

PARTS = ("thinker", "training", "groups", "painter")  # each is a folder of csrc/cpu with an entry.cpp
# Without contraction every rounding is written out, so no result depends on how the work is divided.
FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-fPIC", "-pthread")


class InstructionSet(NamedTuple):
    name: str
    architecture: str | None  # None for any
    flags: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # keys of `torch.cpu.get_capabilities()`
    has_bf16: bool = False
    fp32_of: str | None = None  # the set whose other parts it shares, since those are in fp32
    by_default: bool = True

    @property
    def library(self) -> str:
        return f"libpath_fast_{self.name.replace('-', '_')}"

    @property
    def compiler_flags(self) -> list[str]:
        return [*FLAGS, *self.flags, f'-DISA_HEADER="isa/{self.name.replace("-", "_")}.h"']

    def extended(self, name: str, flags: tuple[str, ...], needs: tuple[str, ...]) -> "InstructionSet":
        more = {"flags": self.flags + flags, "needs": self.needs + needs, "fp32_of": self.fp32_of or self.name}
        return self._replace(name=name, has_bf16=any("bf16" in need for need in needs), **more)  # type: ignore[arg-type]


_AVX2 = InstructionSet("avx2", "x86_64", ("-mavx2", "-mfma"), ("avx2", "fma3"))
_AVX512 = InstructionSet(
    "avx512",
    "x86_64",
    ("-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
    ("fma3", "avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"),
)
_VNNI = _AVX512.extended("avx512-vnni", ("-mavx512vnni",), ("avx512_vnni",))
_BF16 = _VNNI.extended("avx512-bf16", ("-mavx512bf16",), ("avx512_bf16",))
# No CPU or emulator has yet run its tile configuration and its request to the kernel, so it has to be asked for.
_AMX = _AVX512.extended("amx", ("-mamx-tile", "-mamx-int8", "-mamx-bf16"), ("amx_tile", "amx_int8", "amx_bf16"))
_NEON = InstructionSet("neon", "arm64", ("-march=armv8.2-a+dotprod",), ("neon", "dot"))
_NEON_BF16 = _NEON.extended("neon-bf16", ("-march=armv8.2-a+dotprod+bf16",), ("bf16",))

_FASTEST_FIRST = (_AMX._replace(by_default=False), _BF16, _VNNI, _AVX512, _AVX2, _NEON_BF16, _NEON)
INSTRUCTION_SETS = {each.name: each for each in (*_FASTEST_FIRST, InstructionSet("portable", None))}
