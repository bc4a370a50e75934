"""A bounded cache of CUDA graphs and of the fixed buffers that they read and write."""

import functools
import gc
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

Buffers = TypeVar("Buffers")

GRAPHS_PER_SHAPE = 16  # the efficient schedule thinks for up to ten different lengths

_capturing = threading.Lock()  # a capture begins by waiting for the whole device, which would break another


def padded_batch(batch: int) -> int:
    """Exact up to 32, then 16 sizes to each doubling: nearby batches share a graph, and under 1/16 is padding."""
    step = 1 << max(0, (batch - 1).bit_length() - 5)
    return -(-batch // step) * step


def addresses(*modules: nn.Module) -> Hashable:
    """Where the weights lie. A graph reads them there on every replay, so only a move calls for a new graph."""
    tensors = (tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))
    return tuple((tensor.data_ptr(), tensor.dtype, tensor.stride()) for tensor in tensors)


def capture_stream(device: torch.device) -> torch.cuda.Stream:
    """A stream for the graphs of one memory pool, and of no other.

    cuBLAS keeps a workspace for each stream, in the pool of the first graph that needs it, and newer PyTorch frees it
    with any graph of that stream. PyTorch also deals out the same 32 streams of a priority in turn, so at the usual
    priority another thread might be given this one, and see its work vanish into the capture.
    """
    return torch.cuda.Stream(device, priority=-1)


def capture(work: Callable[[], None], stream: torch.cuda.Stream, pool: Any = None) -> torch.cuda.CUDAGraph:
    """Record `work` without running it. It must have run before, which compiles and loads its kernels."""
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` does not give the caller's stream back if a capture fails to end.
    with _capturing, torch.cuda.stream(stream):
        collecting = gc.isenabled()
        gc.disable()  # a collection might destroy some other graph, which breaks a capture
        try:
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):  # other threads go on
                work()
        except BaseException:
            graph.reset()  # or the traceback would hold its memory
            raise
        finally:
            if collecting:
                gc.enable()
    return graph


@dataclass
class Workspace(Generic[Buffers]):
    """Buffers of one shape, and the graphs that work on them."""

    buffers: Buffers
    device: torch.device
    graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph] = field(default_factory=OrderedDict)
    lent: bool = False


class GraphCache(Generic[Buffers]):
    """The `capacity` most recent workspaces. Their graphs run one after another, so all share their scratch memory."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.workspaces: OrderedDict[Hashable, Workspace[Buffers]] = OrderedDict()
        self.lock = threading.RLock()
        self._stream = functools.cache(capture_stream)  # memory is reused only among captures on the same stream
        self._latest: torch.cuda.Event | None = None
        self._largest = 0  # bytes of the largest buffers whose graphs have been in the pool

    @contextmanager
    def borrow(
        self, device: torch.device, shape: Hashable, allocate: Callable[[], Buffers]
    ) -> Iterator[Workspace[Buffers]]:
        """Lend a workspace for `shape` that nobody else has. It holds no lock meanwhile, so a generator may keep it."""
        try:
            with self._in_turn(device):
                workspace = self._vacant(device, shape, allocate)
                workspace.lent = True
            try:
                yield workspace
            finally:
                with self._in_turn(device):
                    workspace.lent = False
        except torch.OutOfMemoryError:
            self.shrink(0)  # or the shape that did not fit would leave no room for a smaller one
            raise

    def run(self, workspace: Workspace[Buffers], key: Hashable, work: Callable[[], None]) -> None:
        """Do `work`, which leaves its results in the lent buffers: directly the first time, then by graph."""
        graphs, device = workspace.graphs, workspace.device
        with self._in_turn(device):
            if key in graphs:
                graphs.move_to_end(key)
                graphs[key].replay()
                return
            work()
            graphs[key] = capture(work, self._stream(device), self._pool(device))
            if len(graphs) > GRAPHS_PER_SHAPE:
                graphs.popitem(last=False)

    def shrink(self, workspaces: int) -> None:
        """Drop the least recently used workspaces until this many remain, or only lent ones."""
        with self.lock:
            for key, workspace in list(self.workspaces.items()):
                if len(self.workspaces) > workspaces and not workspace.lent:
                    assert self._latest is not None
                    self._latest.synchronize()
                    self.workspaces.pop(key).graphs.clear()  # a traceback may still refer to the workspace

    def _vacant(self, device: torch.device, shape: Hashable, allocate: Callable[[], Buffers]) -> Workspace[Buffers]:
        key = (device, shape, 0)
        while key in self.workspaces and self.workspaces[key].lent:
            key = (device, shape, key[2] + 1)
        if key not in self.workspaces:
            full = len(self.workspaces) >= self.capacity
            self.shrink(self.capacity - 1)
            with torch.inference_mode(False):  # or a later caller outside that mode could not write to them
                buffers = allocate()
            size = sum(tensor.nbytes for tensor in tree_leaves(buffers))
            if full and size > self._largest:
                self.shrink(0)  # a pool never shrinks and its blocks never merge, so growing shapes would add up in it
            self._largest = max(size, self._largest) if self.workspaces else size
            self.workspaces[key] = Workspace(buffers, device)
        self.workspaces.move_to_end(key)
        return self.workspaces[key]

    @contextmanager
    def _in_turn(self, device: torch.device) -> Iterator[None]:
        """After all earlier turns, on the host and on the GPU, whichever streams those were on."""
        with self.lock, torch.cuda.device(device):
            if self._latest is not None:
                self._latest.wait()
            try:
                yield
            finally:
                self._latest = torch.cuda.current_stream().record_event()

    def _pool(self, device: torch.device) -> Any:
        """A pool dies with its last graph, so it is asked of a live one and never stored."""
        on_device = (workspace for workspace in self.workspaces.values() if workspace.device == device)
        return next((graph.pool() for workspace in on_device for graph in workspace.graphs.values()), None)


_caches = weakref.WeakKeyDictionary[Any, GraphCache[Any]]()


def cache_of(owner: Any, capacity: int) -> GraphCache[Any]:
    """It goes with its owner, and a copy of the owner starts with an empty one."""
    return _caches.get(owner) or _caches.setdefault(owner, GraphCache(capacity))
