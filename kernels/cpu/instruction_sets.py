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
    short_sums: bool = False  # whether it keeps int8's sums in 16 bits, which costs the weights one of their eight
    base: "InstructionSet | None" = None  # the set that builds all but its `own_parts`
    own_parts: tuple[str, ...] = PARTS
    by_default: bool = True

    @property
    def library(self) -> str:
        return f"libpath_fast_{self.name.replace('-', '_')}"

    @property
    def compiler_flags(self) -> list[str]:
        return [*FLAGS, *self.flags, f'-DISA_HEADER="isa/{self.name.replace("-", "_")}.h"']

    @property
    def attention_levels(self) -> int:
        """The largest weight in its int8 attention, or 0 if it has none. x86 multiplies unsigned bytes."""
        return 0 if self.short_sums or self.name == "amx" else 255 if self.architecture == "x86_64" else 127

    def builder_of(self, part: str) -> "InstructionSet":
        return self if self.base is None or part in self.own_parts else self.base.builder_of(part)

    def extended(
        self, name: str, flags: tuple[str, ...], needs: tuple[str, ...], own_parts: tuple[str, ...]
    ) -> "InstructionSet":
        flags, needs = self.flags + flags, self.needs + needs
        return InstructionSet(name, self.architecture, flags, needs, "bf16" in str(needs), False, self, own_parts)


_INT8_PARTS, _BF16_PARTS = ("thinker",), ("thinker", "training", "painter")
_AVX2 = InstructionSet("avx2", "x86_64", ("-mavx2", "-mfma"), ("avx2", "fma3"), short_sums=True)
_AVX2_VNNI = _AVX2.extended("avx2-vnni", (), ("avx_vnni",), _INT8_PARTS)  # its one instruction is written in assembly
_AVX512 = InstructionSet(
    "avx512",
    "x86_64",
    ("-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
    ("fma3", "avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"),
    short_sums=True,
)
_VNNI = _AVX512.extended("avx512-vnni", ("-mavx512vnni",), ("avx512_vnni",), _INT8_PARTS)
_BF16 = _VNNI.extended("avx512-bf16", ("-mavx512bf16",), ("avx512_bf16",), _BF16_PARTS)
# No CPU or emulator has yet run its tile configuration and its request to the kernel, so it has to be asked for.
_AMX = _BF16.extended(
    "amx", ("-mamx-tile", "-mamx-int8", "-mamx-bf16"), ("amx_tile", "amx_int8", "amx_bf16"), ("thinker", "training")
)._replace(by_default=False)
_NEON = InstructionSet("neon", "arm64", ("-march=armv8.2-a+dotprod",), ("neon", "dot"))
_NEON_BF16 = _NEON.extended("neon-bf16", ("-march=armv8.2-a+dotprod+bf16",), ("bf16",), _BF16_PARTS)
_I8MM = _NEON_BF16.extended("neon-i8mm", ("-march=armv8.2-a+dotprod+bf16+i8mm",), ("i8mm",), _INT8_PARTS)
_PORTABLE = InstructionSet("portable", None, short_sums=True)

_FASTEST_FIRST = (_AMX, _BF16, _VNNI, _AVX512, _AVX2_VNNI, _AVX2, _I8MM, _NEON_BF16, _NEON, _PORTABLE)
INSTRUCTION_SETS = {each.name: each for each in _FASTEST_FIRST}
