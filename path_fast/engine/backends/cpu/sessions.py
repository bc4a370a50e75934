"""Sessions on the CPU engine. They hold their own copy of the weights, so no call checks or hashes any."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ....kernels.cpu import groups, library, thinker
from ....reference import State, Thinker
from ....reference.dead_end import DeadEndHead
from ....reference.groups import regions_of
from ...core import core_of, draw_seed, group_network_of
from ...ranges import span
from ...session import Heads, Readout, Session
from .check import checked, checked_for_groups
from .precision import packed_for, precision_for


def open_session(model: Thinker, like: Tensor, heads: Heads, precision: str | None) -> Session:
    if not model.groups:
        return _Packed(model, like, heads, precision)
    has_stock_heads = heads._replace(dead_end=None) == Heads() and type(heads.dead_end) in (DeadEndHead, type(None))
    return (_Groups if has_stock_heads and like.dtype == torch.float32 else Session)(model, like, heads)


class _Packed(Session):
    def __init__(self, model: Thinker, like: Tensor, heads: Heads, precision: str | None) -> None:
        super().__init__(model, like, heads)
        self._library = checked(precision := precision_for(library.current(), precision, like.dtype))
        self._lm_head, self._l_cycles = copy.deepcopy(model.lm_head), model.l_cycles
        self._cores = [core_of(each, model.rope_tables(like)) for each in (model.L_level, model.H_level) if each]
        self._networks = [packed_for(self._library, thinker.Network(*core), like, precision) for core in self._cores]

    def _think(self, c: Tensor, state: State, rounds: int) -> tuple[Tensor, State]:
        of_z, of_y, seed = self._networks[0], self._networks[-1], draw_seed(c, *self._cores)
        depth = (rounds, self._l_cycles, 0 if seed is None else int(seed))
        with span("think"):
            y, z = thinker.think(self._library, of_z, of_y, c, state, *depth)
        return self._lm_head(y), State(y, z)


class _Groups(Session):
    """One native call thinks in the slots themselves, and reads them out."""

    def __init__(self, model: Thinker, like: Tensor, heads: Heads) -> None:
        self._regions = like.new_empty(0, like.shape[1])
        super().__init__(model, like, heads)
        head = heads.dead_end if isinstance(heads.dead_end, DeadEndHead) else None
        weights = torch.cat([model.lm_head.weight, model.lm_head.weight[:1] if head is None else head.weight])
        self._bias = -np.inf if head is None else head.bias.item()
        network = group_network_of(model.L_level)
        self._pool = groups.Pool(checked_for_groups(), network, like, model.regions, model.l_cycles, weights)

    def put(self, slots: Sequence[int], c: Tensor) -> None:
        super().put(slots, c)
        if self.thinker.regions:
            self._regions[slots] = groups.numbered(regions_of(c, self.thinker.regions))

    def advance(self, sources: np.ndarray, targets: np.ndarray, rounds: int) -> Readout:
        with span("think"):
            fields = self._pool.advance(self.c, self.y, self.z, self._regions, sources, targets, rounds)
        logits, answers, likeliest, runner_up, dead_ends, movements = fields
        return Readout(logits, answers, likeliest, runner_up, dead_ends + self._bias, movements, likeliest.min(1))

    def _grow(self) -> None:
        super()._grow()
        self._regions = torch.cat([self._regions, self.c.new_zeros(len(self.c) - len(self._regions), self.c.shape[1])])
