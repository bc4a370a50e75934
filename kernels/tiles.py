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
    stages: int
    consumers: int = 1  # two take turns: one multiplies while the other runs its epilogue
    cluster: int = 1  # two blocks share each load of weights


HOPPER_TILES = (
    HopperTile(128, 192, 5, consumers=2, cluster=2),
    HopperTile(128, 192, 5, consumers=2),
    HopperTile(128, 128, 7, consumers=2, cluster=2),
    HopperTile(128, 128, 7, consumers=2),
    HopperTile(64, 256, 5, consumers=2, cluster=2),
    HopperTile(64, 128, 8, consumers=2, cluster=2),
    HopperTile(64, 128, 8, consumers=2),
    HopperTile(128, 128, 3),
    HopperTile(64, 128, 4),
    HopperTile(64, 64, 8),
    HopperTile(64, 64, 6),
    HopperTile(64, 64, 4),
    HopperTile(64, 32, 8),
    HopperTile(64, 32, 16),
)


def hopper_tiles(residual: bool) -> list[HopperTile]:
    """The tiles of the residual products, or of the other two, which need whole heads or whole pairs of octets."""
    return [tile for tile in HOPPER_TILES if tile.cols != (192 if residual else 32)]


@dataclass(frozen=True)
class AttentionTile:
    queries: int
    keys: int
    warps: int
    stages: int = 2
