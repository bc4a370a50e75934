"""Which kernel, with which tile, runs each of a block's five operations."""

import dataclasses
import functools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....kernels import hopper_resident
from ....kernels.launch import Card, card
from ....kernels.tiles import FP8_TILES, AttentionTile, HopperTile, MixerTile, ProductTile
from ... import tuned
from ...core import Core
from ..interface import Sizes
from .graphs import padded_batch
from .layout import network_name, padded_head

TABLE = Path(__file__).with_name("plans_sm90.json")  # estimates: where a named backend and the tuner start
TABLE_SIZES = Sizes(512, 64, 1536, None)
REACH, LARGEST_BATCH = 4, 1024  # a winner serves batches within this factor of its own, and all beyond count as that
FP32_TILE = ProductTile(32, 64, 32, warps=4, stages=2)
LONG_ATTENTION = AttentionTile(128, 64, warps=8)  # ours, for those lengths at which the table prefers a library's

Product = ProductTile | HopperTile | str  # or "cublas"


class Plan(NamedTuple):
    """A tile's type says which kernel takes it."""

    qkv: Product
    attention: AttentionTile | str  # or the name of a library's attention: "sdpa" or "flash"
    out: Product
    gate_up: Product
    down: Product
    fp8: str | None = None  # "mlp" or "all"
    resident: bool = False  # whole rounds are one launch of csrc/cuda/resident.cu; single network calls take the tiles
    reference: bool = False  # whole rounds are plain PyTorch in a graph; single network calls take the tiles

    @property
    def needs_hopper(self) -> bool:
        return self.resident or any(isinstance(tile, HopperTile) for tile in self)


class Source(NamedTuple):
    """Where a plan comes from."""

    words: str
    is_slow: bool = False


UNTUNED = Source(
    "untuned, so cuBLAS and cuDNN with fused kernels between them; `path-fast tune` may find faster ones", True
)
OPERATIONS = Plan._fields[:5]
LIBRARY = Plan("cublas", "sdpa", "cublas", "cublas", "cublas")


def sizes_of(core: Core) -> Sizes:
    """Of a padded core. The MLP-T kernel takes any number of tokens alike, so they count as 1."""
    width, inner = core.weights[3].shape
    return (
        Sizes(width, TABLE_SIZES.head_dim, inner, 1)
        if core.cos is None
        else Sizes(width, 2 * core.cos.shape[1], inner, None)
    )


def plan_for(core: Core, like: Tensor, backend: str, attention: str | None, fp8: str | None = None) -> Plan:
    """For (batch, tokens, width) inputs such as `like`. MLP-T takes the tiles of the MLP from it, and no others."""
    plan, _ = sourced_plan(sizes_of(core), like.device, like.dtype, len(like), like.shape[1], backend)
    if plan.resident and (attention or fp8 or not can_reside(core, like.device)):
        plan = plan._replace(resident=False)
    attention = "triton" if fp8 == "all" else attention  # no library's attention writes FP8
    if attention in ("sdpa", "flash"):
        plan = plan._replace(attention=attention)
    elif attention == "triton" and isinstance(plan.attention, str):
        plan = plan._replace(attention=LONG_ATTENTION)
    return in_fp8(plan, fp8) if fp8 else plan


def sourced_plan(
    sizes: Sizes, device: torch.device, dtype: torch.dtype, batch: int, tokens: int, backend: str
) -> tuple[Plan, Source]:
    """`choose` reports this plan, and the kernels run it."""
    if (candidate := tuned.on_trial()) and candidate.work == "think":
        return parsed(candidate.choice), Source("on trial")
    batch = padded_batch(batch)
    if backend != "auto":
        head_dim = TABLE_SIZES.head_dim if sizes.mlp_t_tokens else padded_head(sizes.head_dim)
        plan = make_plan(backend, device, dtype, (batch, tokens, sizes.width), head_dim, sizes.inner)
        return plan, Source("as requested")
    if winner := _nearest_winner(sizes, device, dtype, batch, tokens):
        return parsed(winner.choice), Source("as tuned for this card")
    if sizes.mlp_t_tokens and dtype == torch.float32:
        return LIBRARY._replace(reference=True), Source("in fp32 the MLP-T kernel has no tensor cores")
    return LIBRARY, UNTUNED


def _nearest_winner(
    sizes: Sizes, device: torch.device, dtype: torch.dtype, batch: int, tokens: int
) -> tuned.Winner | None:
    def apart(winner: tuned.Winner) -> float:
        return abs(math.log(min(winner.batch, LARGEST_BATCH) / min(batch, LARGEST_BATCH)))

    name = network_name(sizes, dtype)
    found = [each for each in tuned.winners(device, "think") if (each.network, each.tokens) == (name, tokens)]
    return min((each for each in found if apart(each) <= math.log(REACH)), key=apart, default=None)


