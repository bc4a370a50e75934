"""A bounded cache of CUDA graphs and of the fixed buffers that they read and write."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import torch
from torch import nn

Buffers = TypeVar("Buffers")

GRAPHS_PER_SHAPE = 16  # the efficient schedule thinks for up to ten different lengths

_capturing = threading.Lock()
_capture_stream = functools.cache(torch.cuda.Stream)  # memory is reused only among captures on the same stream


def padded_batch(batch: int) -> int:
    """Exact up to 32, then 16 sizes to each doubling: nearby batches share a graph, and under 1/16 is padding."""
    step = 1 << max(0, (batch - 1).bit_length() - 5)
    return -(-batch // step) * step


def is_capturing(tensor: torch.Tensor) -> bool:
    """Whether work on `tensor` is going into a graph of the caller's."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def addresses(*modules: nn.Module) -> Hashable:
    """Where the weights lie. A graph reads them there on every replay, so only a move calls for a new graph."""
    tensors = (tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))
    return tuple((tensor.data_ptr(), tensor.dtype, tensor.stride()) for tensor in tensors)


class Workspace(Generic[Buffers]):
    """Buffers of one shape, and the graphs that work on them."""

    def __init__(self, buffers: Buffers, device: torch.device) -> None:
        self.buffers, self.device = buffers, device
        self.graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph] = OrderedDict()


class GraphCache(Generic[Buffers]):
    """The `capacity` most recent workspaces. One is lent at a time, so all graphs can share their scratch memory."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.workspaces: OrderedDict[Hashable, Workspace[Buffers]] = OrderedDict()
        self._lock = threading.RLock()
        self._returned: torch.cuda.Event | None = None

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.capacity,)  # a copied or pickled model starts with an empty cache

    @contextmanager
    def borrow(self, device: torch.device, shape: Hashable, allocate: Callable[[], Buffers]) -> Iterator[Buffers]:
        """Lend the buffers for `shape`. Only while they are lent may `run` be called."""
        key = (device, shape)
        with self._lock, torch.cuda.device(device):
            if self._returned is not None:
                self._returned.wait()  # the last borrower may have been on another stream
            if key not in self.workspaces:
                self.shrink(self.capacity - 1)
                with torch.inference_mode(False):  # or a later caller outside that mode could not write to them
                    self.workspaces[key] = Workspace(allocate(), device)
            self.workspaces.move_to_end(key)
            try:
                yield self.workspaces[key].buffers
            finally:
                self._returned = torch.cuda.current_stream().record_event()

    def run(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do `work`, which leaves its results in the lent buffers: directly the first time, then by graph."""
        workspace = next(reversed(self.workspaces.values()))
        if key in workspace.graphs:
            workspace.graphs.move_to_end(key)
            workspace.graphs[key].replay()
            return
        work()  # this also compiles and loads the kernels, which cannot happen during a capture
        graph, pool, stream = torch.cuda.CUDAGraph(), self._pool(workspace.device), _capture_stream(workspace.device)
        with _capturing, torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            work()
        workspace.graphs[key] = graph
        if len(workspace.graphs) > GRAPHS_PER_SHAPE:
            workspace.graphs.popitem(last=False)

    def shrink(self, workspaces: int) -> None:
        """Drop the least recently used workspaces until this many remain."""
        with self._lock:
            while len(self.workspaces) > workspaces:
                if self._returned is not None:
                    self._returned.synchronize()
                self.workspaces.popitem(last=False)

    def _pool(self, device: torch.device) -> Any:
        """A pool dies with its last graph, so it is asked of a live one and never stored."""
        on_device = (workspace for workspace in self.workspaces.values() if workspace.device == device)
        return next((graph.pool() for workspace in on_device for graph in workspace.graphs.values()), None)
