"""The processes that share a job under torchrun. A single process is a world of one."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor


class World(NamedTuple):
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def average(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor.div_(self.size))
        return tensor

    def largest(self, *values: float) -> list[float]:
        """Agree on what the hosts have seen, such as times and signals. It never waits for a GPU."""
        agreed = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    def gather(self, mine: Tensor, dim: int) -> Tensor:
        if self.size == 1:
            return mine
        parts = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(parts, mine)
        return torch.cat(parts, dim)

    def shared(self, stream: Callable[[Iterator[Any]], Iterator[Any]], batches: Iterable[Any]) -> Iterator[Any]:
        """The processes take the batches in turn through their `stream`, and each gets all the results in order."""
        mine = stream(itertools.islice(batches, self.rank, None, self.size))
        while True:
            parts = [next(mine, None)] * self.size
            if self.size > 1:
                dist.all_gather_object(parts, parts[0])
            if parts[0] is None:
                return
            yield from (part for part in parts if part is not None)

    def share_of(self, whole: Tensor, dim: int) -> Tensor:
        return whole.chunk(self.size, dim)[self.rank]


@contextmanager
def joined(device: torch.device) -> Iterator[World]:
    """Under torchrun each process takes the GPU of its local rank."""
    if (size := int(os.environ.get("WORLD_SIZE", 1))) > 1 and device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if size == 1:
        yield World(device)
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, dist.get_rank(), size)
    finally:
        dist.destroy_process_group()
