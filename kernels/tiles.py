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
    """One of the shapes that csrc/cuda/products.cu instantiates."""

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


@dataclass(frozen=True)
class MixerTile:
    """One program of MLP-T takes all tokens of so many `channels`, and `units` of the hidden layer at a time."""

    channels: int
    units: int
    warps: int
    stages: int


_PING_PONG = HopperTile(128, 128, 6, consumers=2, cluster=2)
_EVERY_PRODUCT = [
    HopperTile(128, 128, 7, consumers=2, cluster=2),
    _PING_PONG,
    HopperTile(128, 128, 6, consumers=2),
    HopperTile(64, 128, 8, consumers=2, cluster=2),
    HopperTile(64, 128, 8, consumers=2),
    HopperTile(128, 128, 3),
    HopperTile(64, 128, 4),
    HopperTile(64, 64, 6),
]
_WIDE = HopperTile(64, 256, 5, consumers=2, cluster=2)
_PROJECTIONS = [*_EVERY_PRODUCT, _WIDE, HopperTile(16, 64, 0), HopperTile(32, 64, 0)]
_RESIDUALS = [*_EVERY_PRODUCT, HopperTile(64, 32, 8), HopperTile(16, 32, 0)]

HOPPER_TILES = {
    "qkv": _PROJECTIONS,
    "out": [*_RESIDUALS, HopperTile(32, 32, 0)],
    "gate_up": _PROJECTIONS,
    "down": _RESIDUALS,
}
FP8_TILES = {"qkv": _PING_PONG, "out": _PING_PONG, "gate_up": _WIDE, "down": _PING_PONG}
SWIGLU_BACKWARD_TILE = _PING_PONG
