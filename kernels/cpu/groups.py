"""Launchers of csrc/cpu/groups."""

from typing import NamedTuple

import torch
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
    numbers = torch.arange(1.0, count + 1, dtype=torch.float32) @ regions.float() if count else None
    arguments = api.GroupThink(
        *(network.shape_for(c, count), [*map(as_floats, network.weights)], network.eps, len(c), rounds, l_cycles),
        *(*map(as_floats, (c, y, z)), numbers),
        **results,
    )
    flops = network.flops(c, count) * len(c) * rounds * (l_cycles + 1) if timing.current() else 0
    library.call("group_think", arguments, {"groups": flops * (4 if "c_grad" in results else 1)})
