"""Which kernel, with which tile, runs each of a block's five operations."""

import functools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..kernels.launch import card
from ..kernels.tiles import FP8_TILES, AttentionTile, HopperTile, ProductTile

TABLE = Path(__file__).with_name("plans_sm90.json")  # `python -m bench.tune` rewrites it
TABLE_WIDTH, TABLE_HEAD_DIM = 512, 64
LONG_ATTENTION = AttentionTile(128, 64, warps=8)  # ours, for those lengths at which the table prefers a library's


class Plan(NamedTuple):
    """A tile's type says which kernel takes it."""

    qkv: ProductTile | HopperTile
    attention: AttentionTile | str  # or the name of a library's attention: "sdpa" or "flash"
    out: ProductTile | HopperTile
    gate_up: ProductTile | HopperTile
    down: ProductTile | HopperTile
    fp8: str | None = None  # "mlp" or "all"


OPERATIONS = Plan._fields[:5]


@functools.lru_cache(maxsize=256)
def make_plan(backend: str, device: torch.device, dtype: torch.dtype, shape: tuple[int, ...], head_dim: int) -> Plan:
    batch, tokens, width = shape
    if (card(device).capability, dtype.itemsize, width, head_dim) != (90, 2, TABLE_WIDTH, TABLE_HEAD_DIM):
        return portable_plan(batch * tokens, width, head_dim, dtype)

    def rows_apart(entry: dict[str, Any]) -> float:
        return abs(math.log(entry["batch"] * entry["tokens"] / (batch * tokens)))

    def tokens_apart(entry: dict[str, Any]) -> tuple[float, float]:
        return abs(math.log(entry["tokens"] / tokens)), rows_apart(entry)

    products, attention = (_parse(min(_entries(), key=apart)[backend]) for apart in (rows_apart, tokens_apart))
    return products._replace(attention=attention.attention)


def in_fp8(plan: Plan, fp8: str) -> Plan:
    """The output projection writes the MLP's FP8 input, so it takes its FP8 tile even when it stays in bf16."""
    operations = FP8_TILES if fp8 == "all" else ("out", "gate_up", "down")
    tiles: dict[str, Any] = {operation: FP8_TILES[operation] for operation in operations}
    return plan._replace(fp8=fp8, **tiles)


def portable_plan(rows: int, width: int, head_dim: int, dtype: torch.dtype) -> Plan:
    """Tiles for shapes and cards outside the table. They fit the 99 KB of shared memory of the smallest card."""
    wide = head_dim > 64 or width > 1024  # a tile holds whole heads, and a row has at most 16 parts
    if dtype == torch.float32:
        tile = ProductTile(32, 128 if wide else 64, 32, warps=4, stages=2)
        return Plan(tile, AttentionTile(32, 32, warps=4, stages=1), tile, tile, tile)
    if rows > 2048:
        tile = ProductTile(128, 128, 32, warps=8, stages=4)
    else:
        tile = ProductTile(64, 128 if wide else 64, 64, warps=4, stages=3)
    return Plan(tile, AttentionTile(64, 64, warps=4), tile, tile, tile)


@functools.cache
def _entries() -> list[dict[str, Any]]:
    return json.loads(TABLE.read_text())["plans"]


def _parse(fields: dict[str, list[Any]]) -> Plan:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (ProductTile, HopperTile, AttentionTile, str)}
    return Plan(*(kinds[fields[operation][0]](*fields[operation][1:]) for operation in OPERATIONS))
