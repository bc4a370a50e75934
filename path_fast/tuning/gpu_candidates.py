"""The plans that are tried on a GPU. An operation is timed inside a whole step, with its real neighbours."""

import importlib.util
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import reference
from ..engine.backends.gpu import plan as plans
from ..engine.backends.gpu.layout import core_of, network_name
from ..engine.backends.gpu.plan import LIBRARY, Plan
from ..engine.tuned import Winner
from ..kernels.tiles import HOPPER_TILES, AttentionTile, ProductTile
from .trials import Think

PRODUCT_TILES = [
    *(ProductTile(64, cols, 128, 4, 4) for cols in (32, 64)),
    ProductTile(64, 128, 64, 4, 4),
    ProductTile(128, 128, 64, 4, 3),
    ProductTile(128, 128, 64, 8, 4, persistent=True),
    ProductTile(128, 256, 64, 8, 3, persistent=True),
]
ATTENTION_TILES = [AttentionTile(*tile) for tile in ((16, 128, 4), (32, 64, 2), (64, 64, 4), (128, 64, 8))]


class Candidates:
    def __init__(self, shape: Think, has_hopper: bool) -> None:
        with torch.device("meta"):
            thinker = reference.Thinker(**shape.config)
            self.core = core_of(thinker.L_level, thinker.rope_tables(torch.empty(1, shape.tokens, 1)))
        self.shape, self.sizes = shape, plans.sizes_of(self.core)
        self.has_hopper = has_hopper and self.sizes == plans.TABLE_SIZES

    def whole_plans(self) -> Iterator[tuple[str, Winner]]:
        """The safe one comes first, so that an interrupted run has kept nothing worse."""
        shape, sizes = self.shape, self.sizes
        yield "cuBLAS and SDPA", self._winner(LIBRARY)
        yield "the graphed reference", self._winner(LIBRARY._replace(reference=True))
        for backend in ("triton", "cuda")[: 1 + self.has_hopper]:
            size = (shape.batch, shape.tokens, sizes.width)
            estimate = plans.make_plan(backend, shape.device, shape.dtype, size, sizes.head_dim, sizes.inner)
            yield f"{backend}, estimated tiles", self._winner(estimate)

    def variations(self, best: Callable[[], Winner]) -> Iterator[tuple[str, Winner]]:
        """One pass over the operations, each changing the best plan so far. The slowest operations come first."""
        mixes_by_attention = self.core.cos is not None
        for operation in ("gate_up", "down", *(("qkv", "out", "attention") if mixes_by_attention else ())):
            for tile in self._tiles(operation):
                if getattr(plan := plans.parsed(best().choice), operation) != tile or plan.reference:
                    yield f"{operation}: {tile}", self._winner(plan._replace(reference=False, **{operation: tile}))
        if self.has_hopper and plans.can_reside(self.core, self.shape.device):
            yield "resident", self._winner(plans.parsed(best().choice)._replace(reference=False, resident=True))

    def _tiles(self, operation: str) -> list[Any]:
        if operation == "attention":
            has_flash = importlib.util.find_spec("flash_attn") is not None and self.shape.dtype.itemsize == 2
            return [*ATTENTION_TILES, "sdpa", *["flash"] * has_flash]
        if self.shape.dtype == torch.float32:
            return ["cublas"]
        rows = self.shape.batch * self.shape.tokens
        smallest, largest = (64 * 128, math.inf) if rows > 4000 else (0, 64 * 128 if rows < 400 else math.inf)
        # A row has at most 16 parts, and the other two need whole heads, or gate and up.
        narrowest = max(32, self.sizes.width / 16) if operation in ("out", "down") else max(64, self.sizes.head_dim)
        tiles: list[Any] = [*PRODUCT_TILES, *(HOPPER_TILES[operation] if self.has_hopper else ())]
        return ["cublas", *(t for t in tiles if t.cols >= narrowest and smallest <= t.rows * t.cols <= largest)]

    def _winner(self, plan: Plan) -> Winner:
        shape, backend = self.shape, "cuda" if plan.needs_hopper else "triton"
        place = {"network": network_name(self.sizes, shape.dtype), "tokens": shape.tokens, "batch": shape.batch}
        return Winner(work="think", backend=backend, choice=plans.stored(plan), **place)  # type: ignore[arg-type]
