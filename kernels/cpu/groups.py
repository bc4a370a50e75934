"""Launchers of csrc/cpu/groups."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import api, timing
from .library import Library
from .packed import as_floats


class Network(NamedTuple):
    weights: list[Tensor]  # in the order of `GroupThink`
    columns: int  # of the board, or 0 without the convolution
    eps: float

    def shape_for(self, c: Tensor, regions: int) -> api.GroupShape:
        """The library reads bare memory, so every size is checked here."""
        (_, tokens, width), groups, (features, inner) = c.shape, len(self.weights[0]), self.weights[4].shape
        mlp = [(2 * inner, features), (2 * inner, features), (features, inner)]
        block = [(groups + 1, features), *mlp, *mlp, *[(features, 9 * features)] * (self.columns > 0)]
        layers = len(self.weights) // len(block)
        fits = not (width % features or features % api.GROUP_MULTIPLE or inner % api.GROUP_MULTIPLE)
        if (
            not fits
            or tokens % (self.columns or 1)
            or [w.shape for w in self.weights] != [(groups, tokens), *block * layers]
        ):
            raise ValueError(f"the weights of this Thinker's groups do not fit each other, or c of {tuple(c.shape)}")
        return api.GroupShape(layers, tokens, width // features, features, inner, groups, regions, self.columns)

    def flops(self, c: Tensor, regions: int) -> int:
        """Of one update of one puzzle. The table's zeros and its empty groups are skipped, so they do not count."""
        shape, table = self.shape_for(c, regions), self.weights[0]
        items = shape.tokens + int(table.any(1).sum()) + regions
        memberships = int(table.count_nonzero()) + shape.tokens * (regions > 0)
        mlps = items * (3 * shape.heads + 2) * shape.inner
        taps = shape.tokens * shape.heads * 9 * shape.features * (self.columns > 0)
        return 2 * shape.layers * shape.features * (mlps + taps + 2 * memberships * shape.heads)


def think(
    library: Library, network: Network, c: Tensor, y: Tensor, z: Tensor, regions: Tensor, rounds: int, l_cycles: int
) -> tuple[Tensor, Tensor]:
    """y and z after so many rounds, in the dtype of `c`. `regions` is (batch, regions, tokens), of zeros and ones."""
    y_out, z_out = (c.new_empty(c.shape, dtype=torch.float32) for _ in "yz")
    _call(library, network, c, y, z, regions, rounds, l_cycles, y_out=y_out, z_out=z_out)
    return y_out.to(c.dtype), z_out.to(c.dtype)


def backward(
    library: Library,
    network: Network,
    c: Tensor,
    y: Tensor,
    z: Tensor,
    regions: Tensor,
    l_cycles: int,
    y_grad: Tensor,
    z_grad: Tensor,
) -> list[Tensor]:
    """From the gradients of one round's y and z to those of c and of each weight."""
    table, *others = network.weights
    padded = -(-len(table) // api.GROUP_MULTIPLE) * api.GROUP_MULTIPLE
    sizes = [table.shape[1] * padded, *(weight.numel() for weight in others)]
    c_grad, by_puzzle = (c.new_empty(shape, dtype=torch.float32) for shape in (c.shape, (len(c), sum(sizes))))
    given = {"y_grad": as_floats(y_grad), "z_grad": as_floats(z_grad)}
    _call(library, network, c, y, z, regions, 1, l_cycles, **given, c_grad=c_grad, weight_grads=by_puzzle)
    turned, *flat = by_puzzle.sum(0).split(sizes)
    grads = [c_grad, turned.view(-1, padded).T[: len(table)], *map(Tensor.view_as, flat, others)]
    return [like.new_empty(like.shape).copy_(grad) for grad, like in zip(grads, (c, table, *others), strict=True)]


def numbered(regions: Tensor) -> Tensor:
    """Each cell's region, as the library takes it."""
    return torch.arange(1.0, regions.shape[1] + 1, dtype=torch.float32) @ regions.float()


class Pool:
    """Thinks in slots that the caller keeps. It copies the weights. `heads` are those of the logits, and one more."""

    def __init__(
        self, library: Library, network: Network, like: Tensor, regions: int, l_cycles: int, heads: Tensor
    ) -> None:
        self._library, self._outputs, self._tokens = library, len(heads) - 1, like.shape[1]
        self._heads = as_floats(F.pad(heads.detach().T, (0, -len(heads) % api.GROUP_MULTIPLE)))
        weights = [as_floats(weight.detach()).clone() for weight in network.weights]
        self._think = api.GroupThink(network.shape_for(like, regions), weights, network.eps, l_cycles=l_cycles)
        self._flops = network.flops(like, regions) * (l_cycles + 1)

    def advance(
        self, c: Tensor, y: Tensor, z: Tensor, regions: Tensor, sources: np.ndarray, targets: np.ndarray, rounds: int
    ) -> list[np.ndarray]:
        """The readout, in the order of `GroupAdvance`."""
        think, slots, rows = self._think, np.array([sources, targets], np.int64), (len(sources), self._tokens)
        api.check_depth(rounds, think.l_cycles)
        if not 0 <= slots.min() <= slots.max() < len(c):
            raise IndexError(f"the pool has {len(c)} slots")
        think.c, think.y, think.z, think.regions = map(api.address, (c, y, z, regions))
        think.y_out, think.z_out, think.puzzles, think.rounds = think.y, think.z, len(sources), rounds
        fields: list[np.ndarray] = [np.empty((*rows, self._outputs), np.float32), np.empty(rows, np.int64)]
        fields += [np.empty(shape, np.float32) for shape in (rows, rows, rows[0], rows[0])]
        source, target, *results = (each.ctypes.data for each in (*slots, *fields))
        arguments = api.GroupAdvance(think, source, target, self._heads, self._outputs, *results)
        self._library.call("group_advance", arguments, {"groups": self._flops * rounds * len(sources)})
        return fields


def _call(
    library: Library,
    network: Network,
    c: Tensor,
    y: Tensor,
    z: Tensor,
    regions: Tensor,
    rounds: int,
    l_cycles: int,
    **results: Tensor,
) -> None:
    api.check_depth(rounds, l_cycles)
    count = regions.shape[1]
    numbers = numbered(regions) if count else None
    arguments = api.GroupThink(
        *(network.shape_for(c, count), [*map(as_floats, network.weights)], network.eps, len(c), rounds, l_cycles),
        *(*map(as_floats, (c, y, z)), numbers),
        **results,
    )
    flops = network.flops(c, count) * len(c) * rounds * (l_cycles + 1) if timing.current() else 0
    library.call("group_think", arguments, {"groups": flops * (4 if "c_grad" in results else 1)})
