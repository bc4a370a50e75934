"""A Thinker's rounds as one launch of a CUDA graph, and the backend that has nothing but that."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ....reference import State, Thinker
from ...devices import is_capturing
from ...ranges import span
from ..interface import Options
from ..reference import Reference
from .graphs import addresses, cache_of, padded_batch
from .layout import number_format

THINKER_SHAPES = 8  # that keep their graphs


class Graphed(Reference):
    """PyTorch's own operators. Nobody names it: the other backends leave to it what their kernels are no good for."""

    name = "graphed"

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        def work(c: Tensor, y: Tensor, z: Tensor) -> None:
            torch._foreach_copy_([y, z], list(thinker._rounds(c, State(y, z), rounds, l_cycles)))

        with span("think"):
            if may_graph(c, options):
                return think_by_graph(thinker, (self.name, rounds, l_cycles), work, c, state)
            return thinker._rounds(c, state, rounds, l_cycles)


def may_graph(like: Tensor, options: Options) -> bool:
    return like.is_cuda and options.graphs and not torch.compiler.is_compiling() and not is_capturing(like)


def think_by_graph(thinker: Thinker, key: Hashable, work: Callable[..., None], c: Tensor, state: State) -> State:
    """`work` advances the y and z that it is given after c. `key` is all that it depends on, besides the Thinker."""
    network = thinker.L_level
    dynamics = () if thinker.groups else (network.step_size, network.noise_scale)
    key = (key, dynamics, addresses(network, thinker.H_level or network))
    return State(*replayed(thinker, key, work, (c, *state), results=2))


def replayed(
    owner: Any,
    key: Hashable,
    work: Callable[..., None],
    batched: Sequence[Tensor],
    results: int,
    others: Sequence[Tensor] = (),
) -> list[Tensor]:
    """`work` gets fixed copies of the tensors, and leaves its results in the last so many of the `batched` ones."""
    like, cache = batched[0], cache_of(owner, THINKER_SHAPES)
    batch, shape = len(like), (padded_batch(len(like)), *like.shape[1:])

    def allocate() -> list[Tensor]:
        return [*(like.new_zeros(shape) for _ in batched), *(torch.empty_like(each) for each in others)]

    # Under the lock, threads take turns at one workspace and do not capture one each.
    with cache.lock, cache.borrow(like.device, (shape, like.dtype), allocate) as workspace:
        buffers = workspace.buffers
        for buffer, tensor in zip(buffers, (*batched, *others), strict=True):
            buffer[: len(tensor)].copy_(tensor)
        cache.run(workspace, (key, number_format(like.dtype)), lambda: work(*buffers))
        return [buffer[:batch].clone() for buffer in buffers[len(batched) - results : len(batched)]]