@functools.lru_cache(maxsize=256)
def make_plan(
    backend: str,
    device: torch.device,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    head_dim: int,
    inner: int = TABLE_SIZES.inner,
) -> Plan:
    batch, tokens, width = shape
    tabled = (width, head_dim, inner) == TABLE_SIZES[:3]
    if not tabled or (card(device).capability, dtype.itemsize) != (90, 2):
        return portable_plan(batch * tokens, width, head_dim, dtype, card(device))

    def rows_apart(entry: dict[str, Any]) -> float:
        return abs(math.log(entry["batch"] * entry["tokens"] / (batch * tokens)))

    def tokens_apart(entry: dict[str, Any]) -> tuple[float, float]:
        return abs(math.log(entry["tokens"] / tokens)), rows_apart(entry)

    products, attention = (parsed(min(_entries(), key=apart)[backend]) for apart in (rows_apart, tokens_apart))
    return products._replace(attention=attention.attention, resident=products.resident and attention.resident)


def can_reside(core: Core, device: torch.device) -> bool:
    """Whether the resident kernel takes this network, given that it has the table's sizes."""
    is_plain = core.cos is not None and (core.step_size, core.noise_scale) == (1, 0)
    fits = len(core.weights) == 4 * hopper_resident.LAYERS and card(device).multiprocessors >= hopper_resident.WORKERS
    return is_plain and fits


def in_fp8(plan: Plan, fp8: str) -> Plan:
    """The output projection writes the MLP's FP8 input, so it takes its FP8 tile even when it stays in bf16."""
    operations = FP8_TILES if fp8 == "all" else ("out", "gate_up", "down")
    tiles: dict[str, Any] = {operation: FP8_TILES[operation] for operation in operations}
    return plan._replace(fp8=fp8, **tiles)


def portable_plan(rows: int, width: int, head_dim: int, dtype: torch.dtype, on: Card) -> Plan:
    """Tiles for shapes and cards outside the table. The smallest card has 99 KiB of shared memory."""
    wide = head_dim > 64 or width > 1024  # a tile holds whole heads, and a row has at most 16 parts
    if dtype == torch.float32:
        tile = dataclasses.replace(FP32_TILE, cols=128) if wide else FP32_TILE
        return Plan(tile, AttentionTile(32, 32, warps=4, stages=1), tile, tile, tile)
    if rows > 2048:
        # A second program should multiply while the first is in its epilogue. Before Hopper, operands pass through
        # registers, and a tile of 128 × 128 takes 182 in each of its 256 threads: too many for two.
        depth, stages = (64, 3) if on.shared_kib >= 160 else (32, 4)
        cols, warps = (64, 4) if 0 < on.capability < 90 and not wide else (128, 8)
        tile = ProductTile(128, cols, depth, warps, stages)
    else:
        tile = ProductTile(64, 128 if wide else 64, 64, warps=4, stages=3)
    return Plan(tile, AttentionTile(64, 64, warps=4), tile, tile, tile)


def mixer_tile(like: Tensor, backward: bool = False) -> MixerTile:
    """MLP-T's tile. A program reads all the weights, so it takes as many channels as registers allow."""
    if like.dtype == torch.float32:
        return MixerTile(32, 32, warps=8, stages=1)
    capability = card(like.device).capability
    if not backward or capability == 90:
        return MixerTile(128, 32, warps=8, stages=2)
    # A second stage needs up to 152 KB of shared memory, and 32 units more tensor memory than sm_100 has.
    return MixerTile(128, 16 if capability // 10 in (10, 11) else 32, warps=8, stages=1)


@functools.cache
def _entries() -> list[dict[str, Any]]:
    return json.loads(TABLE.read_text())["plans"]


def parsed(fields: dict[str, Any]) -> Plan:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (ProductTile, HopperTile, AttentionTile, str)}
    tiles = {operation: kinds[fields[operation][0]](*fields[operation][1:]) for operation in OPERATIONS}
    return Plan(**tiles, resident=fields.get("resident", False), reference=fields.get("reference", False))


def stored(plan: Plan) -> dict[str, Any]:
    def fields(tile: Any) -> list[Any]:
        return [type(tile).__name__, *([tile] if isinstance(tile, str) else dataclasses.astuple(tile))]

    tiles = {operation: fields(getattr(plan, operation)) for operation in OPERATIONS}
    return tiles | {"resident": plan.resident, "reference": plan.reference}
