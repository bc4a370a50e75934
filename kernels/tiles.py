"""The shapes in which kernels cut up their work. Importable without Triton."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProductTile:
    """One Triton program computes `rows` × `cols` of a product, `depth` terms at a time."""

    rows: int
    cols: int
    depth: int
    warps: int
    stages: int
    persistent: bool = False  # one program a multiprocessor, which loops over tiles


@dataclass(frozen=True)
class HopperTile:
    """One of the shapes that csrc/products.cu instantiates."""

    rows: int
    cols: int
    stages: int  # 0 is the kernel for few rows, which splits the depth among its warps
    consumers: int = 1  # two take turns: one multiplies while the other runs its epilogue
    cluster: int = 1  # two blocks share each load of weights


@dataclass(frozen=True)
class AttentionTile:
    queries: int
    keys: int
    warps: int
    stages: int = 2


_COMMON: list[tuple[int, ...]] = [
    (128, 128, 7, 2, 2),
    (128, 128, 6, 2, 2),
    (128, 128, 6, 2, 1),
    (64, 256, 5, 2, 2),
    (64, 128, 8, 2, 2),
    (64, 128, 8, 2, 1),
]
_COMMON += [(128, 128, 3), (64, 128, 4), (64, 64, 6), (64, 64, 4)]
_WIDE = [(128, 192, 5, 2, 2), (128, 192, 5, 2, 1), (16, 64, 0), (32, 64, 0)]
_NARROW = [(64, 32, 8), (16, 32, 0)]
HOPPER_TILES = {
    "qkv": [HopperTile(*tile) for tile in _COMMON + _WIDE],
    "out": [HopperTile(*tile) for tile in [*_COMMON, *_NARROW, (32, 32, 0)]],
    "gate_up": [HopperTile(*tile) for tile in _COMMON + _WIDE],
    "down": [HopperTile(*tile) for tile in _COMMON + _NARROW],
}
FP8_TILES = {
    "qkv": [HopperTile(128, 128, 6, 2, 2)],
    "out": [HopperTile(128, 128, 6, 2, 2)],
    "gate_up": [HopperTile(64, 256, 5, 2, 2), HopperTile(128, 128, 6, 2, 2)],
    "down": [HopperTile(128, 128, 6, 2, 2)],
}
SWIGLU_BACKWARD_TILE = HopperTile(128, 128, 6, 2, 2)
